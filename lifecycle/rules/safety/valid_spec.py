"""Waits until the specs of the group and the Fleet can be read."""

from lifecycle.model.operation import Blocker
from lifecycle.rules.safety.check import Proposal, Veto


def valid_spec(proposal: Proposal) -> Veto | None:
    group, fleet = proposal.census.group, proposal.census.fleet
    problem = f"The Fleet: {fleet.problem}" if fleet.problem else group.problem if group else ""
    return Veto(Blocker("InvalidSpec", problem, True), is_for_all=True) if problem else None
