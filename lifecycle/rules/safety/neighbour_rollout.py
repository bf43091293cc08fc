"""Updates wait while another controller is rolling members, as two rollouts do not know each other's pace."""

from lifecycle.model.neighbours import Doing
from lifecycle.model.operation import Blocker
from lifecycle.model.text import join_truncated
from lifecycle.rules.safety.check import Proposal, Veto


def neighbour_rollout(proposal: Proposal) -> Veto | None:
    if not proposal.asks_for_a_turn_to_update:
        return None
    activities = ((member.name, member.record.neighbour) for member in proposal.census.members)
    if not (rolling := {name: one.neighbour for name, one in activities if one and one.doing is Doing.ROLLING}):
        return None
    message = f"Waiting for the rollout of {join_truncated(set(rolling.values()))} to replace {join_truncated(rolling)}"
    return Veto(Blocker("NeighbourRollout", message, is_deliberate=True), is_for_all=True)
