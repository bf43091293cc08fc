"""A member has Failed and is preserved, so its pods must leave."""

from lifecycle.model.operation import Health, Want
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def quarantine(candidate: Candidate) -> ActionRequest | None:
    member = candidate.member
    is_due = member.health is Health.FAILED and member.is_preserved and not member.quarantine_declined
    return ActionRequest(Want.QUARANTINE) if is_due else None
