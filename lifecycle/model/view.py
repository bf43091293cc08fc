"""The watcher's record of each node, from which slots and turns are handed out."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from lifecycle.model import names
from lifecycle.model.objects import Node, has_control_plane_role
from lifecycle.model.operation import NodeRecord, Operation

AuditedFields = Mapping[str, str]

NEXT_IN_LINE = 24  # to choose from, so that drains that run together can avoid each other's budgets


class Place(Struct, frozen=True):
    """A node's place in a batch of drains."""

    position: int
    is_running: bool = False
    is_over: bool = False


class NodeView(Struct, frozen=True):
    uid: str
    name: str
    created_at: datetime
    labels: Mapping[str, str]
    is_ready: bool
    is_cordoned: bool
    facts: AuditedFields = {}
    batches: Mapping[str, Place] = {}


class GroupNode(Struct, frozen=True):
    """A node as its group's pass sees it. One that is gone is still listed while its operation lasts."""

    uid: str
    name: str
    labels: Mapping[str, str] = {}
    created_at: datetime | None = None  # None if it is gone
    is_ready: bool = False
    is_cordoned: bool = False
    record: NodeRecord = NodeRecord()
    auto_preserve: bool | None = None  # as its group has decided, if it has
    operation: Operation | None = None
    is_deleting: bool = False
    kubelet_version: str = ""
    control_plane_peers: str = ""  # as in its annotation

    @property
    def is_gone(self) -> bool:
        return self.created_at is None

    @property
    def zone(self) -> str:
        return self.labels.get(names.ZONE, self.operation.zone if self.operation else "")

    @property
    def is_control_plane(self) -> bool:
        return has_control_plane_role(self.labels) or (self.operation is not None and self.operation.is_control_plane)


def group_node_of(
    node: Node, record: NodeRecord, operation: Operation | None = None, auto_preserve: bool | None = None
) -> GroupNode:
    return GroupNode(
        node.uid,
        node.name,
        node.labels,
        node.created_at,
        node.is_ready,
        node.spec.unschedulable,
        record,
        auto_preserve,
        operation,
        node.is_deleting,
        node.status.node_info.kubelet_version,
        node.annotations.get(names.CONTROL_PLANE_PEERS, ""),
    )


class NodeCount(Struct, frozen=True):
    """Members that are alike, in service, and not next in line. A pass counts them, and reads none."""

    size: int
    drift_reasons: tuple[str, ...] = ()
    is_queued: bool = False  # for an update
