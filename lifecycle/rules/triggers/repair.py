"""A member has Failed, and its group repairs such members."""

from lifecycle.model import names
from lifecycle.model.operation import Health, Kind, RequestedAction
from lifecycle.model.policy import Remedy, Updates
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
    left = [one for one in group.spec.health.remediation if one not in tried]
    # A "reboot" that replaces the machine would leave the pool one too large.
    is_extra = record.surge_node and group.provider and group.provider.capabilities.updates is not Updates.REBOOT
    action = next((remedies.ACTIONS[one] for one in left if not (is_extra and one is Remedy.REBOOT)), None)
    if action is None and left:
        skip = f"a machine has been added in its place, so `nodelife terminate {node.name}`"
    elif action is None:
        skip = f"{' and '.join(tried)} did not cure it; mend it by hand, or `nodelife retry {node.name}` begins anew"
    elif action is not RequestedAction.REPAIR:
        return ActionRequest(action, skip=skip)
    elif provider_of(group, action) is None:  # it would be Terminating for good, also if it recovered
        skip = "its group has no provider that can replace a machine; set one, or change spec.health.remediation"
    return ActionRequest(RequestedAction.REPAIR, names.UNHEALTHY, skip)
