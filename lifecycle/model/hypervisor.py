"""The Hypervisor of `kvm.cloud.sap/v1`, and what a decision about one may know and ask for."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct

from lifecycle.model import names, work
from lifecycle.model.audit import Transition
from lifecycle.model.groups import Group
from lifecycle.model.objects import HasConditions, Node, NodeStatus, Object, Part
from lifecycle.model.policy import Hypervisors
from lifecycle.model.text import digest
from lifecycle.model.workloads import Pod

API_VERSION = "kvm.cloud.sap/v1"
KIND = "Hypervisor"
SIGNAL_NAMESPACE = "kube-system"

# On the Node.
LIFECYCLE_LABEL = "cobaltcore.cloud.sap/node-hypervisor-lifecycle"
AGGREGATES = "nova.openstack.cloud.sap/aggregates"
CUSTOM_TRAITS = "nova.openstack.cloud.sap/custom-traits"
OFFBOARDING_TAINT = "kvm.cloud.sap/offboarding"
COPIED_LABELS = (
    names.HOSTNAME,
    "topology.kubernetes.io/region",
    names.ZONE,
    *(f"kubernetes.metal.cloud.sap/{key}" for key in ("bb", "cluster", "name", "type")),
    "worker.garden.sapcloud.io/group",
    "worker.gardener.cloud/pool",
)

# What we keep on the Hypervisor.
OUR_MAINTENANCE = f"{names.GROUP}/maintenance"  # the value that we set
MAINTENANCE_OPERATION = f"{names.GROUP}/maintenance-operation"  # for the audit; it has ended when the value is cleared
SEEN_LIFECYCLE = f"{names.GROUP}/lifecycle-label"  # the Node's label, as we last acted on it
OTHER_WRITER = f"{names.GROUP}/other-writer"  # a label: the field manager that we stand back for

# On the Deployment and the budget.
SIGNAL_LABEL = "cobaltcore-maintenance-controller"
CRITICAL_LABEL = "node.gardener.cloud/critical-component"

# Conditions that OpenStack-facing controllers write.
ONBOARDING = "Onboarding"
EVICTING = "Evicting"
OFFBOARDED = "Offboarded"
HA_ENABLED = "HaEnabled"
INPUTS = (ONBOARDING, EVICTING, OFFBOARDED, HA_ENABLED)

# Conditions that we write.
AGENT_PODS_EVICTED = "AgentPodsEvicted"
OUTPUTS = (names.TERMINATING, AGENT_PODS_EVICTED)

# The streams that are read besides that of the Hypervisors, which is named for their kind.
HOSTS, SIGNAL_BUDGETS, SIGNAL_DEPLOYMENTS = "hosts", "signal-budgets", "signal-deployments"

FLEET_CONDITION = "HypervisorsReady"

AUTO = "auto"
HA = "ha"
TERMINATION = "termination"


class Instance(Part, frozen=True):
    name: str = ""


class HypervisorStatus(HasConditions, frozen=True):
    internal_ip: str = ""
    num_instances: int = 0
    instances: tuple[Instance, ...] = ()


class Hypervisor(Object, frozen=True):
    spec: Mapping[str, Any] = {}
    status: HypervisorStatus = HypervisorStatus()

    @property
    def has_lifecycle(self) -> bool:
        return bool(self.spec.get("lifecycleEnabled", True))

    @property
    def maintenance(self) -> str:
        return str(self.spec.get("maintenance") or "")

    @property
    def guests(self) -> int:
        return max(self.status.num_instances, len(self.status.instances))

    @property
    def has_failed_to_evict(self) -> bool:
        evicting = self.status.condition(EVICTING)
        return evicting is not None and evicting.status == "False" and evicting.reason == "Failed"

    @property
    def is_evicted(self) -> bool:
        """A failed eviction can be reported as Succeeded, so the instances have the last word."""
        return self.status.status_of(EVICTING) == "False" and not self.has_failed_to_evict and not self.guests

    @property
    def is_frozen(self) -> bool:
        """The CRD refuses changes to the spec from here on."""
        return self.maintenance == TERMINATION

    @property
    def is_offboarding(self) -> bool:
        return self.maintenance == TERMINATION and self.is_evicted

    @property
    def maintenance_is_ours(self) -> bool:
        """Our mark is not enough: someone may have cleared the value and set it again, which makes it theirs."""
        is_marked = bool(self.maintenance) and self.annotations.get(OUR_MAINTENANCE) == self.maintenance
        return is_marked and set(self.metadata.managers_of("f:spec", "f:maintenance")) <= {names.FIELD_MANAGER}

    @property
    def has_other_writer(self) -> bool:
        return OTHER_WRITER in self.labels

    def belongs_to(self, node: Object) -> bool:
        """Not if it is left over from an earlier node of the same name."""
        return all(owner.uid == node.uid for owner in self.metadata.owner_references if owner.kind == "Node")


class Address(Part, frozen=True):
    type: str = ""
    address: str = ""


class HostStatus(NodeStatus, frozen=True):
    addresses: tuple[Address, ...] = ()


class Host(Node, frozen=True):
    """A Node, with the addresses that nothing else needs."""

    status: HostStatus = HostStatus()

    @property
    def internal_ip(self) -> str:
        return next((one.address for one in self.status.addresses if one.type == "InternalIP"), "")


class HypervisorSnapshot(Struct, frozen=True):
    now: datetime
    name: str
    settings: Hypervisors
    watched: frozenset[str] = frozenset()  # the streams that the watcher has listed, and follows
    node: Host | None = None
    hypervisor: Hypervisor | None = None
    # As plain JSON, since an edit to any field is to be put back.
    budget: Mapping[str, Any] | None = None
    deployment: Mapping[str, Any] | None = None
    pods: tuple[Pod, ...] | None = None  # read only while it is offboarding
    groups: tuple[Group, ...] = ()


class Subject(StrEnum):
    HYPERVISOR = "hypervisor"
    STATUS = "status"
    NODE = "node"
    BUDGET = "budget"
    DEPLOYMENT = "deployment"


class Verb(StrEnum):
    CREATE = "create"
    PATCH = "patch"
    DELETE = "delete"


class Write(Struct, frozen=True):
    """A patch is a merge patch, and is refused if its subject has changed since the snapshot."""

    verb: Verb
    subject: Subject
    body: Mapping[str, Any] = {}
    rows: tuple[Transition, ...] = ()
    facts: Mapping[str, str | None] | None = None  # for the Node: what the write changes


def key_of(name: str) -> work.Key:
    return work.Key(KIND, name)


def signal_topic(name: str) -> str:
    """Fires when the Deployment or the budget with this name changes."""
    return f"signals:{name}"


def signal_name(node_name: str, longest: int = 240) -> str:
    """Leaves room for the suffix of a ReplicaSet. A label's value must ask for 63."""
    name = f"maint-{node_name}"
    return name if len(name) <= longest else f"{name[: longest - 11].rstrip('.-')}-{digest(node_name)}"
