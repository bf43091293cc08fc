"""Waits until the provider's set-up is sound. From then on, its own answers tell."""

from lifecycle.model.operation import Blocker
from lifecycle.rules.operation.providers import provider_of
from lifecycle.rules.safety.check import Proposal, Veto


def provider_ready(proposal: Proposal) -> Veto | None:
    problem = proposal.census.snapshot.memory.provider_problem
    if problem and not proposal.is_admitted and provider_of(proposal.census.group, proposal.action):
        return Veto(Blocker("ProviderNotReady", problem, True), is_for_all=True)
    return None
