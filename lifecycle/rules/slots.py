"""The budget: how many nodes are out of service, and whether one more may go."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from lifecycle.model.groups import Group
from lifecycle.model.operation import Health, Kind, Phase, Wait, Want
from lifecycle.model.text import count, some
from lifecycle.model.view import Seat
from lifecycle.rules.amounts import max_unavailable, rounded_up


def has_slot(seat: Seat) -> bool:
    return seat.operation is not None and seat.operation.has_slot


def is_in(seat: Seat, *kinds: Kind) -> bool:
    return seat.operation is not None and seat.operation.kind in kinds


def is_set_aside(seat: Seat) -> bool:
    return seat.member.health is Health.FAILED and seat.member.is_preserved


def is_unavailable(seat: Seat) -> bool:
    if seat.is_gone:
        return has_slot(seat)
    is_out = not seat.is_ready or seat.is_cordoned or seat.member.health in (Health.UNKNOWN, Health.FAILED)
    return (is_out or has_slot(seat) or is_in(seat, Kind.DRAIN)) and not is_set_aside(seat)


def unavailable(seats: Sequence[Seat]) -> list[str]:
    """A machine that is joining to fill a gap is not counted beside that gap."""
    out = [seat for seat in seats if is_unavailable(seat)]
    expected = [
        seat.operation.acted_at
        for seat in seats
        if seat.operation and seat.operation.acted_at and not seat.operation.replacement_uid
        if seat.operation.kind is Kind.SURGE or (seat.is_gone and seat.operation.replace)
    ]
    earliest = min(expected).replace(microsecond=0) if expected else None
    joining = [
        seat.uid
        for seat in out
        if earliest and seat.created_at and seat.created_at >= earliest and not seat.operation and not seat.is_cordoned
    ][: len(expected)]
    return [seat.name for seat in out if seat.uid not in joining]


def stood_in_for(seats: Sequence[Seat]) -> set[str]:
    """The members, by UID, for which a surge node has joined."""
    present = {seat.uid for seat in seats if not seat.is_gone}
    return {seat.uid for seat in seats if seat.member.stand_in in present and not seat.is_gone}


def standing_in(seats: Sequence[Seat]) -> set[str]:
    """The surge nodes, by UID, of members that are yet to be removed. Replacing one would lose track of the surge."""
    return {seat.member.stand_in for seat in seats if seat.member.want is Want.UPDATE and not seat.is_gone} - {""}


def size_of(seats: Sequence[Seat], others: int = 0) -> int:
    """The size that the group is meant to have."""
    owed = sum(1 for seat in seats if not seat.is_gone or (seat.operation and seat.operation.replace))
    return others + owed - len(stood_in_for(seats))


class Budget(Struct, frozen=True):
    owner: str
    slots: int
    out: list[str]
    running: list[str]

    @classmethod
    def of(cls, owner: str, slots: int, seats: Sequence[Seat]) -> "Budget":
        return cls(owner, slots, unavailable(seats), [seat.name for seat in seats if has_slot(seat)])

    def wait(self, seat: Seat, want: Want) -> Wait | None:
        # A group that rolls by surge alone still needs a slot for whatever cannot surge.
        slots = self.slots if want is Want.UPDATE and not seat.is_control_plane else max(self.slots, 1)
        if len(self.running) >= slots:
            return Wait("NoSlot", f"{self.owner} has {count(slots, 'slot')}, in use by: {some(self.running) or 'none'}")
        if not is_unavailable(seat) and not is_set_aside(seat) and len(self.out) >= slots:
            return Wait("BudgetSpent", f"{self.owner} allows {slots} unavailable, and these are: {some(self.out)}")
        return None


def group_budget(group: Group, seats: Sequence[Seat], size: int) -> Budget:
    proven = stood_in_for(seats) - {seat.uid for seat in seats if is_in(seat, Kind.SURGE)}
    slots = max_unavailable(group.spec.rollout.max_unavailable, size) + len(proven)
    return Budget.of("The group", slots, seats)


def is_unhealthy(seat: Seat) -> bool:
    operation = seat.operation
    is_expected_down = operation and operation.acted_at and operation.phase is not Phase.HALTED
    if seat.is_gone or is_expected_down or seat.member.health is Health.PENDING:
        return False
    return not seat.is_ready or seat.member.health in (Health.UNKNOWN, Health.FAILED)


def meltdown(group: Group, seats: Iterable[Seat], size: int) -> Wait | None:
    unhealthy = [seat.name for seat in seats if is_unhealthy(seat)]
    limit = rounded_up(group.spec.health.max_unhealthy, size)
    if len(unhealthy) <= limit:
        return None
    message = (
        f"{len(unhealthy)} of {size} members are unhealthy, more than maxUnhealthy ({limit}), so repair, rolls and "
        f"preservation drains are halted until some recover or are terminated: {some(unhealthy)}"
    )
    return Wait("TooManyUnhealthy", message, True)
