"""A surge waits until fewer machines than maxSurge are extra."""

from lifecycle.model.operation import Blocker
from lifecycle.model.text import count
from lifecycle.rules.rollout import slots
from lifecycle.rules.rollout.amounts import rounded_up
from lifecycle.rules.safety.check import Proposal, Veto


def max_surge(proposal: Proposal) -> Veto | None:
    census = proposal.census
    if not proposal.adds_a_machine or proposal.is_admitted or census.group is None:
        return None
    extra = census.surged | {member.uid for member in census.members if slots.is_adding_a_machine(member)}
    if len(extra) < rounded_up(census.group.spec.rollout.max_surge, census.size):
        return None
    return Veto(Blocker("MaxSurge", f"{count(len(extra), 'machine')} added already"), is_for_all=True)
