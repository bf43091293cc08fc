"""Everything that we want on a node, gathered from its holds, its operation and its group."""

from datetime import datetime, timedelta

from lifecycle.model import names
from lifecycle.model.groups import is_aborted
from lifecycle.model.marks import Marks, OperationMark, Owned, as_annotation
from lifecycle.model.operation import Health, Kind, NodeRecord, Operation, Phase, Plan, RequestedAction
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.rules.health import remedies
from lifecycle.rules.health.checks import why_unhealthy
from lifecycle.rules.neighbours.table import neighbours_of
from lifecycle.rules.node.conditions import is_update_planned
from lifecycle.rules.node.control_plane import as_peers, expected_peers
from lifecycle.rules.node.evaluate import NodeEvaluation
from lifecycle.rules.node.machine import shield_report
from lifecycle.rules.node.ownership import DesiredNodeState
from lifecycle.rules.operation.hooks import hooks_to_stamp
from lifecycle.rules.operation.plans import last_checkpoint, node_state, step_of, takes_out_of_service
from lifecycle.rules.operation.step import NodeState
from lifecycle.rules.operation.steps.uncordon import Uncordon
from lifecycle.rules.rollout import drift, reboot_check

BRIEF_WAIT = timedelta(seconds=3)
LONGEST_MESSAGE = 2000
_SAID_ELSEWHERE = (Phase.PRE_DRAIN, Phase.DRAINING, Phase.HALTED)  # in the conditions, or on the group


def publish_blocker_at(operation: Operation | None) -> datetime | None:
    """A wait goes on the node, unless it is over in a moment."""
    if operation is None or operation.waiting_since is None or operation.phase in _SAID_ELSEWHERE:
        return None
    is_lasting = operation.blocker is not None and operation.blocker.is_standstill
    return operation.waiting_since + (timedelta() if is_lasting else BRIEF_WAIT)


def published_blocker(operation: Operation | None, now: datetime) -> str | None:
    at = publish_blocker_at(operation)
    return operation.blocker.message[:LONGEST_MESSAGE] if operation and operation.blocker and at and at <= now else None


def desired_state_for(
    snapshot: NodeSnapshot, evaluation: NodeEvaluation, operation: Operation | None
) -> DesiredNodeState:
    record, group, state = evaluation.record, evaluation.group, node_state(operation)
    operation = None if state is NodeState.UNTOUCHED else operation
    is_out = takes_out_of_service(operation)
    is_quarantined = _is_quarantined(evaluation, operation)
    things = {Owned.CORDON} if _is_cordon_wanted(snapshot, evaluation, operation) else set()
    if (is_out or any(hold.asks_for_drain for hold in evaluation.holds)) and _is_vacated(evaluation, operation):
        things.add(Owned.EXCLUSION)
    is_shield_wanted = wants_shield(snapshot, evaluation, operation)
    if is_shield_wanted:
        things |= {one.node_shield.owned for one in neighbours_of(evaluation.node) if one.node_shield}
    report = shield_report(evaluation.node, record.machine, wants_shield=is_shield_wanted)
    is_left_to_neighbour = evaluation.node.is_deleting and evaluation.is_being_removed
    surge_node = operation.replacement_uid if operation and operation.plan is Plan.SURGE_REPLACE else None
    return DesiredNodeState(
        frozenset(things),
        taint=is_update_planned(record, operation),
        finalizer=group is not None
        and group.spec.drain_on_delete
        and not (state is NodeState.DELETED or is_left_to_neighbour),
        hooks=_hooks(evaluation, operation),
        annotations=_annotations(snapshot, evaluation, operation) | {names.MACHINE_SHIELD: report},
        marks=Marks(
            holds={hold.key: hold.digest for hold in evaluation.holds},
            operation=_mark(evaluation, operation) if operation else None,
            quarantined=is_quarantined,
            trigger=_trigger_that_holds(evaluation, operation),
            fenced=evaluation.marks.fenced and operation is not None and step_of(operation).is_fenced,
            surge_node=(surge_node or evaluation.marks.surge_node) if record.groups else "",
        ),
    )


