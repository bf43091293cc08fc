"""A node that is to be removed in favour of a surge node waits until that one is in service."""

from lifecycle.model.operation import Blocker, Plan, RequestedAction
from lifecycle.rules.rollout import slots
from lifecycle.rules.safety.check import Proposal, Veto


def surge_node_ready(proposal: Proposal) -> Veto | None:
    member = proposal.member
    if proposal.plan not in (Plan.SURGE_REPLACE, Plan.REMOVE_SURGED) or proposal.adds_a_machine or member.is_gone:
        return None
    other = next(
        (one for one in proposal.census.members if one.uid == member.record.surge_node and not one.is_gone), None
    )
    if other is None:
        return Veto(Blocker("SurgeNodeNotReady", f"The surge node for {member.name} has gone"), waits_for=(member,))
    if (
        slots.is_unavailable(other)
        or slots.is_down(other)
        or other.is_deleting
        or other.record.action is RequestedAction.TERMINATE
    ):
        message = f"Waiting for {other.name}, the surge node for {member.name}, to be Ready and in service"
        return Veto(Blocker("SurgeNodeNotReady", message), waits_for=(other,))
    return None
