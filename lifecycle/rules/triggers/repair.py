"""A member has Failed, and its group replaces such members."""

from lifecycle.model import names
from lifecycle.model.operation import Health, Want
from lifecycle.rules.providers import provider_of
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def repair(candidate: Candidate) -> ActionRequest | None:
    member, group = candidate.member, candidate.group
    if group is None or not group.spec.health.repair or member.health is not Health.FAILED or member.is_preserved:
        return None
    skip = candidate.claim or ("uncordoned by hand" if member.quarantine_declined else "")
    if provider_of(group, Want.REPAIR) is None:  # it would be Terminating for good, also if it recovered
        skip = "its group has no provider that can replace a machine; set one, or turn spec.health.repair off"
    return ActionRequest(Want.REPAIR, names.UNHEALTHY, skip)
