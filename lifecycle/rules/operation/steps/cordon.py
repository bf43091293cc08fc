"""Taking the node out of scheduling."""

from lifecycle.model.operation import Phase
from lifecycle.rules.operation.step import Done, NodeState, Step, StepAnswer, StepContext


class Cordon(Step):
    """Waits for nothing: the cordon, the hooks and the marks are written before it runs."""

    phase, node = Phase.STARTING, NodeState.CORDONED
    is_checkpoint = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        return Done(ctx.operation)
