"""Opening the node to pods again."""

from lifecycle.model.operation import Phase
from lifecycle.rules.operation.step import Context, Done, NodeState, Result, Step


class Uncordon(Step):
    """Waits for nothing: leftovers are withdrawn and the cordon is lifted before it runs."""

    phase, node = Phase.SETTLING, NodeState.RETURNED
    can_cancel = False
    is_checkpoint = True

    @classmethod
    def run(cls, ctx: Context) -> Result:
        return Done(ctx.operation)
