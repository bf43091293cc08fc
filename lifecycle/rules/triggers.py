"""Which operation a node is in: beginning a person's drain, and ending whatever is no longer asked for."""

from datetime import datetime
from uuid import NAMESPACE_URL, uuid5

from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.audit import Actor, ActorKind, rule
from lifecycle.model.holds import Hold
from lifecycle.model.marks import OperationMark
from lifecycle.model.operation import Kind, Operation, Phase, Want
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import Look, Move
from lifecycle.rules.phases import enter
from lifecycle.rules.standing import Standing


def holder_actor(hold: Hold) -> Actor:
    return Actor(hold.holder, ActorKind.HOLDER, hold.reason)


def operation_id(node_uid: str, kind: Kind, now: datetime) -> str:
    return str(uuid5(NAMESPACE_URL, f"nodelife:{node_uid}:{kind}:{now}"))


def mark_of(standing: Standing, operation: Operation) -> OperationMark | None:
    mark = standing.marks.operation
    return mark if mark and mark.id == operation.id else None


def is_past_mark(standing: Standing, operation: Operation) -> bool:
    mark = mark_of(standing, operation)
    return operation.acted_at is not None or (mark is not None and mark.acted_at is not None)


def is_final(standing: Standing, operation: Operation) -> bool:
    """Whether it can no longer be cancelled."""
    has_begun = standing.node.is_terminating or operation.phase is not Phase.STARTING
    return is_past_mark(standing, operation) or (operation.kind is Kind.TERMINATE and has_begun)


def want_of(operation: Operation) -> Want:
    if operation.kind is Kind.TERMINATE:
        return Want.REPAIR if operation.actor.name == Want.REPAIR else Want.TERMINATE
    return Want.QUARANTINE if operation.kind is Kind.PRESERVE else Want.UPDATE


def change_of_operation(snapshot: NodeSnapshot, standing: Standing) -> Move | None:
    operation, now = snapshot.operation, snapshot.now
    orphan = _orphaned_mark(snapshot, standing)
    if operation is None:
        return _adopt(snapshot, standing, orphan) if orphan else _begin_drain(snapshot, standing)
    why = "the node's marks name another operation" if orphan else _reason_to_end(standing, operation)
    if not why:
        return None
    has_served = operation.phase is Phase.DRAINED and operation.kind in (Kind.DRAIN, Kind.PRESERVE)
    return enter(operation, Phase.SUCCEEDED if has_served else Phase.CANCELLED, now, why)


def _orphaned_mark(snapshot: NodeSnapshot, standing: Standing) -> OperationMark | None:
    """A mark that cannot be taken back, of an operation that was lost with its database."""
    mark = standing.marks.operation
    if mark is None or snapshot.marked_operation_is_known or (snapshot.operation and snapshot.operation.id == mark.id):
        return None
    return mark if mark.acted_at or (mark.kind is Kind.TERMINATE and standing.node.is_terminating) else None


def _adopt(snapshot: NodeSnapshot, standing: Standing, mark: OperationMark) -> Move:
    """It keeps its id, so its provider sees a repeat of the same request."""
    node = standing.node
    operation = Operation(
        mark.id,
        mark.kind,
        node.name,
        node.uid,
        mark.group,
        rule("recovery", "taken up from the marks on the node"),
        snapshot.now,
        Phase.DRAINED if mark.acted_at else Phase.STARTING,
        has_slot=mark.kind is not Kind.SURGE,
        zone=node.labels.get(names.ZONE, ""),
        is_control_plane=node.is_control_plane,
        termination_reason=mark.reason,
        causes=tuple(standing.causes),
        replace=mark.replace,
    )
    return Move(operation, Look.AGAIN)


def _begin_drain(snapshot: NodeSnapshot, standing: Standing) -> Move | None:
    node = standing.node
    if (hold := next((hold for hold in standing.holds if hold.asks_for_drain), None)) is None:
        return None
    group = standing.group.name if standing.group else ""
    new_id = operation_id(node.uid, Kind.DRAIN, snapshot.now)
    return Move(Operation(new_id, Kind.DRAIN, node.name, node.uid, group, holder_actor(hold), snapshot.now), Look.AGAIN)


def _reason_to_end(standing: Standing, operation: Operation) -> str:
    member = standing.member
    has_lost_mark = operation.phase not in (Phase.STARTING, Phase.HALTED, Phase.SETTLING) and not mark_of(
        standing, operation
    )
    if is_final(standing, operation):
        is_released = not mark_of(standing, operation) and names.DECLINED_AT in standing.node.annotations
        return "released by hand" if is_released and operation.phase is not Phase.STARTING else ""
    if standing.was_uncordoned and (mark_of(standing, operation) or operation.phase is not Phase.STARTING):
        return "uncordoned by hand"
    if operation.kind is Kind.DRAIN:
        return "" if any(hold.asks_for_drain for hold in standing.holds) else "released by its last holder"
    if has_lost_mark:
        return "released by hand"
    if operation.phase is Phase.HALTED:  # it ends once its group knows why
        return ""
    if (standing.group.name if standing.group else "") != operation.group:
        return "the node left its group"
    if member.want is not want_of(operation):
        return "no longer asked for"
    # A node that it has put back is skipped for that very reason, and its workloads must still recover.
    return "" if operation.phase is Phase.RECOVERING and not standing.holds else member.skip


def with_standing(operation: Operation, standing: Standing) -> Operation:
    """An operation that is about to begin takes its causes from the node as it is now."""
    reason = standing.member.termination_reason
    if (condition := standing.node.status.condition(names.TERMINATING)) and condition.is_true:
        reason = condition.reason
    if operation.kind is not Kind.TERMINATE:
        return replace(operation, causes=tuple(standing.causes))
    is_spare = operation.termination_reason == names.UNHEALTHY and not operation.replace  # as its group has found
    return replace(operation, termination_reason=reason, replace=reason == names.UNHEALTHY and not is_spare)
