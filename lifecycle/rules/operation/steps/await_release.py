"""The end of a drain that has no provider call ahead of it."""

from msgspec.structs import replace

from lifecycle.model.operation import Phase, Slot
from lifecycle.rules.operation.step import Blocked, NodeState, Step, StepAnswer, StepContext


class AwaitRelease(Step):
    """Waits, with no slot, for the last holder to let go or for the preservation or the trigger to end."""

    phase, node = Phase.DRAINED, NodeState.DRAINED

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        return Blocked(replace(ctx.operation, slot=Slot.NONE), None)


class StayCordoned(AwaitRelease):
    """The same, and the pods stay."""

    phase, node = Phase.CORDONED, NodeState.CORDONED
