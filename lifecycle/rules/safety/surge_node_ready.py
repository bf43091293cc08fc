"""A node that is to be removed in favour of a surge node waits until that one is in service."""

from lifecycle.model.operation import Plan, Wait, Want
from lifecycle.rules import slots
from lifecycle.rules.safety.check import Proposal, Veto


def surge_node_ready(proposal: Proposal) -> Veto | None:
    seat = proposal.seat
    if proposal.plan not in (Plan.SURGE_REPLACE, Plan.REMOVE_SURGED) or proposal.adds_a_machine:
        return None
    other = next((one for one in proposal.census.seats if one.uid == seat.member.stand_in and not one.is_gone), None)
    if other is None:
        return Veto(Wait("SurgeNodeNotReady", f"The surge node for {seat.name} has gone"), waits_for=(seat,))
    if slots.is_unavailable(other) or slots.is_down(other) or other.is_deleting or other.member.want is Want.TERMINATE:
        message = f"Waiting for {other.name}, the surge node for {seat.name}, to be Ready and in service"
        return Veto(Wait("SurgeNodeNotReady", message), waits_for=(other,))
    return None
