"""A repair waits until the last failed node's replacement is Ready."""

from lifecycle.model import names
from lifecycle.model.operation import Wait, Want
from lifecycle.model.text import some
from lifecycle.rules.safety.check import Proposal, Veto


def one_repair_at_a_time(proposal: Proposal) -> Veto | None:
    if proposal.action is not Want.REPAIR or proposal.is_admitted:
        return None
    seats = proposal.census.seats
    busy = [one.name for one in seats if one.operation and one.operation.termination_reason == names.UNHEALTHY]
    return Veto(Wait("OneRepairAtATime", f"Waiting for the repair of {some(busy)}"), is_for_all=True) if busy else None
