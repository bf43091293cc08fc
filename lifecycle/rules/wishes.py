"""Everything that we want on a node, gathered from its holds, its operation and its group."""

from datetime import datetime, timedelta

from lifecycle.model import names
from lifecycle.model.groups import is_aborted
from lifecycle.model.marks import Marks, OperationMark, Owned
from lifecycle.model.operation import Health, Kind, Operation, Phase, Plan, Want
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.rules import freshness
from lifecycle.rules.control_plane import as_peers, expected_peers
from lifecycle.rules.hooks import hooks_to_stamp
from lifecycle.rules.operation.plans import last_checkpoint, node_state, step_of, takes_out_of_service
from lifecycle.rules.operation.step import NodeState
from lifecycle.rules.operation.steps.uncordon import Uncordon
from lifecycle.rules.ownership import Wishes
from lifecycle.rules.standing import Standing

BRIEF_WAIT = timedelta(seconds=3)
LONGEST_MESSAGE = 2000
_SAID_ELSEWHERE = (Phase.PRE_DRAIN, Phase.DRAINING, Phase.HALTED)  # in the conditions, or on the group


def publish_wait_at(operation: Operation | None) -> datetime | None:
    """A wait goes on the node, unless it is over in a moment."""
    if operation is None or operation.waiting_since is None or operation.phase in _SAID_ELSEWHERE:
        return None
    is_lasting = operation.wait is not None and operation.wait.is_standstill
    return operation.waiting_since + (timedelta() if is_lasting else BRIEF_WAIT)


def published_wait(operation: Operation | None, now: datetime) -> str | None:
    at = publish_wait_at(operation)
    return operation.wait.message[:LONGEST_MESSAGE] if operation and operation.wait and at and at <= now else None


def wishes_for(snapshot: NodeSnapshot, standing: Standing, operation: Operation | None) -> Wishes:
    member, group, state = standing.member, standing.group, node_state(operation)
    operation = None if state is NodeState.UNTOUCHED else operation
    is_out = takes_out_of_service(operation)
    is_updated = operation is not None and state is NodeState.RETURNED and operation.acted_at
    is_quarantined = _is_quarantined(standing, operation)
    things = set()
    if is_out or standing.holds or is_quarantined or _stays_out_for_termination(snapshot, standing):
        things |= {Owned.CORDON, Owned.SHIELD}
    if (is_out or any(hold.asks_for_drain for hold in standing.holds)) and _is_vacated(standing, operation):
        things.add(Owned.EXCLUSION)
    if standing.preservation.until:
        things.add(Owned.SHIELD)
    stand_in = operation.replacement_uid if operation and operation.plan is Plan.SURGE_REPLACE else None
    return Wishes(
        frozenset(things),
        taint=member.want is Want.UPDATE and not is_updated,
        finalizer=group is not None and group.spec.drain_on_delete and state is not NodeState.DELETED,
        hooks=_hooks(standing, operation),
        annotations=_annotations(snapshot, standing, operation),
        marks=Marks(
            holds={hold.key: hold.digest for hold in standing.holds},
            operation=_mark(standing, operation) if operation else None,
            quarantined=is_quarantined,
            stand_in=(stand_in or standing.marks.stand_in) if member.groups else "",
        ),
    )


def _is_vacated(standing: Standing, operation: Operation | None) -> bool:
    """Whether no pod here must still serve. A node that is out of the load balancers stays out while it is Drained."""
    if operation and (operation.leaves_load_balancers or standing.is_committed(operation)):
        return True
    return Owned.EXCLUSION in standing.marks.owned and standing.node.status.status_of(names.DRAINED) == "True"


def _stays_out_for_termination(snapshot: NodeSnapshot, standing: Standing) -> bool:
    """A node that an update took out is not opened to pods while it waits to be terminated."""
    marks, member = standing.marks, standing.member
    if standing.node.is_control_plane:  # its turn may never come, and its cordon would hold up the others' repair
        return False
    is_an_operations_cordon = marks.cordoned and not (marks.holds or marks.quarantined or standing.was_uncordoned)
    is_due = member.want is Want.TERMINATE and not member.skip
    return is_an_operations_cordon and is_due and not is_aborted(standing.group, snapshot.fleet)


def _is_quarantined(standing: Standing, operation: Operation | None) -> bool:
    member = standing.member
    was = standing.marks.quarantined or (operation is not None and operation.kind is Kind.PRESERVE)
    is_unjudged = member.health is None and bool(member.groups) and not standing.node.is_ready
    return was and (member.health is Health.FAILED or is_unjudged) and not member.quarantine_declined


def _hooks(standing: Standing, operation: Operation | None) -> tuple[str, ...] | None:
    """They are stamped once, with the operation's cordon."""
    if operation is None or standing.group is None or node_state(operation) is NodeState.MARKED:
        return None if operation and standing.mark_of(operation) else ()
    has_cordoned = (mark := standing.mark_of(operation)) is not None and step_of(mark).node is not NodeState.MARKED
    return None if has_cordoned else hooks_to_stamp(standing.group.spec.hooks, operation.kind)


def _mark(standing: Standing, operation: Operation) -> OperationMark:
    earlier = standing.mark_of(operation)
    if earlier and earlier.acted_at and not operation.acted_at:  # the commit point, which the step has yet to see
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
        operation.acted_at,
        operation.target.boot_id if operation.target and operation.acted_at else "",
        operation.before,
    )


def _annotations(snapshot: NodeSnapshot, standing: Standing, operation: Operation | None) -> dict[str, str | None]:
    changes = dict(standing.preservation.annotations) | dict.fromkeys(hold.key for hold in standing.cancelled_holds)
    earlier = standing.marks.operation
    if standing.was_uncordoned and earlier and earlier.kind is Kind.UPDATE and earlier.acted_at is None:
        changes |= {names.DECLINED_AT: snapshot.now.isoformat(), names.SKIPPED: None}
    elif operation and operation.skip_cause and standing.marks.cordoned and not standing.holds:
        why = " ".join(operation.skip_cause.partition("\n")[2].replace("* ", "").split())[:LONGEST_MESSAGE]
        changes |= {names.DECLINED_AT: snapshot.now.isoformat(), names.SKIPPED: f"put back: {why}"}
    elif takes_out_of_service(operation) or not (standing.causes or operation):
        changes |= {names.DECLINED_AT: None, names.SKIPPED: None}
    elif names.DECLINED_AT not in standing.node.annotations:
        changes[names.SKIPPED] = None
    skip = f"skipped: {standing.member.skip}"[:LONGEST_MESSAGE] if standing.member.skip else None
    changes[names.WAITING] = published_wait(operation, snapshot.now) if operation else skip
    if operation and step_of(operation) is Uncordon:
        changes |= freshness.annotations_after_update(standing.node, operation)
        if operation.kind is Kind.TERMINATE:  # a new machine has taken over the Node, and the request was for the old
            changes[names.TERMINATE] = None
    peers = expected_peers(standing.node, snapshot.control_plane) if snapshot.control_plane else set()
    changes[names.CONTROL_PLANE_PEERS] = as_peers(peers)
    if not standing.member.groups and standing.node.annotations.get(names.PRESERVE) == "auto-preserved":
        changes[names.PRESERVE] = None
    return changes