def _is_cordon_wanted(snapshot: NodeSnapshot, evaluation: NodeEvaluation, operation: Operation | None) -> bool:
    is_asked = takes_out_of_service(operation) or bool(evaluation.holds or _trigger_that_holds(evaluation, operation))
    return is_asked or _is_quarantined(evaluation, operation) or _stays_out_for_termination(snapshot, evaluation)


def wants_shield(snapshot: NodeSnapshot, evaluation: NodeEvaluation, operation: Operation | None) -> bool:
    """Whether neighbours must keep off: it is out of service for us, is preserved, or has had a machine added."""
    if evaluation.is_going:  # whoever replaces lost machines should go ahead
        return False
    state = node_state(operation)
    is_out = _is_cordon_wanted(snapshot, evaluation, None if state is NodeState.UNTOUCHED else operation)
    return is_out or state is NodeState.MARKED or evaluation.preservation.until is not None


def _is_vacated(evaluation: NodeEvaluation, operation: Operation | None) -> bool:
    """Whether no pod here must still serve. A node that is out of the load balancers stays out while it is Drained."""
    if operation and (operation.leaves_load_balancers or evaluation.is_committed(operation)):
        return True
    return Owned.EXCLUSION in evaluation.marks.owned and evaluation.node.status.status_of(names.DRAINED) == "True"


def _stays_out_for_termination(snapshot: NodeSnapshot, evaluation: NodeEvaluation) -> bool:
    """A node that an update took out is not opened to pods while it waits to be terminated."""
    marks, record = evaluation.marks, evaluation.record
    if evaluation.node.is_control_plane:  # its turn may never come, and its cordon would hold up the others' repair
        return False
    is_an_operations_cordon = marks.cordoned and not (marks.holds or marks.quarantined or evaluation.was_uncordoned)
    is_due = record.action is RequestedAction.TERMINATE and not record.skip
    return is_an_operations_cordon and is_due and not is_aborted(evaluation.group, snapshot.fleet)


def _trigger_that_holds(evaluation: NodeEvaluation, operation: Operation | None) -> str:
    """A faulty node is not opened to pods on its way from a cordon to a drain, or from that to a repair."""
    has_begun = evaluation.marks.trigger or (operation is not None and operation.kind is Kind.TRIGGER)
    return match.line if has_begun and (match := evaluation.triggers.isolating) else ""


def _is_quarantined(evaluation: NodeEvaluation, operation: Operation | None) -> bool:
    record = evaluation.record
    if operation and operation.kind is Kind.REPAIR and node_state(operation) is NodeState.RETURNED:
        return False
    is_between_remedies = operation and operation.kind is Kind.REPAIR and operation.committed_at
    was = bool(evaluation.marks.quarantined or (operation and operation.kind is Kind.PRESERVE) or is_between_remedies)
    is_unevaluated = record.health is None and bool(record.groups) and not evaluation.node.is_ready
    return was and (record.health is Health.FAILED or is_unevaluated) and not record.quarantine_declined


def _hooks(evaluation: NodeEvaluation, operation: Operation | None) -> tuple[str, ...] | None:
    """They are stamped once, with the operation's cordon."""
    if operation is None or evaluation.group is None or node_state(operation) is NodeState.MARKED:
        return None if operation and evaluation.mark_of(operation) else ()
    has_cordoned = (mark := evaluation.mark_of(operation)) is not None and step_of(mark).node is not NodeState.MARKED
    return None if has_cordoned else hooks_to_stamp(evaluation.group.spec.hooks, operation.kind)


