"""A member has Failed, and its group replaces such members."""

from lifecycle.model import names
from lifecycle.model.operation import Health, RequestedAction
from lifecycle.rules.operation.providers import provider_of
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def repair(candidate: Candidate) -> ActionRequest | None:
    record, group = candidate.record, candidate.group
    if group is None or not group.spec.health.repair or record.health is not Health.FAILED or record.is_preserved:
        return None
    skip = candidate.taken_by or ("uncordoned by hand" if record.quarantine_declined else "")
    if provider_of(group, RequestedAction.REPAIR) is None:  # it would be Terminating for good, also if it recovered
        skip = "its group has no provider that can replace a machine; set one, or turn spec.health.repair off"
    return ActionRequest(RequestedAction.REPAIR, names.UNHEALTHY, skip)
