"""A member's Node is being deleted, and our finalizer holds it."""

from lifecycle.model import names
from lifecycle.model.objects import Node
from lifecycle.model.operation import Health, NodeRecord, RequestedAction
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def deletion(candidate: Candidate) -> ActionRequest | None:
    node = candidate.node
    is_held_back = node.is_deleting and names.FINALIZER in node.metadata.finalizers
    if candidate.group is None or not is_held_back or candidate.removed_by:
        return None
    return ActionRequest(RequestedAction.TERMINATE, deletion_reason(node, candidate.record))


def deletion_reason(node: Node, record: NodeRecord) -> str:
    """The Node of a lost machine is deleted within seconds, long before it has Failed, and must not shrink its pool."""
    return names.UNHEALTHY if record.health is Health.FAILED or not node.is_ready else names.SCALE_DOWN
