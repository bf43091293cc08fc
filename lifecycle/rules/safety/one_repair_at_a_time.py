"""A repair waits until the last failed node, or its replacement, is Ready."""

from lifecycle.model import names
from lifecycle.model.operation import Blocker, Kind
from lifecycle.model.text import join_truncated
from lifecycle.rules.safety.check import Proposal, Veto


def one_repair_at_a_time(proposal: Proposal) -> Veto | None:
    if not proposal.action.is_repair or proposal.is_admitted:
        return None
    operations = (one.operation for one in proposal.census.selected if one.operation)
    busy = [one.node_name for one in operations if one.kind is Kind.REPAIR or one.termination_reason == names.UNHEALTHY]
    return (
        Veto(Blocker("OneRepairAtATime", f"Waiting for the repair of {join_truncated(busy)}"), is_for_all=True)
        if busy
        else None
    )
