"""A surge waits until fewer machines than maxSurge are extra."""

from lifecycle.model.operation import Wait
from lifecycle.model.text import count
from lifecycle.rules import slots
from lifecycle.rules.amounts import rounded_up
from lifecycle.rules.safety.check import Proposal, Veto


def max_surge(proposal: Proposal) -> Veto | None:
    census = proposal.census
    if not proposal.adds_a_machine or proposal.is_admitted or census.group is None:
        return None
    extra = census.surged | {seat.uid for seat in census.seats if slots.is_adding_a_machine(seat)}
    if len(extra) < rounded_up(census.group.spec.rollout.max_surge, census.size):
        return None
    return Veto(Wait("MaxSurge", f"{count(len(extra), 'machine')} added already"), is_for_all=True)
