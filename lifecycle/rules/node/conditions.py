"""What we report on a Node: a function for each condition."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.marks import DrainState, Progress, as_annotation
from lifecycle.model.objects import Condition, HasConditions, Node
from lifecycle.model.operation import Kind, NodeRecord, Operation, RequestedAction
from lifecycle.model.text import format_rfc3339
from lifecycle.rules.drain.status import DrainStatus, most_pressing
from lifecycle.rules.node.evaluate import NodeEvaluation
from lifecycle.rules.node.ownership import without_none
from lifecycle.rules.operation.plans import node_state, takes_out_of_service
from lifecycle.rules.operation.step import NodeState
from lifecycle.rules.rollout import reboot_check
from lifecycle.rules.triggers.deletion import deletion_reason

Wanted = Mapping[str, Condition | None]  # by type; None removes one, and those not named stay

RELEASED = "Released"
_TERMINATING_MESSAGES = {
    names.UNHEALTHY: "nodelife is terminating this failed node",
    names.SCALE_DOWN: "nodelife is removing this node",
}


def condition(kind: str, status: bool | None, reason: str, message: str = "") -> Condition:
    return Condition(kind, "Unknown" if status is None else str(status), reason, message)


def merged(current: HasConditions, wanted: Wanted, now: datetime) -> tuple[Condition, ...]:
    """A condition that says the same stays as it is, and its transition time moves only with its status."""
    result = {one.type: one for one in current.conditions}
    for kind, new in wanted.items():
        old = result.get(kind)
        if new is None:
            result.pop(kind, None)
        elif not new.says_the_same(old):
            since = old.last_transition_time if old and old.status == new.status else None
            result[kind] = replace(new, last_transition_time=since or now.replace(microsecond=0))
    return tuple(result.values())


def reported(node: Node, wanted: Wanted, progress: Mapping[str, Progress] | None, now: datetime) -> Node:
    status = replace(node.status, conditions=merged(node.status, wanted, now))
    if progress is None:
        return replace(node, status=status)
    annotations = without_none({**node.annotations, names.PROGRESS: as_annotation(progress)})
    return replace(node, status=status, metadata=replace(node.metadata, annotations=annotations))


def of_drain(statuses: tuple[DrainStatus, ...]) -> Wanted:
    lead = most_pressing(statuses)
    full = [status for status in statuses if status.request.is_for_all_pods]
    is_drained = bool(full) and all(status.state is DrainState.DRAINED for status in full)
    is_going_on = lead.state.is_under_way or lead.state is DrainState.BLOCKED
    reason = "PartiallyDrained" if lead.state is DrainState.DRAINED and not is_drained else lead.state.value
    drained = (
        condition(names.DRAINED, True, DrainState.DRAINED.value, full[0].blocker.message)
        if is_drained
        else condition(names.DRAINED, False, reason, lead.blocker.message)
    )
    in_progress = condition(names.DRAIN_IN_PROGRESS, is_going_on, reason, lead.blocker.message)
    return {names.DRAIN_IN_PROGRESS: in_progress, names.DRAINED: drained}


def progress_of(statuses: tuple[DrainStatus, ...], total: int) -> dict[str, Progress]:
    """The message is given once, in the conditions, unless a request's own differs."""
    shared = most_pressing(statuses).blocker.message
    return {
        one.request.key: Progress(
            one.request.digest,
            one.state,
            "" if one.blocker.message == shared else one.blocker.message[:2000],
            one.left,
            total,
        )
        for one in statuses
    }


def of_release(node: Node) -> Wanted:
    """Other tools may use these types too. Our progress annotation shows that these are ours."""
    kinds = (names.DRAIN_IN_PROGRESS, names.DRAINED) if names.PROGRESS in node.annotations else ()
    return {kind: condition(kind, False, RELEASED, "No drain is asked for") for kind in kinds}


