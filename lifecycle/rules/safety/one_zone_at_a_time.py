"""With oneZoneAtATime, an update waits until none is under way in another zone."""

from lifecycle.model.operation import Blocker
from lifecycle.model.text import join_truncated
from lifecycle.rules.rollout import slots
from lifecycle.rules.safety.check import Proposal, Veto


def one_zone_at_a_time(proposal: Proposal) -> Veto | None:
    census = proposal.census
    is_asked = census.group is not None and census.group.spec.rollout.one_zone_at_a_time
    if not is_asked or not proposal.asks_for_a_turn_to_update or proposal.adds_a_machine:
        return None
    zones = {one.zone for one in census.selected if slots.is_rolling(one) and slots.has_slot(one)}
    zones.discard(proposal.member.zone)
    return Veto(Blocker("OneZoneAtATime", f"Waiting for zone {join_truncated(zones)}")) if zones else None
