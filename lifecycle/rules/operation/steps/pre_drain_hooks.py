"""The hooks that hold the drain back."""

from lifecycle.model import names
from lifecycle.model.operation import Phase
from lifecycle.rules import hooks
from lifecycle.rules.operation.step import Context, Done, NodeState, Result, Step
from lifecycle.rules.operation.waiting import await_hooks
from lifecycle.rules.verdicts import most_pressing


class PreDrainHooks(Step):
    """Waits for the owners of pre-drain hooks. A hook that comes after a drain has begun holds it back no more."""

    phase, node = Phase.PRE_DRAIN, NodeState.DRAINED
    is_quiet = is_rechecked = True

    @classmethod
    def run(cls, ctx: Context) -> Result:
        verdict = ctx.own_verdict or (most_pressing(ctx.verdicts) if ctx.verdicts else None)
        has_begun = verdict is not None and verdict.wait.reason != hooks.REASONS[names.PRE_DRAIN_HOOK]
        return (None if has_begun else await_hooks(ctx, names.PRE_DRAIN_HOOK)) or Done(ctx.operation)
