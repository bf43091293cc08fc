"""Updates wait for an open window, and for the end of a freeze."""

from msgspec.structs import replace

from lifecycle.model.operation import RequestedAction
from lifecycle.rules.rollout import calendar
from lifecycle.rules.safety.check import Proposal, Veto


def window(proposal: Proposal) -> Veto | None:
    group = proposal.census.group
    if (
        group
        and proposal.action is RequestedAction.UPDATE
        and (closed := calendar.closed(group.spec.rollout, proposal.census.now))
    ):
        return Veto(replace(closed[0], is_deliberate=True), closed[1], is_for_all=True)
    return None
