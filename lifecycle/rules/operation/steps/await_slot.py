"""Between a surge and the removal that it pays for."""

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.effects import Fetch
from lifecycle.model.operation import Blocker, Phase, Slot
from lifecycle.rules.operation.step import Blocked, Do, Done, End, NodeState, Step, StepAnswer, StepContext
from lifecycle.rules.operation.steps.await_replacement import replacement_of


class AwaitSlot(Step):
    """Waits, in service, until the other nodes have had the use of its surge node and its group gives it a slot."""

    phase, node = Phase.STARTING, NodeState.MARKED
    is_checkpoint = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        operation = ctx.operation
        if operation.slot is Slot.HELD:
            return Done(operation)
        if ctx.snapshot.replacement_candidates is None:
            return Do(operation, Fetch.REPLACEMENT_CANDIDATES)
        if (surge_node := replacement_of(ctx)) is None:
            return End(operation, Phase.CANCELLED, "its surge node has gone")
        blocker = Blocker("Slot", f"{surge_node.name} has joined to take its place; it is removed once its turn comes")
        return Blocked(replace(operation, slot=Slot.AWAITED), blocker, (work.node(surge_node.name),))
