"""Opening the node to pods again."""

from lifecycle.model.operation import Phase
from lifecycle.rules.operation.step import Done, NodeState, Step, StepAnswer, StepContext


class Uncordon(Step):
    """Waits for nothing: leftovers are withdrawn and the cordon is lifted before it runs."""

    phase, node = Phase.SETTLING, NodeState.RETURNED
    can_cancel = False
    is_checkpoint = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        return Done(ctx.operation)
