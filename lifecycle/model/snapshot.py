"""Everything that a decision may know."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from lifecycle.model.controllers import Controller, Workloads
from lifecycle.model.formats import Versioned
from lifecycle.model.gates import GateAnswers
from lifecycle.model.groups import Fleet, Group, groups_of
from lifecycle.model.objects import Node
from lifecycle.model.operation import Blocker, NodeRecord, Operation, Phase
from lifecycle.model.view import GroupNode, NodeCount, NodeView
from lifecycle.model.volumes import LocalVolume
from lifecycle.model.workloads import Leftovers, NodeWorkloads, Pod


class ReplacementCandidate(Struct, frozen=True):
    """A new member that is this operation's replacement, or that no other has claimed as its own."""

    node: Node
    pods: tuple[Pod, ...]


class LoadBalancers(Struct, frozen=True):
    exist: bool = False
    served_only_here: tuple[str, ...] = ()  # Services whose traffic stays on a node, and has no other node to go to


class RolloutRecord(Struct, frozen=True):
    """From a group's first update until only skipped nodes are left, or none."""

    id: str
    actor: str
    started_at: datetime


class Trial(Struct, frozen=True):
    operation_id: str
    subject: str


class GroupMemory(Versioned, frozen=True):
    revision: str = ""  # the one that its members were last woken for
    revised_at: datetime | None = None
    rollout: RolloutRecord | None = None
    canary: str = ""  # the id of the update that goes alone, or went
    has_passed_canary: bool = False
    has_recounted: bool = False  # the pods of the next in line, since the canary was emptied
    provider_problem: str = ""
    provider_checked_at: datetime | None = None
    reboot_check_problem: str = ""
    reboot_check_synced_at: datetime | None = None
    reported_at: datetime | None = None  # when its status last changed
    # These outlast a change of the group.
    trial: Trial | None = None  # the latest canary, until it has succeeded
    proven: str = ""  # what that has then been through, and a person may approve
    gates_used_at: datetime | None = None  # the time of the answers that the last node was admitted on
    closed_gates: Mapping[str, str] = {}  # by name: their state, as the audit trail has it


class GroupSnapshot(Struct, frozen=True):
    now: datetime
    group: Group | None  # None for the nodes in no group
    fleet: Fleet = Fleet()
    members: tuple[GroupNode, ...] = ()
    other_nodes: tuple[GroupNode, ...] = ()  # other nodes that are control plane, out of service or in an operation
    fleet_size: int = 0
    view_is_fresh: bool = True
    memory: GroupMemory = GroupMemory()
    node_counts: tuple[NodeCount, ...] = ()  # the members that are only counted
    groups: tuple[Group, ...] = ()  # all of them
    server_version: str = ""  # of the API server, if the group asks for a kubelet version
    gate_answers: GateAnswers | None = None  # the latest, if they are of the gates that the group has now

    @property
    def counted_size(self) -> int:
        return sum(counted.size for counted in self.node_counts)


class PastUpdate(Struct, frozen=True):
    phase: Phase
    started_at: datetime
    finished_at: datetime
    drift_reasons: tuple[str, ...]


class ControlPlane(Struct, frozen=True):
    """By node name."""

    present: Mapping[str, bool]  # whether each has the role etcd
    scaled_down: frozenset[str]  # of those that this node has known


class NodeSnapshot(Struct, frozen=True):
    now: datetime
    name: str
    uid: str
    node: Node | None  # None if it is gone
    groups: tuple[Group, ...] = ()
    fleet: Fleet = Fleet()
    record: NodeRecord = NodeRecord()
    auto_preserve: bool | None = None
    operation: Operation | None = None
    unknown_operation: str = ""  # the id in the Node's marks, if this database never had it
    seeing_since: datetime | None = None  # None while the watcher cannot see the nodes
    guests: Blocker | None = None  # virtual machines that must leave first

    # The rest is read only when a decision asks to look.
    node_workloads: NodeWorkloads | None = None
    workloads: Workloads = {}  # no older than the contents
    local_volumes: tuple[LocalVolume, ...] | None = None
    load_balancers: LoadBalancers | None = None
    daemon_sets: tuple[Controller, ...] | None = None  # those that ran here before the provider call, and still exist
    leftovers: Leftovers | None = None
    is_confirmed: bool = False  # the node and its pods come from consistent reads
    policies_are_fresh: bool = False  # the groups and the fleet come from the API server, not the watcher's copy
    safety: GroupSnapshot | None = None  # with fresh policies, and kept for the rest of the pass
    control_plane: ControlPlane | None = None
    previous_update: PastUpdate | None = None  # with fresh policies
    is_regrouped: bool = False  # with fresh policies: they put the node in other groups than the watcher's copy does
    provider_problem: str | None = None
    attached_claims: frozenset[str] | None = None
    peers: tuple[NodeView, ...] | None = None
    replacement_candidates: tuple[ReplacementCandidate, ...] | None = None

    # What this pass has already done.
    has_evicted: bool = False
    has_called: bool = False  # the provider
    has_removed_node: bool = False
    has_read_machine: bool = False
    has_shielded_machine: bool = False  # or has lifted the shield
    evict_again_at: datetime | None = None

    @property
    def matching_groups(self) -> list[Group]:
        return groups_of(self.node.labels, self.groups) if self.node else []

    @property
    def group(self) -> Group | None:
        """The one group that the node is in."""
        matching = self.matching_groups
        return matching[0] if len(matching) == 1 else None

    def group_of(self, operation: Operation) -> Group | None:
        """The one that began it or, failing that, the one that the node is in."""
        return self.group_named(operation.group) or self.group

    def group_named(self, name: str) -> Group | None:
        return next((group for group in self.groups if group.name == name), None)
