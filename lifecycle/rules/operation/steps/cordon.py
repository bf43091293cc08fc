"""Taking the node out of scheduling."""

from lifecycle.model.operation import Phase
from lifecycle.rules.operation.step import Context, Done, NodeState, Result, Step


class Cordon(Step):
    """Waits for nothing: the cordon, the hooks and the marks are written before it runs."""

    phase, node = Phase.STARTING, NodeState.CORDONED
    is_checkpoint = True

    @classmethod
    def run(cls, ctx: Context) -> Result:
        return Done(ctx.operation)