def of_termination(evaluation: NodeEvaluation, operation: Operation | None) -> Wanted:
    node = evaluation.node
    state = node_state(operation) if operation and operation.kind is Kind.TERMINATE else NodeState.UNTOUCHED
    is_in_termination = state is not NodeState.UNTOUCHED
    if state is NodeState.RETURNED:
        return {names.TERMINATING: condition(names.TERMINATING, False, "Replaced", "A new machine runs this node")}
    if node.is_terminating or not (is_in_termination or (node.is_deleting and evaluation.group)):
        return {}
    record = evaluation.record
    asked_for = (operation.termination_reason if operation else "") or record.termination_reason
    reason = asked_for or deletion_reason(node, record)
    message = record.neighbour.summary if record.neighbour and not asked_for else _TERMINATING_MESSAGES.get(reason, "")
    return {names.TERMINATING: condition(names.TERMINATING, True, reason, message)}


def is_update_planned(record: NodeRecord, operation: Operation | None) -> bool:
    is_updated = operation is not None and node_state(operation) is NodeState.RETURNED and operation.committed_at
    return record.action is RequestedAction.UPDATE and not is_updated and record.neighbour is None


def of_maintenance(evaluation: NodeEvaluation, operation: Operation | None) -> Wanted:
    is_updating = operation is not None and operation.kind is Kind.UPDATE and takes_out_of_service(operation)
    is_planned = is_updating or is_update_planned(evaluation.record, operation)
    return {
        **_maintenance(evaluation.node, names.MAINTENANCE_PLANNED, "nodelife is going to update it" * is_planned),
        **_maintenance(evaluation.node, names.MAINTENANCE_IN_PROGRESS, "nodelife is updating it" * is_updating),
    }


def of_no_maintenance(node: Node) -> Wanted:
    return {kind: one for name in names.MAINTENANCE_CONDITIONS for kind, one in _maintenance(node, name, "").items()}


def _maintenance(node: Node, kind: str, message: str) -> Wanted:
    """One that another tool has set to True is its own to change."""
    said = node.status.condition(kind)
    if said and said.is_true and said.reason != names.UPDATE_REASON:
        return {}
    if message:
        return {kind: condition(kind, True, names.UPDATE_REASON, message)}
    return {kind: condition(kind, False, names.NO_UPDATE_REASON)} if said and said.is_true else {}


def is_ours(node: Node, kind: str) -> bool:
    if kind not in names.MAINTENANCE_CONDITIONS:
        return node.is_written_by_us(kind)
    said = node.status.condition(kind)
    return said is not None and said.reason == (names.UPDATE_REASON if said.is_true else names.NO_UPDATE_REASON)


def of_preservation(evaluation: NodeEvaluation) -> Wanted:
    node, preservation = evaluation.node, evaluation.preservation
    if node.is_gardeners:
        return {}
    if preservation.until:
        reason = "PreservedAutomatically" if preservation.is_auto else "PreservedByUser"
        return {
            names.PRESERVED: condition(
                names.PRESERVED, True, reason, f"Preserved until {format_rfc3339(preservation.until)}"
            )
        }
    if not node.is_written_by_us(names.PRESERVED):
        return {}
    return {
        names.PRESERVED: condition(names.PRESERVED, False, "PreservationStopped") if evaluation.record.groups else None
    }


def of_drift(evaluation: NodeEvaluation) -> Wanted:
    record, group = evaluation.record, evaluation.group
    if not record.groups:
        return {names.UP_TO_DATE: None} if evaluation.node.is_written_by_us(names.UP_TO_DATE) else {}
    if group is None:
        return {names.UP_TO_DATE: condition(names.UP_TO_DATE, None, "OverlappingGroups", record.problems[-1])}
    if group.problem:
        return {names.UP_TO_DATE: condition(names.UP_TO_DATE, None, "InvalidSpec", group.problem)}
    if not record.drift_reasons and (doubt := reboot_check.doubt(evaluation.node, group)):
        return {names.UP_TO_DATE: condition(names.UP_TO_DATE, None, "RebootUnchecked", f"Cannot tell, as {doubt}")}
    lines = "\n".join(f"* {cause}" for cause in record.drift_reasons)
    return {names.UP_TO_DATE: condition(names.UP_TO_DATE, not lines, "NotUpToDate" if lines else "UpToDate", lines)}
