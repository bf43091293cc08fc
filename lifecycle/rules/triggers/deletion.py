"""A member's Node is being deleted."""

from lifecycle.model import names
from lifecycle.model.operation import Health, Want
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def deletion(candidate: Candidate) -> ActionRequest | None:
    if candidate.group is None or not candidate.node.is_deleting:
        return None
    return ActionRequest(
        Want.TERMINATE, names.UNHEALTHY if candidate.member.health is Health.FAILED else names.SCALE_DOWN
    )
