"""All but a termination wait while so many members are unhealthy that the cause is hardly in them."""

from lifecycle.model.operation import Wait, Want
from lifecycle.model.text import some
from lifecycle.model.view import Seat
from lifecycle.rules import slots
from lifecycle.rules.amounts import rounded_up
from lifecycle.rules.safety.check import Census, Proposal, Veto


def max_unhealthy(proposal: Proposal) -> Veto | None:
    wait = None if proposal.action is Want.TERMINATE else too_many_unhealthy(proposal.census)
    return Veto(wait, is_for_all=True, waits_for=_unhealthy(proposal.census)) if wait else None


def _unhealthy(census: Census) -> tuple[Seat, ...]:
    return tuple(filter(slots.is_unhealthy, census.seats))


def too_many_unhealthy(census: Census) -> Wait | None:
    if census.group is None or not (unhealthy := _unhealthy(census)):
        return None
    if len(unhealthy) <= (limit := rounded_up(census.group.spec.health.max_unhealthy, census.size)):
        return None
    listed = some(one.name for one in unhealthy)
    message = (
        f"{len(unhealthy)} of {census.size} members are unhealthy, more than maxUnhealthy ({limit}), so repair, rolls "
        f"and preservation drains are halted until some recover or are terminated: {listed}"
    )
    return Wait("TooManyUnhealthy", message, True)
