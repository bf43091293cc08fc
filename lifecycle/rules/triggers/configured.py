"""A member has matched one of its group's `triggers` for long enough."""

from lifecycle.model import names
from lifecycle.model.operation import Kind, Phase, RequestedAction
from lifecycle.rules.triggers.drift import reason_to_skip
from lifecycle.rules.triggers.matching import Match, most_drastic
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def configured(candidate: Candidate) -> ActionRequest | None:
    """A cordon or a drain comes first, as an update or a replacement may wait for days. It goes on meanwhile."""
    mild, drastic = (
        _request(candidate, most_drastic(one for one in candidate.firing if one.calls_a_provider is calls))
        for calls in (False, True)
    )
    if mild is None or drastic is None or mild.skip or drastic.skip:
        return mild if mild and not mild.skip else drastic or mild
    operation = candidate.operation
    is_isolated = operation and operation.action is mild.action and operation.phase is not Phase.STARTING
    return drastic if is_isolated or (operation and operation.action is drastic.action) else mild


def _request(candidate: Candidate, match: Match | None) -> ActionRequest | None:
    if match is None:
        return None
    if match.action is RequestedAction.UPDATE:
        return ActionRequest(match.action, skip=reason_to_skip(candidate), actor=match.actor)
    if match.action is RequestedAction.REPAIR:
        skip = candidate.taken_by or "preserved" * candidate.record.is_preserved
        return ActionRequest(match.action, names.UNHEALTHY, skip, match.actor)
    # A person who holds the node later shares the cordon.
    has_begun = candidate.operation is not None and candidate.operation.kind is Kind.TRIGGER
    skip = candidate.removed_by if has_begun and candidate.node.spec.unschedulable else candidate.taken_by
    return ActionRequest(match.action, skip=skip, actor=match.actor)
