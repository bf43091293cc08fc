"""Waits until fewer nodes of all groups are out of service than the Fleet allows. With 0, nothing rolls."""

from lifecycle.model.operation import Blocker, RequestedAction
from lifecycle.rules.rollout.amounts import max_unavailable
from lifecycle.rules.safety.check import Proposal, Veto
from lifecycle.rules.safety.group_budget import over_budget


def fleet_budget(proposal: Proposal) -> Veto | None:
    census = proposal.census
    if (cap := census.fleet.spec.max_unavailable) is None:
        return None
    allowed = max_unavailable(cap, census.snapshot.fleet_size)
    if not allowed and proposal.action is RequestedAction.UPDATE:
        blocker = Blocker("NoSlot", "The Fleet's maxUnavailable is 0, so nothing rolls", is_deliberate=True)
        return Veto(blocker, is_for_all=True, waits_for=())
    counted = [member for member in census.everyone if member.record.groups or member.operation]
    return None if proposal.adds_a_machine else over_budget(proposal, "The fleet", max(allowed, 1), counted)
