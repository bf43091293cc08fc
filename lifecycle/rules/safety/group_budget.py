"""Waits until fewer of the group's nodes are out of service than maxUnavailable and its surge nodes allow."""

from collections.abc import Sequence

from lifecycle.model.operation import Blocker, Kind, RequestedAction
from lifecycle.model.text import count, join_truncated
from lifecycle.model.view import GroupNode
from lifecycle.rules.rollout import slots
from lifecycle.rules.rollout.amounts import max_unavailable
from lifecycle.rules.safety.check import Proposal, Veto


def group_budget(proposal: Proposal) -> Veto | None:
    census = proposal.census
    if census.group is None or proposal.adds_a_machine:
        return None
    proven = census.surged - {member.uid for member in census.members if slots.is_adding_a_machine(member)}
    allowed = max_unavailable(census.group.spec.rollout.max_unavailable, census.size) + len(proven)
    can_surge = proposal.action is RequestedAction.UPDATE and not proposal.member.is_control_plane
    return over_budget(proposal, "The group", allowed if can_surge else max(allowed, 1), census.selected)


def over_budget(proposal: Proposal, owner: str, allowed: int, members: Sequence[GroupNode]) -> Veto | None:
    member = proposal.member
    busy = [one.name for one in members if slots.has_slot(one)]
    if not proposal.is_admitted and len(busy) >= allowed:
        message = f"{owner} has {count(allowed, 'slot')}, in use by: {join_truncated(busy) or 'none'}"
        return Veto(Blocker("NoSlot", message), is_for_all=True)
    out = tuple(one for one in slots.unavailable(members) if one.uid != member.uid and not _comes_after(one, proposal))
    if len(out) < allowed or _is_out_anyway(proposal):
        return None
    message = (
        f"{owner} allows {allowed} unavailable, and these are: {join_truncated(one.name for one in out) or member.name}"
    )
    return Veto(Blocker("BudgetSpent", message), waits_for=out)


def _is_out_anyway(proposal: Proposal) -> bool:
    """Holding it back would put no node into service."""
    member = proposal.member
    if not proposal.is_admitted:
        return slots.is_unavailable(member) or slots.is_set_aside(member)
    return slots.is_down(member) or (member.is_cordoned and proposal.action is not RequestedAction.UPDATE)


def _comes_after(other: GroupNode, proposal: Proposal) -> bool:
    """Of two updates that have both cordoned and find room for only one, the older goes on."""
    ours, theirs = proposal.member.operation, other.operation
    if not (ours and theirs and proposal.is_admitted and proposal.member.is_cordoned):
        return False
    can_give_way = theirs.kind is Kind.UPDATE and theirs.committed_at is None and not slots.is_down(other)
    return can_give_way and slots.has_slot(other) and theirs.started_at > ours.started_at
