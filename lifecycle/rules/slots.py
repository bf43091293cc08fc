"""Counting a group's nodes: which are out of service, and which have a surge node."""

from collections.abc import Sequence

from lifecycle.model.operation import Health, Kind, Phase, Slot, Want
from lifecycle.model.snapshot import GroupSnapshot
from lifecycle.model.text import some
from lifecycle.model.view import Seat


def has_slot(seat: Seat) -> bool:
    return seat.operation is not None and seat.operation.slot is Slot.HELD


def is_in(seat: Seat, *kinds: Kind) -> bool:
    return seat.operation is not None and seat.operation.kind in kinds


def is_rolling(seat: Seat) -> bool:
    """Its update is at work, and not waiting for a slot."""
    return is_in(seat, Kind.UPDATE) and not awaits_slot(seat)


def awaits_slot(seat: Seat) -> bool:
    return seat.operation is not None and seat.operation.slot is Slot.AWAITED


def is_adding_a_machine(seat: Seat) -> bool:
    return seat.operation is not None and seat.operation.is_adding_a_machine


def is_down(seat: Seat) -> bool:
    return not seat.is_ready or seat.member.health in (Health.UNKNOWN, Health.FAILED)


def is_set_aside(seat: Seat) -> bool:
    return seat.member.health is Health.FAILED and seat.member.is_preserved


def is_unavailable(seat: Seat) -> bool:
    if seat.is_gone:
        return has_slot(seat)
    is_out = is_down(seat) or seat.is_cordoned
    return (is_out or has_slot(seat) or is_in(seat, Kind.DRAIN)) and not is_set_aside(seat)


def unavailable(seats: Sequence[Seat]) -> list[Seat]:
    """A machine that is joining to fill a gap is not counted beside that gap."""
    out = [seat for seat in seats if is_unavailable(seat)]
    expected = [
        asked_at
        for seat in seats
        if (operation := seat.operation) and not operation.replacement_uid
        if (
            asked_at := operation.surged_at
            or (operation.acted_at if seat.is_gone and operation.owes_a_machine else None)
        )
    ]
    earliest = min(expected).replace(microsecond=0) if expected else None
    joining = [
        seat.uid
        for seat in out
        if earliest and seat.created_at and seat.created_at >= earliest and not seat.operation and not seat.is_cordoned
    ][: len(expected)]
    return [seat for seat in out if seat.uid not in joining]


def stood_in_for(seats: Sequence[Seat]) -> set[str]:
    """The members, by UID, for which a surge node has joined."""
    present = {seat.uid for seat in seats if not seat.is_gone}
    return {seat.uid for seat in seats if seat.member.stand_in in present and not seat.is_gone}


def standing_in(seats: Sequence[Seat]) -> set[str]:
    """The surge nodes, by UID, of members that are yet to be removed. Replacing one would lose track of the surge."""
    return {seat.member.stand_in for seat in seats if seat.member.want is Want.UPDATE and not seat.is_gone} - {""}


def size_of(seats: Sequence[Seat], others: int = 0) -> int:
    """The size that the group is meant to have."""
    owed = sum(1 for seat in seats if not seat.is_gone or (seat.operation and seat.operation.owes_a_machine))
    return others + owed - len(stood_in_for(seats))


def is_unhealthy(seat: Seat) -> bool:
    operation = seat.operation
    is_expected_down = operation and operation.acted_at and operation.phase is not Phase.HALTED
    if seat.is_gone or is_expected_down or seat.member.health is Health.PENDING:
        return False
    return is_down(seat)


def is_judged(snapshot: GroupSnapshot, seat: Seat) -> bool:
    """Whether the node's own pass has looked at it since its group last changed, and since it came of age."""
    member = seat.member
    if member.next_cause_at and member.next_cause_at <= snapshot.now:
        return False
    return not member.groups if snapshot.group is None else member.revision == snapshot.memory.revision


def all_judged(snapshot: GroupSnapshot) -> bool:
    return all(is_judged(snapshot, seat) or len(seat.member.groups) > 1 or seat.is_gone for seat in snapshot.seats)


def skips(seats: list[Seat]) -> str:
    return some([f"{seat.name} ({seat.member.skip})" for seat in seats], 5)
