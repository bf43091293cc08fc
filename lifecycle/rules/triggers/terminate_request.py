"""A person has asked for the node's termination."""

from lifecycle.model.operation import Want
from lifecycle.model.termination import read_termination
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def terminate_request(candidate: Candidate) -> ActionRequest | None:
    request = read_termination(candidate.node)
    return ActionRequest(Want.TERMINATE, request.reason) if request else None
