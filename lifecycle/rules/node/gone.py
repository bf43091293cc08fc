"""What a Node takes with it when someone else deletes it: holds, a preservation, or a request to terminate it."""

from datetime import datetime

from lifecycle.model import names, work
from lifecycle.model.audit import Action, Actor, Transition, rule
from lifecycle.model.neighbours import Activity, Doing
from lifecycle.model.operation import Kind, Operation, Phase, Plan, RequestedAction
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.rules.operation import phases
from lifecycle.rules.operation.plans import PLANS


def remover_of(snapshot: NodeSnapshot) -> Activity | None:
    """The neighbour that has taken the Node away, if one has."""
    record, operation = snapshot.record, snapshot.operation
    if record.neighbour and record.neighbour.takes_it_away and record.neighbour.neighbour:
        return record.neighbour
    known = record.machine  # under our cordon, its removal shows only there
    if known is None or not known.state.is_leaving or (operation and operation.committed_at):
        return None
    return Activity(known.neighbour, Doing.REMOVING, known.state.cause)


def how_it_went(remover: Activity | None) -> str:
    by = f" by {remover.neighbour}" + (f" ({remover.cause})" if remover.cause else "") if remover else ""
    return f"the Node was deleted{by}"


def loss_rows(snapshot: NodeSnapshot) -> list[Transition]:
    record, remover = snapshot.record, remover_of(snapshot)
    if not record.kept_for:
        return []
    by = remover.actor if remover else Actor()
    actor = Actor(by.name, by.kind, f"{how_it_went(remover)} while it was {record.kept_for}")
    group = record.groups[0] if len(record.groups) == 1 else None
    operation_id = snapshot.operation.id if snapshot.operation else None
    return [Transition(work.NODE, snapshot.name, snapshot.uid, Action.LOST, actor, None, "Lost", group, operation_id)]


def scale_down_outcome(remover: Activity | None) -> tuple[Phase, str]:
    """Of a scale-down whose Node went before our provider was asked."""
    if remover and remover.shrinks_pool:
        return Phase.SUCCEEDED, f"{how_it_went(remover)}, which has shrunk its pool"
    return Phase.FAILED, f"{how_it_went(remover)}, so we have not shrunk its pool; check the pool's size"


def unserved_scale_down(snapshot: NodeSnapshot, now: datetime) -> tuple[Operation, str] | None:
    """Whoever asked expects a smaller pool, and the request has gone with the Node before its turn."""
    record = snapshot.record
    if (record.action, record.termination_reason) != (RequestedAction.TERMINATE, names.SCALE_DOWN) or not record.skip:
        return None
    outcome, why = scale_down_outcome(remover_of(snapshot))
    ended = Operation(
        phases.new_id(snapshot.uid, Kind.TERMINATE, now),
        Kind.TERMINATE,
        snapshot.name,
        snapshot.uid,
        record.groups[0] if record.groups else "",
        record.terminated_by or rule(RequestedAction.TERMINATE, names.SCALE_DOWN),
        now,
        Plan.REMOVE,
        PLANS[Plan.REMOVE][0].__name__,
        record.action,
        phase=outcome,
        finished_at=now,
        termination_reason=names.SCALE_DOWN,
    )
    return ended, f"{why}. It had been skipped: {record.skip}"
