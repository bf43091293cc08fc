"""A worker's turn to be updated comes once the control plane has had its own, and is Ready."""

from lifecycle.model.operation import Wait, Want
from lifecycle.model.text import some
from lifecycle.model.view import Seat
from lifecycle.rules import slots
from lifecycle.rules.safety.check import Census, Proposal, Veto


def control_plane_first(proposal: Proposal) -> Veto | None:
    census = proposal.census
    if not proposal.asks_for_a_turn_to_update or proposal.seat.is_control_plane:
        return None
    if not (first := [one for one in census.control_plane if _goes_first(census, one)]):
        return None
    if all(one.member.want is Want.UPDATE and one.member.skip for one in first):
        message = f"Control-plane nodes go first, and these are skipped: {slots.skips(first)}"
        return Veto(Wait("ControlPlaneSkipped", message))
    message = f"Control-plane nodes must be updated and Ready first: {some(one.name for one in first)}"
    return Veto(Wait("ControlPlaneFirst", message))


def _goes_first(census: Census, seat: Seat) -> bool:
    is_unjudged = seat in census.seats and len(seat.member.groups) < 2 and not slots.is_judged(census.snapshot, seat)
    return slots.has_slot(seat) or not seat.is_ready or seat.member.want is Want.UPDATE or is_unjudged
