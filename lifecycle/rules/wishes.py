"""Everything that we want on a node, gathered from its holds, its operation and its group."""

from datetime import datetime, timedelta

from lifecycle.model import names
from lifecycle.model.groups import is_aborted
from lifecycle.model.marks import Marks, OperationMark, Owned
from lifecycle.model.operation import Health, Kind, Operation, Phase, Want
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.rules import freshness
from lifecycle.rules.hooks import hooks_to_stamp
from lifecycle.rules.node_return import before_of
from lifecycle.rules.ownership import Wishes
from lifecycle.rules.standing import Standing
from lifecycle.rules.triggers import is_past_mark, mark_of

BRIEF_WAIT = timedelta(seconds=3)
LONGEST_MESSAGE = 2000
_AFTER_THE_DRAIN = (Phase.DRAINED, Phase.RETURNING, Phase.SETTLING, Phase.RECOVERING)


def takes_out_of_service(operation: Operation | None) -> bool:
    if operation is None or operation.kind is Kind.SURGE or operation.is_back:
        return False
    return not (operation.phase is Phase.HALTED and operation.halted_in is Phase.STARTING)


def publish_wait_at(operation: Operation | None) -> datetime | None:
    """A drain's waits are in its conditions. Those after it go on the node too, unless they are over in a moment."""
    if operation is None or operation.waiting_since is None or operation.phase not in _AFTER_THE_DRAIN:
        return None
    return operation.waiting_since + BRIEF_WAIT


def published_wait(operation: Operation | None, now: datetime) -> str | None:
    at = publish_wait_at(operation)
    return operation.wait.message[:LONGEST_MESSAGE] if operation and operation.wait and at and at <= now else None


def wishes_for(
    snapshot: NodeSnapshot, standing: Standing, operation: Operation | None, *, acts_now: bool = False
) -> Wishes:
    member, group = standing.member, standing.group
    is_out = takes_out_of_service(operation)
    is_updated = operation is not None and operation.kind is Kind.UPDATE and operation.is_back and operation.acted_at
    is_quarantined = _is_quarantined(standing, operation)
    things = set()
    if is_out or standing.holds or is_quarantined or _stays_out_for_termination(snapshot, standing):
        things |= {Owned.CORDON, Owned.SHIELD}
    if (is_out or any(hold.asks_for_drain for hold in standing.holds)) and _is_vacated(standing, operation):
        things.add(Owned.EXCLUSION)
    if standing.preservation.until:
        things.add(Owned.SHIELD)
    stand_in = operation.replacement_uid if operation and operation.kind is Kind.SURGE else None
    return Wishes(
        frozenset(things),
        taint=member.want is Want.UPDATE and not is_updated,
        finalizer=group is not None and group.spec.drain_on_delete and not _may_go(standing, operation),
        hooks=hooks_to_stamp(group.spec.hooks, operation.kind) if group and operation else (),
        annotations=_annotations(snapshot, standing, operation),
        marks=Marks(
            holds={hold.key: hold.digest for hold in standing.holds},
            operation=_mark(snapshot, standing, operation, acts_now) if operation else None,
            quarantined=is_quarantined,
            stand_in=(stand_in or standing.marks.stand_in) if member.groups else "",
        ),
    )


def _is_vacated(standing: Standing, operation: Operation | None) -> bool:
    """Whether no pod here must still serve. A node that is out of the load balancers stays out while it is Drained."""
    if operation and (operation.leaves_load_balancers or is_past_mark(standing, operation)):
        return True
    return Owned.EXCLUSION in standing.marks.owned and standing.node.status.status_of(names.DRAINED) == "True"


def _may_go(standing: Standing, operation: Operation | None) -> bool:
    """A provider that replaces a machine deletes its Node, and the update then waits for that Node to go."""
    if operation is None:
        return False
    is_awaited = operation.kind is Kind.UPDATE and Phase.RETURNING in (operation.phase, operation.halted_in)
    return operation.is_cleared or (is_awaited and standing.node.is_deleting)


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


def _mark(snapshot: NodeSnapshot, standing: Standing, operation: Operation, acts_now: bool) -> OperationMark:
    earlier = mark_of(standing, operation)
    if earlier and earlier.acted_at:
        return earlier
    acted_at, boot_id = operation.acted_at, operation.target.boot_id if operation.target else ""
    before = operation.before
    if acts_now:
        acted_at, boot_id = snapshot.now, standing.node.boot_id
        pods = snapshot.contents.pods if snapshot.contents else ()
        before = before_of(standing.node, pods, operation.drain.ready_before)
    return OperationMark(
        operation.id,
        operation.kind,
        operation.group,
        operation.termination_reason,
        operation.replace,
        acted_at,
        boot_id,
        before,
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
    if operation and operation.phase is Phase.SETTLING and operation.kind is not Kind.SURGE:
        changes |= freshness.annotations_after_update(standing.node, operation)
        if operation.kind is Kind.TERMINATE:  # a new machine has taken over the Node, and the request was for the old
            changes[names.TERMINATE] = None
    if not standing.member.groups and standing.node.annotations.get(names.PRESERVE) == "auto-preserved":
        changes[names.PRESERVE] = None
    return changes
