"""A member's Node is being deleted."""

from lifecycle.model import names
from lifecycle.model.operation import Health, RequestedAction
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def deletion(candidate: Candidate) -> ActionRequest | None:
    if candidate.group is None or not candidate.node.is_deleting:
        return None
    return ActionRequest(
        RequestedAction.TERMINATE, names.UNHEALTHY if candidate.record.health is Health.FAILED else names.SCALE_DOWN
    )
