"""Taking the node out of scheduling."""

from lifecycle.model.operation import Phase
from lifecycle.rules.operation.step import Done, NodeState, Step, StepAnswer, StepContext
from lifecycle.rules.operation.steps.preflight import WATCHER_LAG
from lifecycle.rules.operation.waiting import await_safety


class Cordon(Step):
    """Waits for nothing: the cordon, the hooks and the marks are written before it runs."""

    phase, node = Phase.STARTING, NodeState.CORDONED
    is_checkpoint = True

    @classmethod
    def guard(cls, ctx: StepContext) -> StepAnswer | None:
        """The preflight may be long past, if its worker died."""
        node = ctx.present.node
        is_begun = ctx.operation.action is None or node.spec.unschedulable or node.is_terminating
        return None if is_begun else await_safety(ctx, give_way_after=WATCHER_LAG)

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        return Done(ctx.operation)
