"""A repair waits until the last failed node's replacement is Ready."""

from lifecycle.model import names
from lifecycle.model.operation import Blocker, RequestedAction
from lifecycle.model.text import join_truncated
from lifecycle.rules.safety.check import Proposal, Veto


def one_repair_at_a_time(proposal: Proposal) -> Veto | None:
    if proposal.action is not RequestedAction.REPAIR or proposal.is_admitted:
        return None
    members = proposal.census.members
    busy = [one.name for one in members if one.operation and one.operation.termination_reason == names.UNHEALTHY]
    return (
        Veto(Blocker("OneRepairAtATime", f"Waiting for the repair of {join_truncated(busy)}"), is_for_all=True)
        if busy
        else None
    )
