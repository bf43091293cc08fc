"""A person has asked for the node's termination."""

from lifecycle.model.operation import RequestedAction
from lifecycle.model.termination import read_termination
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def terminate_request(candidate: Candidate) -> ActionRequest | None:
    request = read_termination(candidate.node)
    return ActionRequest(RequestedAction.TERMINATE, request.reason, candidate.removed_by) if request else None
