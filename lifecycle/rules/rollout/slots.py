"""Counting a group's nodes: which are out of service, and which have a surge node."""

from collections.abc import Sequence

from lifecycle.model import names
from lifecycle.model.groups import Group
from lifecycle.model.neighbours import Doing
from lifecycle.model.operation import Health, Kind, Phase, Plan, Slot
from lifecycle.model.snapshot import GroupSnapshot
from lifecycle.model.text import join_truncated
from lifecycle.model.view import GroupNode


def has_slot(member: GroupNode) -> bool:
    return member.operation is not None and member.operation.slot is Slot.HELD


def is_in(member: GroupNode, *kinds: Kind) -> bool:
    return member.operation is not None and member.operation.kind in kinds


def is_rolling(member: GroupNode) -> bool:
    """Its update is at work, and not waiting for a slot."""
    return is_in(member, Kind.UPDATE) and not awaits_slot(member)


def awaits_slot(member: GroupNode) -> bool:
    return member.operation is not None and member.operation.slot is Slot.AWAITED


def is_adding_a_machine(member: GroupNode) -> bool:
    return member.operation is not None and member.operation.is_adding_a_machine


def is_down(member: GroupNode) -> bool:
    return not member.is_ready or member.record.health in (Health.UNKNOWN, Health.FAILED)


def is_taken_by_neighbour(member: GroupNode) -> bool:
    return member.record.neighbour is not None and member.record.neighbour.doing is not Doing.ROLLING


def is_set_aside(member: GroupNode) -> bool:
    return member.record.health is Health.FAILED and member.record.is_preserved


def is_unavailable(member: GroupNode) -> bool:
    if member.is_gone:
        return has_slot(member)
    is_out = is_down(member) or member.is_cordoned or is_taken_by_neighbour(member)
    return (is_out or has_slot(member) or is_in(member, Kind.DRAIN)) and not is_set_aside(member)


def unavailable(members: Sequence[GroupNode]) -> list[GroupNode]:
    """A machine that is joining to fill a gap is not counted beside that gap."""
    out = [member for member in members if is_unavailable(member)]
    expected = [
        asked_at
        for member in members
        if (operation := member.operation) and not operation.replacement_uid
        if (
            asked_at := operation.surged_at
            or (operation.committed_at if member.is_gone and operation.owes_a_machine else None)
        )
    ]
    earliest = min(expected).replace(microsecond=0) if expected else None
    joining = [
        member.uid
        for member in out
        if earliest
        and member.created_at
        and member.created_at >= earliest
        and not member.operation
        and not member.is_cordoned
        and not is_taken_by_neighbour(member)
    ][: len(expected)]
    return [member for member in out if member.uid not in joining]


def surged(members: Sequence[GroupNode]) -> set[str]:
    """The members, by UID, for which a surge node has joined."""
    present = {member.uid for member in members if not member.is_gone}
    return {member.uid for member in members if member.record.surge_node in present and not member.is_gone}


def extra(group: Group, members: Sequence[GroupNode]) -> set[str]:
    """Like `surged`, but a detached machine stays extra, as its pool itself replaces a surge node that goes."""
    if group.provider and group.provider.capabilities.surges_by_detaching:
        return {member.uid for member in members if member.record.surge_node and not member.is_gone}
    return surged(members)


def termination_plan(reason: str, group: Group | None, member: GroupNode, members: Sequence[GroupNode]) -> Plan:
    """A failed node is replaced, unless the pool has its size without it because of a surge."""
    if reason != names.UNHEALTHY:
        return Plan.REMOVE
    if group is None or group.provider is None:
        return Plan.REPLACE
    if member.uid in extra(group, members):
        return Plan.REMOVE
    if group.provider.capabilities.surges_by_detaching:
        return Plan.REPLACE
    staying = (one for one in members if not one.is_gone and not (one.operation and one.operation.committed_at))
    return Plan.REMOVE if any(one.record.surge_node == member.uid for one in staying) else Plan.REPLACE


def surge_nodes(members: Sequence[GroupNode]) -> set[str]:
    """The surge nodes, by UID, of members that are yet to be removed. Replacing one would lose track of the surge."""
    leaving = (member for member in members if member.record.action or is_in(member, Kind.TERMINATE))
    return {member.record.surge_node for member in leaving if not member.is_gone} - {""}


def size_of(members: Sequence[GroupNode], others: int = 0) -> int:
    """The size that the group is meant to have."""
    owed = sum(1 for member in members if not member.is_gone or (member.operation and member.operation.owes_a_machine))
    return others + owed - len(surged(members))


def is_unhealthy(member: GroupNode) -> bool:
    operation = member.operation
    is_expected_down = operation and operation.committed_at and operation.phase is not Phase.HALTED
    if member.is_gone or is_expected_down or member.record.health is Health.PENDING:
        return False
    return is_down(member) or member.record.is_flagged


def is_evaluated(snapshot: GroupSnapshot, member: GroupNode) -> bool:
    """Whether the node's own pass has looked at it since its group last changed, and since it came of age."""
    record = member.record
    if record.next_cause_at and record.next_cause_at <= snapshot.now:
        return False
    return not record.groups if snapshot.group is None else record.revision == snapshot.memory.revision


def all_evaluated(snapshot: GroupSnapshot) -> bool:
    return all(
        is_evaluated(snapshot, member) or len(member.record.groups) > 1 or member.is_gone for member in snapshot.members
    )


def skips(members: list[GroupNode]) -> str:
    return join_truncated([f"{member.name} ({member.record.skip})" for member in members], 5)
