"""Letting the Node go."""

from lifecycle.model.operation import Phase, Wait
from lifecycle.model.text import some
from lifecycle.rules.operation.step import Context, Done, NodeState, Result, Step
from lifecycle.rules.operation.waiting import patiently


class AwaitDeletion(Step):
    """Waits for other finalizers. Ours is lifted before it runs."""

    phase, node = Phase.POST_ACTION, NodeState.DELETED
    can_cancel = False
    is_quiet = True

    @classmethod
    def run(cls, ctx: Context) -> Result:
        if (node := ctx.snapshot.node) is None:
            return Done(ctx.operation, "the Node is gone")
        return patiently(ctx, Wait("Finalizers", f"Waiting for finalizers: {some(node.metadata.finalizers)}"))
