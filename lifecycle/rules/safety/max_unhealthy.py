"""All but a termination wait while so many members are unhealthy that the cause is hardly in them."""

from lifecycle.model.operation import Blocker, RequestedAction
from lifecycle.model.text import join_truncated
from lifecycle.model.view import GroupNode
from lifecycle.rules.rollout import slots
from lifecycle.rules.rollout.amounts import rounded_up
from lifecycle.rules.safety.check import Census, Proposal, Veto


def max_unhealthy(proposal: Proposal) -> Veto | None:
    blocker = None if proposal.action is RequestedAction.TERMINATE else too_many_unhealthy(proposal.census)
    return Veto(blocker, is_for_all=True, waits_for=_unhealthy(proposal.census)) if blocker else None


def _unhealthy(census: Census) -> tuple[GroupNode, ...]:
    return tuple(filter(slots.is_unhealthy, census.members))


def too_many_unhealthy(census: Census) -> Blocker | None:
    if census.group is None or not (unhealthy := _unhealthy(census)):
        return None
    if len(unhealthy) <= (limit := rounded_up(census.group.spec.health.max_unhealthy, census.size)):
        return None
    listed = join_truncated(one.name for one in unhealthy)
    or_flagged = " or match a trigger" * any(one.record.is_flagged for one in unhealthy)
    message = (
        f"{len(unhealthy)} of {census.size} members are unhealthy{or_flagged}, more than maxUnhealthy ({limit}), so "
        f"repair, rolls, triggers and preservation drains are halted until some recover or are terminated: {listed}"
    )
    return Blocker("TooManyUnhealthy", message, True)
