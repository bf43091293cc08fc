"""Removing the Node of a machine that is gone."""

from datetime import timedelta

from msgspec.structs import replace

from lifecycle.model.effects import (
    RemoveNode,
)
from lifecycle.model.operation import Blocker, Phase, Plan
from lifecycle.model.text import duration, format_rfc3339
from lifecycle.rules.operation.step import Blocked, Do, Done, NodeState, Step, StepAnswer, StepContext, Switch

SILENCE_TIME = timedelta(seconds=60)  # Kubernetes takes up to 55 s to notice that a kubelet has stopped


class DeleteNode(Step):
    """Deletes what is left on the Node, and the Node. After a new boot, it first waits to see whose boot that was."""

    phase, node = Phase.POST_ACTION, NodeState.CORDONED
    can_cancel = False

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        operation, node = ctx.operation, ctx.snapshot.node
        if ctx.snapshot.has_removed_node:
            return Done(operation)
        if node is None or not (operation.owes_a_machine and ctx.has_rebooted) or node.is_silent or node.is_deleting:
            return Do(operation, RemoveNode())
        if (until := (operation.step_since or ctx.now) + SILENCE_TIME) <= ctx.now:
            return_by = ctx.now + duration(ctx.rollout.return_timeout)
            return Switch(
                replace(operation, return_by=return_by), Plan.TAKEN_OVER, "a new machine has taken over the Node"
            )
        message = f"It has booted anew; waiting until {format_rfc3339(until)} to see if a new machine runs it"
        return Blocked(operation, Blocker("TakeOver", message), until=until)
