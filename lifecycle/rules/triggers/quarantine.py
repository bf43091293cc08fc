"""A member has Failed and is preserved, so its pods must leave."""

from lifecycle.model.neighbours import Doing
from lifecycle.model.operation import Health, RequestedAction
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def quarantine(candidate: Candidate) -> ActionRequest | None:
    record = candidate.record
    is_due = record.health is Health.FAILED and record.is_preserved and not record.quarantine_declined
    theirs = record.neighbour.summary if record.neighbour and record.neighbour.doing is not Doing.ROLLING else ""
    return ActionRequest(RequestedAction.QUARANTINE, skip=theirs) if is_due else None
