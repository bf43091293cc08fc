"""A worker's turn to be updated comes once the control plane has had its own, and is Ready."""

from lifecycle.model.operation import Blocker, RequestedAction
from lifecycle.model.text import join_truncated
from lifecycle.model.view import GroupNode
from lifecycle.rules.rollout import slots
from lifecycle.rules.safety.check import Census, Proposal, Veto


def control_plane_first(proposal: Proposal) -> Veto | None:
    census = proposal.census
    if not proposal.asks_for_a_turn_to_update or proposal.member.is_control_plane:
        return None
    if not (first := [one for one in census.control_plane if _goes_first(census, one)]):
        return None
    if all(one.record.action is RequestedAction.UPDATE and one.record.skip for one in first):
        message = f"Control-plane nodes go first, and these are skipped: {slots.skips(first)}"
        return Veto(Blocker("ControlPlaneSkipped", message))
    message = f"Control-plane nodes must be updated and Ready first: {join_truncated(one.name for one in first)}"
    return Veto(Blocker("ControlPlaneFirst", message))


def _goes_first(census: Census, member: GroupNode) -> bool:
    is_unevaluated = (
        member in census.members and len(member.record.groups) < 2 and not slots.is_evaluated(census.snapshot, member)
    )
    return (
        slots.has_slot(member)
        or not member.is_ready
        or member.record.action is RequestedAction.UPDATE
        or is_unevaluated
    )
