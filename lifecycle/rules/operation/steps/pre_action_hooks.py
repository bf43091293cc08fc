"""The hooks that hold the provider call back."""

from lifecycle.model import names
from lifecycle.model.operation import Phase
from lifecycle.rules.operation.step import Done, NodeState, Step, StepAnswer, StepContext
from lifecycle.rules.operation.waiting import await_hooks


class PreActionHooks(Step):
    """Waits for the owners of pre-action hooks."""

    phase, node = Phase.DRAINED, NodeState.DRAINED
    is_rechecked = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        return await_hooks(ctx, names.PRE_ACTION_HOOK) or Done(ctx.operation)