def _mark(evaluation: NodeEvaluation, operation: Operation) -> OperationMark:
    earlier = evaluation.mark_of(operation)
    if (
        earlier and earlier.committed_at and not operation.committed_at
    ):  # the commit point, which the step has yet to see
        return earlier
    checkpoint = last_checkpoint(operation)
    if checkpoint is None and earlier:
        return earlier
    return OperationMark(
        operation.id,
        operation.kind,
        operation.plan,
        (checkpoint or step_of(operation)).__name__,
        operation.action,
        operation.group,
        operation.rollout_id,
        operation.termination_reason,
        operation.call.attempt,
        operation.surged_at,
        operation.committed_at,
        operation.target.boot_id if operation.target and operation.committed_at else "",
        operation.before,
    )


def _why_idle(record: NodeRecord) -> str | None:
    """Nothing is written to a node that is in no group and asks for nothing."""
    if record.skip and not record.is_left_to_neighbour:
        return f"skipped: {record.skip}"[:LONGEST_MESSAGE]
    return str(record.neighbour) if record.neighbour and record.groups else None


def _annotations(
    snapshot: NodeSnapshot, evaluation: NodeEvaluation, operation: Operation | None
) -> dict[str, str | None]:
    over = (hold.key for hold in (*evaluation.cancelled_holds, *evaluation.ended_holds))
    changes = dict(evaluation.preservation.annotations) | dict.fromkeys(over)
    earlier = evaluation.marks.operation
    if evaluation.was_uncordoned and earlier and earlier.kind is Kind.UPDATE and earlier.committed_at is None:
        changes |= {names.DECLINED_AT: snapshot.now.isoformat(), names.SKIPPED: None}
    elif operation and operation.skip_cause and evaluation.marks.cordoned and not evaluation.holds:
        why = " ".join(operation.skip_cause.partition("\n")[2].replace("* ", "").split())[:LONGEST_MESSAGE]
        at = evaluation.node.annotations.get(names.DECLINED_AT, snapshot.now.isoformat())
        changes |= {names.DECLINED_AT: at, names.SKIPPED: f"put back: {why}"}
    elif (operation and operation.kind is not Kind.TRIGGER and takes_out_of_service(operation)) or not (
        evaluation.drift_reasons or operation
    ):
        changes |= {names.DECLINED_AT: None, names.SKIPPED: None}
    elif names.DECLINED_AT not in evaluation.node.annotations:
        changes[names.SKIPPED] = None
    changes[names.WAITING] = published_blocker(operation, snapshot.now) if operation else _why_idle(evaluation.record)
    if operation and step_of(operation) is Uncordon:
        changes |= drift.annotations_after_update(evaluation.node, operation)
        if operation.kind is Kind.TERMINATE:  # a new machine has taken over the Node, and the request was for the old
            changes[names.TERMINATE] = None
    is_managed = evaluation.record.groups or (operation and operation.action)  # an operation can outlive its group
    peers = expected_peers(evaluation.node, snapshot.control_plane) if snapshot.control_plane and is_managed else set()
    changes[names.CONTROL_PLANE_PEERS] = as_peers(peers)
    if not evaluation.record.groups and evaluation.node.annotations.get(names.PRESERVE) == "auto-preserved":
        changes[names.PRESERVE] = None
    if not any(map(reboot_check.is_wanted, snapshot.matching_groups)):
        changes[names.REBOOT_CHECK] = None
    tried = remedies.annotation_for(evaluation.node, evaluation.record.health, operation, snapshot.now)
    changes[names.REMEDIES] = tried if evaluation.record.groups else None
    if len(evaluation.record.groups) < 2:  # else it is left as it is
        changes[names.TRIGGERS] = as_annotation(evaluation.triggers.memory)
    if evaluation.record.preserved_by is None:
        changes[names.PRESERVED_BY] = None
    return changes | {names.CHANGED_BY: None, names.FAILED: _why_failed(evaluation)}


def _why_failed(evaluation: NodeEvaluation) -> str | None:
    if evaluation.record.health is not Health.FAILED:
        return None
    return (evaluation.group and why_unhealthy(evaluation.node, evaluation.group.spec.health)) or "unhealthy"
