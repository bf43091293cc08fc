"""Updates wait until one has succeeded alone, and surges until one surge node has proved itself."""

from lifecycle.model.operation import Blocker
from lifecycle.model.text import join_truncated
from lifecycle.rules.rollout import slots
from lifecycle.rules.safety.check import Proposal, Veto


def canary(proposal: Proposal) -> Veto | None:
    census = proposal.census
    if not proposal.asks_for_a_turn_to_update or census.snapshot.memory.has_passed_canary or not census.rolling:
        return None
    if proposal.adds_a_machine and any(map(slots.awaits_slot, census.members)):
        return None
    return Veto(
        Blocker("Trial", f"One node goes alone first: {join_truncated(one.name for one in census.rolling)}"),
        is_for_all=True,
    )
