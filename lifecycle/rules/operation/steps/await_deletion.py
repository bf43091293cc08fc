"""Letting the Node go."""

from lifecycle.model.operation import Blocker, Phase
from lifecycle.model.text import join_truncated
from lifecycle.rules.operation.step import Done, NodeState, Step, StepAnswer, StepContext
from lifecycle.rules.operation.waiting import patiently


class AwaitDeletion(Step):
    """Waits for other finalizers. Ours is lifted before it runs."""

    phase, node = Phase.POST_ACTION, NodeState.DELETED
    can_cancel = False
    is_quiet = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        if (node := ctx.snapshot.node) is None:
            return Done(ctx.operation, "the Node is gone")
        return patiently(
            ctx, Blocker("Finalizers", f"Waiting for finalizers: {join_truncated(node.metadata.finalizers)}")
        )
