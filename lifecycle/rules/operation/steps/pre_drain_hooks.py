"""The hooks that hold the drain back."""

from lifecycle.model import names
from lifecycle.model.operation import Phase
from lifecycle.rules.drain.status import most_pressing
from lifecycle.rules.operation import hooks
from lifecycle.rules.operation.step import Done, NodeState, Step, StepAnswer, StepContext
from lifecycle.rules.operation.waiting import await_hooks


class PreDrainHooks(Step):
    """Waits for the owners of pre-drain hooks. A hook that comes after a drain has begun holds it back no more."""

    phase, node = Phase.PRE_DRAIN, NodeState.DRAINED
    is_quiet = is_rechecked = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        status = ctx.own_status or (most_pressing(ctx.statuses) if ctx.statuses else None)
        has_begun = status is not None and status.blocker.reason != hooks.REASONS[names.PRE_DRAIN_HOOK]
        return (None if has_begun else await_hooks(ctx, names.PRE_DRAIN_HOOK)) or Done(ctx.operation)
