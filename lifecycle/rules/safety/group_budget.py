"""Waits until fewer of the group's nodes are out of service than maxUnavailable and its surge nodes allow."""

from collections.abc import Sequence

from lifecycle.model.operation import Kind, Wait, Want
from lifecycle.model.text import count, some
from lifecycle.model.view import Seat
from lifecycle.rules import slots
from lifecycle.rules.amounts import max_unavailable
from lifecycle.rules.safety.check import Proposal, Veto


def group_budget(proposal: Proposal) -> Veto | None:
    census = proposal.census
    if census.group is None or proposal.adds_a_machine:
        return None
    proven = census.surged - {seat.uid for seat in census.seats if slots.is_adding_a_machine(seat)}
    allowed = max_unavailable(census.group.spec.rollout.max_unavailable, census.size) + len(proven)
    can_surge = proposal.action is Want.UPDATE and not proposal.seat.is_control_plane
    return over_budget(proposal, "The group", allowed if can_surge else max(allowed, 1), census.seats)


def over_budget(proposal: Proposal, owner: str, allowed: int, seats: Sequence[Seat]) -> Veto | None:
    seat = proposal.seat
    busy = [one.name for one in seats if slots.has_slot(one)]
    if not proposal.is_admitted and len(busy) >= allowed:
        message = f"{owner} has {count(allowed, 'slot')}, in use by: {some(busy) or 'none'}"
        return Veto(Wait("NoSlot", message), is_for_all=True)
    out = tuple(one for one in slots.unavailable(seats) if one.uid != seat.uid and not _comes_after(one, proposal))
    if len(out) < allowed or _is_out_anyway(proposal):
        return None
    message = f"{owner} allows {allowed} unavailable, and these are: {some(one.name for one in out) or seat.name}"
    return Veto(Wait("BudgetSpent", message), waits_for=out)


def _is_out_anyway(proposal: Proposal) -> bool:
    """Holding it back would put no node into service."""
    seat = proposal.seat
    if not proposal.is_admitted:
        return slots.is_unavailable(seat) or slots.is_set_aside(seat)
    return slots.is_down(seat) or (seat.is_cordoned and proposal.action is not Want.UPDATE)


def _comes_after(other: Seat, proposal: Proposal) -> bool:
    """Of two updates that have both cordoned and find room for only one, the older goes on."""
    ours, theirs = proposal.seat.operation, other.operation
    if not (ours and theirs and proposal.is_admitted and proposal.seat.is_cordoned):
        return False
    can_give_way = theirs.kind is Kind.UPDATE and theirs.acted_at is None and not slots.is_down(other)
    return can_give_way and slots.has_slot(other) and theirs.started_at > ours.started_at
