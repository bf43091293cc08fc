"""A member's Node is being deleted, and our finalizer holds it."""

from lifecycle.model import names
from lifecycle.model.marks import marks_to_show
from lifecycle.model.objects import Node
from lifecycle.model.operation import Health, Kind, NodeRecord, RequestedAction
from lifecycle.rules.triggers.trigger import ActionRequest, Candidate


def deletion(candidate: Candidate) -> ActionRequest | None:
    node = candidate.node
    is_held_back = node.is_deleting and names.FINALIZER in node.metadata.finalizers
    if candidate.group is None or not is_held_back or candidate.removed_by:
        return None
    return ActionRequest(RequestedAction.TERMINATE, deletion_reason(node, candidate.record), _doubt(candidate))


def _doubt(candidate: Candidate) -> str:
    """On a node that was cordoned already, only its Machine tells a neighbour's removal from a person's request."""
    node, known, mark = candidate.node, candidate.record.machine, marks_to_show(candidate.node).operation
    if not (known and known.state.problem and node.spec.unschedulable) or (mark and mark.kind is Kind.TERMINATE):
        return ""
    return (
        f"{known.neighbour} may have ended its machine already, and its record cannot be read ({known.state.problem}). "
        f"If it has, `nodelife release --force {node.name}` lets the Node go; if not, `nodelife terminate {node.name}`"
    )


def deletion_reason(node: Node, record: NodeRecord) -> str:
    """The Node of a lost machine is deleted within seconds, long before it has Failed, and must not shrink its pool."""
    return names.UNHEALTHY if record.health is Health.FAILED or not node.is_ready else names.SCALE_DOWN
