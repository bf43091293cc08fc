"""Which of a group's failed members are preserved unasked."""

from lifecycle.model.groups import Group
from lifecycle.model.objects import LONG_AGO
from lifecycle.model.operation import Kind
from lifecycle.model.view import Seat
from lifecycle.rules import slots


def auto_preserve_verdicts(group: Group, seats: list[Seat]) -> dict[str, bool | None]:
    """The newest failures are preserved first, and a lowered cap releases the oldest nodes first."""

    def newest_first(chosen: list[Seat]) -> list[Seat]:
        return sorted(chosen, key=lambda seat: (seat.created_at or LONG_AGO, seat.name), reverse=True)

    may = [
        seat for seat in seats if seat.member.may_auto_preserve and not slots.is_in(seat, Kind.TERMINATE, Kind.UPDATE)
    ]
    kept = [seat for seat in seats if seat.member.is_auto_preserved or (seat.auto_preserve and seat in may)]
    ranked = newest_first(kept) + newest_first([seat for seat in may if seat not in kept])
    chosen = {seat.uid for seat in ranked[: group.spec.preservation.auto_preserve_max]}
    verdicts = {
        seat.uid: True if seat.uid in chosen else False if seat.member.is_auto_preserved else None for seat in seats
    }
    return {seat.uid: verdicts[seat.uid] for seat in seats if verdicts[seat.uid] != seat.auto_preserve}
