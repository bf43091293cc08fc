"""The end of a scale-down that another controller forestalled."""

from lifecycle.model.operation import Phase
from lifecycle.rules.operation.step import End, NodeState, Step, StepAnswer, StepContext


class ReportNotShrunk(Step):
    """Waits for nothing. The machine is gone, but that is only half of what was asked."""

    phase, node = Phase.RECOVERING, NodeState.RETURNED
    can_cancel = False
    is_quiet = True

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        why = "someone else ended the machine first, so we have not shrunk its pool; check the pool's size"
        return End(ctx.operation, Phase.FAILED, why)
