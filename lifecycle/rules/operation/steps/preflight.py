"""The last look before an automatic operation touches its node."""

from datetime import timedelta

from msgspec.structs import replace

from lifecycle.model.groups import Group
from lifecycle.model.operation import Phase, RequestedAction
from lifecycle.model.policy import Start
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.termination import read_termination
from lifecycle.rules.node.evaluate import NodeEvaluation
from lifecycle.rules.operation.step import Done, End, Halted, NodeState, Step, StepAnswer, StepContext
from lifecycle.rules.operation.waiting import await_safety

REBOOT_LOOP_TIME = timedelta(hours=1)
WATCHER_LAG = timedelta(seconds=2)  # or its group, which has yet to see the cause, would only start it again


class Preflight(Step):
    """Waits a moment for the safety checks to agree, and otherwise gives the slot back."""

    phase, node = Phase.STARTING, NodeState.UNTOUCHED

    @classmethod
    def run(cls, ctx: StepContext) -> StepAnswer:
        operation, evaluation = ctx.operation, ctx.present
        if evaluation.record.termination_reason != operation.termination_reason:
            return End(operation, Phase.CANCELLED, "the request has changed")
        if answer := await_safety(ctx, max_age=timedelta(), give_way_after=WATCHER_LAG):
            return answer
        if (
            operation.action is RequestedAction.UPDATE
            and ctx.group
            and (cause := _reboot_loop(ctx.snapshot, evaluation, ctx.group))
        ):
            return Halted(operation, cause)
        drift_reasons = evaluation.causes_for(operation.kind)
        follows_deletion = evaluation.node.is_deleting and read_termination(evaluation.node) is None
        return Done(replace(operation, drift_reasons=drift_reasons, follows_deletion=follows_deletion))


class SecondPreflight(Preflight):
    """The same, as much time has passed since the surge began."""

    node = NodeState.MARKED


def _reboot_loop(snapshot: NodeSnapshot, evaluation: NodeEvaluation, group: Group) -> str:
    """Why updating the node again would be a reboot loop, if it would."""
    previous = snapshot.previous_update
    if previous is None or previous.phase is not Phase.SUCCEEDED:
        return ""
    if group.spec.rollout.start is Start.AUTOMATIC or evaluation.record.triggered_by:
        when, is_too_soon = "within an hour of its update", snapshot.now - previous.finished_at < REBOOT_LOOP_TIME
    else:
        when, is_too_soon = "after this roll updated it", group.roll is not None and group.roll.at < previous.started_at
    same = (line for key, line in evaluation.drift_reasons.items() if key in previous.drift_reasons and is_too_soon)
    return next((f"out of date again {when}: {line}" for line in same), "")
