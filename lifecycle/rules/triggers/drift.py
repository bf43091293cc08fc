"""A member is out of date, and its group is rolling."""

from lifecycle.model import names
from lifecycle.model.operation import Health, RequestedAction
from lifecycle.model.text import parse_rfc3339
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate

_TAKE_UP = "`nodelife retry` or a new roll takes it up again"
DECLINED = f"uncordoned by hand during its update; {_TAKE_UP}"


def drift(candidate: Candidate) -> ActionRequest | None:
    node, record, group = candidate.node, candidate.record, candidate.group
    if group and record.drift_reasons and group.is_rolling(candidate.fleet) and group.rolls(node.name):
        return ActionRequest(RequestedAction.UPDATE, skip=reason_to_skip(candidate))
    return None


def reason_to_skip(candidate: Candidate) -> str:
    """Of an update."""
    node, record, roll = candidate.node, candidate.record, candidate.group.roll if candidate.group else None
    declined_at = parse_rfc3339(node.annotations.get(names.DECLINED_AT))
    if candidate.taken_by or candidate.is_going:
        return candidate.taken_by or "its machine is going"
    if record.is_preserved:
        return "preserved"
    if node.is_terminating:
        return "terminating"
    if declined_at and not (roll and roll.at > declined_at):
        return f"{why}; {_TAKE_UP}" if (why := node.annotations.get(names.SKIPPED)) else DECLINED
    if node.is_silent or record.health is Health.PENDING:
        return "its kubelet is silent" if node.is_silent else "still joining"
    return ""
