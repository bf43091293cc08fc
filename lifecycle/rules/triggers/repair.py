"""A member has Failed, and its group repairs such members."""

from lifecycle.model import names
from lifecycle.model.operation import Health, Kind, RequestedAction
from lifecycle.rules.health import remedies
from lifecycle.rules.operation.providers import provider_of
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def repair(candidate: Candidate) -> ActionRequest | None:
    node, record, group, operation = candidate.node, candidate.record, candidate.group, candidate.operation
    if group is None or not group.spec.health.repair or record.health is not Health.FAILED or record.is_preserved:
        return None
    if operation and operation.kind is Kind.REPAIR and operation.committed_at and operation.action:
        return ActionRequest(operation.action)  # it is having its time
    skip = candidate.taken_by or ("uncordoned by hand" if record.quarantine_declined else "")
    tried = remedies.tried_on(node).remedies
    action = next((remedies.ACTIONS[one] for one in group.spec.health.remediation if one not in tried), None)
    if action is None:
        skip = f"{' and '.join(tried)} did not cure it; mend it by hand, or `nodelife retry {node.name}` begins anew"
    elif action is not RequestedAction.REPAIR:
        return ActionRequest(action, skip=skip)
    elif provider_of(group, action) is None:  # it would be Terminating for good, also if it recovered
        skip = "its group has no provider that can replace a machine; set one, or change spec.health.remediation"
    return ActionRequest(RequestedAction.REPAIR, names.UNHEALTHY, skip)
