"""Waits until neither the group nor the Fleet is paused or aborted."""

from lifecycle.model.operation import Blocker
from lifecycle.rules.safety.check import Proposal, Veto


def paused(proposal: Proposal) -> Veto | None:
    group, fleet = proposal.census.group, proposal.census.fleet
    if fleet.is_paused:
        return _veto("fleet", fleet.spec.paused, "nodelife resume")
    return _veto("group", group.spec.paused, f"nodelife resume {group.name}") if group and group.is_paused else None


def _veto(subject: str, is_in_spec: bool, command: str) -> Veto:
    remedy = "set spec.paused to false to go on" if is_in_spec else f"`{command}` goes on"
    return Veto(Blocker("Paused", f"The {subject} is paused; {remedy}", is_deliberate=True), is_for_all=True)
