"""The hooks that hold the uncordon, or the Node's deletion, back."""

from lifecycle.model import names
from lifecycle.model.operation import Phase, Plan
from lifecycle.rules.operation.step import Done, NodeState, Step, StepAnswer, StepContext, Switch
from lifecycle.rules.operation.waiting import await_hooks


class PostActionHooks(Step):
    """Waits for the owners of post-action hooks, for as long as the Node is there."""

    phase, node = Phase.POST_ACTION, NodeState.CORDONED
    can_cancel = False

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        if ctx.snapshot.node is None and ctx.operation.plan is Plan.UPDATE:
            return Switch(ctx.operation, ctx.operation.plan_without_its_node, "the Node is gone")
        return await_hooks(ctx, names.POST_ACTION_HOOK) or Done(ctx.operation)


class PostTerminationHooks(PostActionHooks):
    """The same, once the provider has confirmed that the machine is gone."""

    is_checkpoint = True
