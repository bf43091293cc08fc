"""Which out-of-date node goes next."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from lifecycle.model.groups import Group
from lifecycle.model.operation import Member, Phase, Slot
from lifecycle.model.view import Seat
from lifecycle.model.workloads import Contents
from lifecycle.rules import slots
from lifecycle.rules.fates import Fate, Treatment

_BEFORE_DRAINED = (Phase.STARTING, Phase.PRE_DRAIN, Phase.DRAINING)


def update_order(group: Group, seats: list[Seat], everyone: Sequence[Seat]) -> list[Seat]:
    """Control plane first and stood-in-for last. Between them, the node whose drain would end soonest."""
    surged = slots.stood_in_for(everyone)
    ahead = Counter(budget for seat in everyone for budget in _still_needed(seat))
    by_zone = group.spec.rollout.one_zone_at_a_time

    def rank(seat: Seat) -> tuple[object, ...]:
        own = Counter(seat.member.budgets)
        longest_queue = max((ahead[budget] + pods for budget, pods in own.items()), default=0)
        shared = sum(budget in ahead for budget in own)
        zone = seat.zone if by_zone else ""
        drain = seat.member.would_stall, longest_queue, shared
        return not seat.is_control_plane, seat.uid in surged, zone, drain, seat.created_at, seat.name

    return sorted(seats, key=rank)


def with_budgets(member: Member, fates: Iterable[Fate], contents: Contents, *, is_recount: bool = False) -> Member:
    """A pod that is still Pending counts too, as it will be running when its node's turn comes."""
    moving = [fate.pod for fate in fates if fate.treatment is Treatment.EVICT]
    needed = [budget for budget in contents.budgets for pod in moving if budget.covers(pod)]
    # Once the rollout is under way, a budget is also full whenever one of its pods is moving.
    would_stall = any(not budget.room for budget in needed) and (member.would_stall or not is_recount)
    return replace(member, budgets=tuple(sorted(budget.key for budget in needed)), would_stall=would_stall)


def _still_needed(seat: Seat) -> tuple[str, ...]:
    """The budget of each pod that a drain under way has yet to evict."""
    operation = seat.operation
    if operation is None or operation.phase not in _BEFORE_DRAINED or operation.slot is Slot.AWAITED:
        return ()
    is_moving = operation.phase is Phase.DRAINING and not (operation.wait and operation.wait.is_stuck)
    return operation.drain.queued_on if is_moving else seat.member.budgets
