"""A member has matched one of its group's `triggers` for long enough."""

from lifecycle.model import names
from lifecycle.model.operation import Kind, RequestedAction
from lifecycle.model.triggers import TriggerAction
from lifecycle.rules.triggers.drift import reason_to_skip
from lifecycle.rules.triggers.matching import Match
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def configured(candidate: Candidate) -> ActionRequest | None:
    """Of several, the most drastic that can go ahead."""
    in_order = sorted(candidate.firing, key=lambda one: -list(TriggerAction).index(one.trigger.action))
    return min((_request(candidate, one) for one in in_order), key=lambda one: bool(one.skip), default=None)


def _request(candidate: Candidate, match: Match) -> ActionRequest:
    if match.trigger.action is TriggerAction.UPDATE:
        return ActionRequest(RequestedAction.UPDATE, skip=reason_to_skip(candidate), actor=match.actor)
    if match.trigger.action is TriggerAction.REPLACE:
        skip = candidate.taken_by or "preserved" * candidate.record.is_preserved
        return ActionRequest(RequestedAction.REPAIR, names.UNHEALTHY, skip, match.actor)
    # A person who holds the node later shares the cordon.
    has_begun = candidate.operation is not None and candidate.operation.kind is Kind.TRIGGER
    skip = candidate.removed_by if has_begun and candidate.node.spec.unschedulable else candidate.taken_by
    action = RequestedAction.DRAIN if match.trigger.action is TriggerAction.DRAIN else RequestedAction.CORDON
    return ActionRequest(action, skip=skip, actor=match.actor)
