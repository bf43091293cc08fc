"""What runs on a node: the parts of pods and budgets that a drain reads."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import force_setattr

from lifecycle.model import names
from lifecycle.model.affinity import NodeSelector, names_of
from lifecycle.model.decoding import bound_times
from lifecycle.model.objects import HasConditions, Node, Object, Part, Taint
from lifecycle.model.selector import Selector
from lifecycle.model.text import LONGEST_SECONDS, storable

SYSTEM_CRITICAL_PRIORITY = 2_000_000_000
_CORDON = Taint(names.UNSCHEDULABLE_TAINT, "NoSchedule")


class Toleration(Part, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class Volume(Part, frozen=True):
    name: str
    empty_dir: Mapping[str, Any] | None = None
    persistent_volume_claim: Mapping[str, Any] | None = None
    ephemeral: Mapping[str, Any] | None = None
    # Disks that a pod may name directly, without a claim.
    aws_elastic_block_store: Any = None
    azure_disk: Any = None
    cinder: Any = None
    fc: Any = None
    gce_persistent_disk: Any = None
    iscsi: Any = None
    portworx_volume: Any = None
    rbd: Any = None
    vsphere_volume: Any = None

    @property
    def is_disk(self) -> bool:
        of_clouds = self.aws_elastic_block_store or self.azure_disk or self.cinder or self.gce_persistent_disk
        return bool(of_clouds or self.fc or self.iscsi or self.portworx_volume or self.rbd or self.vsphere_volume)


class Resources(Part, frozen=True):
    requests: Mapping[str, str] = {}


class Container(Part, frozen=True):
    resources: Resources = Resources()


class NodeAffinity(Part, frozen=True):
    required: NodeSelector | None = msgspec.field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Part, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()


class PodSpec(Part, frozen=True):
    node_name: str = ""
    priority: int = 0
    termination_grace_period_seconds: int = 30
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Volume, ...] = ()
    containers: tuple[Container, ...] = ()
    node_selector: Mapping[str, str] = {}
    affinity: Affinity = Affinity()

    def __post_init__(self) -> None:
        if self.termination_grace_period_seconds > LONGEST_SECONDS:
            force_setattr(self, "termination_grace_period_seconds", LONGEST_SECONDS)

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)

    def selects(self, node: Node) -> bool:
        required = self.affinity.node_affinity.required
        return self.node_selector.items() <= node.labels.items() and (required is None or required.matches(node))

    def is_pinned_to(self, node: Node) -> bool:
        required = self.affinity.node_affinity.required
        return self.node_selector.get(names.HOSTNAME) in names_of(node) or bool(required and required.pins_to(node))


class StateDetail(Part, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    finished_at: str | None = None  # in UTC, so that it sorts as text


class ContainerState(Part, frozen=True):
    waiting: StateDetail | None = None
    terminated: StateDetail | None = None


class ContainerStatus(Part, frozen=True):
    name: str
    ready: bool = False
    restart_count: int = 0
    container_id: str = msgspec.field(default="", name="containerID")
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(HasConditions, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    start_time: datetime | None = None
    # Decoded only for the few pods that we ask about.
    container_statuses: Raw = Raw(b"[]")
    init_container_statuses: Raw = Raw(b"[]")

    def __post_init__(self) -> None:
        bound_times(self, "start_time")

    @property
    def containers(self) -> list[ContainerStatus]:
        return _decode_containers(self.container_statuses)

    @property
    def init_containers(self) -> list[ContainerStatus]:
        return _decode_containers(self.init_container_statuses)


_decode_containers = msgspec.json.Decoder(list[ContainerStatus]).decode


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def is_ready(self) -> bool:
        return self.status.status_of(names.READY) == "True"

    @property
    def is_serving(self) -> bool:
        return self.is_ready and not self.is_deleting

    @property
    def is_unschedulable(self) -> bool:
        return self.status.status_of("PodScheduled") == "False"

    @property
    def is_detached(self) -> bool:
        return names.DETACHED in self.labels

    @property
    def is_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_system_critical(self) -> bool:
        return self.spec.priority >= SYSTEM_CRITICAL_PRIORITY

    @property
    def is_nodelife(self) -> bool:
        return self.labels.get(names.APP_NAME_LABEL) == "nodelife"

    @property
    def ignores_cordon(self) -> bool:
        """It tolerates the cordon, or its creator named the node, which bypasses the scheduler."""
        return self.spec.tolerates(_CORDON) or bool(self.metadata.managers_of("f:spec", "f:nodeName"))

    @property
    def claims(self) -> list[str]:
        """Its PersistentVolumeClaims, as namespace/name."""
        own = [f"{self.key}-{volume.name}" for volume in self.spec.volumes if volume.ephemeral is not None]
        return own + self.named_claims

    @property
    def named_claims(self) -> list[str]:
        """Those that its replacement would use too."""
        claims = filter(None, (volume.persistent_volume_claim for volume in self.spec.volumes))
        return [f"{self.metadata.namespace}/{claim['claimName']}" for claim in claims]

    @property
    def workload(self) -> str:
        """What people call the thing that runs this pod."""
        owner = self.metadata.controller
        if owner is None:
            return f"Pod {self.key}"
        return workload_name(owner.kind, self.metadata.namespace, owner.name, self.labels)


def workload_name(kind: str, namespace: str, name: str, pod_labels: Mapping[str, str]) -> str:
    """For the pods of this controller. A Deployment names each ReplicaSet after itself and the hash."""
    suffix = f"-{pod_labels.get(names.POD_TEMPLATE_HASH)}"
    if kind == "ReplicaSet" and name.endswith(suffix):
        kind, name = "Deployment", name.removesuffix(suffix)
    return storable(f"{kind} {namespace}/{name}")


class BudgetSpec(Part, frozen=True):
    selector: Selector | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetStatus(Part, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    disrupted_pods: Mapping[str, Raw] = {}


class PodDisruptionBudget(Object, frozen=True):
    """A PodDisruptionBudget."""

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    def covers(self, pod: Pod) -> bool:
        selector, its = self.spec.selector, pod.metadata
        return its.namespace == self.metadata.namespace and selector is not None and selector.matches(its.labels)

    @property
    def is_current(self) -> bool:
        return self.status.observed_generation >= self.metadata.generation

    @property
    def disruptions_allowed(self) -> int:
        return self.status.disruptions_allowed if self.is_current else 0

    @property
    def is_unmet(self) -> bool:
        return self.status.current_healthy < self.status.desired_healthy

    @property
    def never_allows(self) -> bool:
        """Every pod is healthy and none is on its way out, and still there is no room."""
        status = self.status
        settled = self.is_current and not status.disrupted_pods
        return settled and self.disruptions_allowed == 0 and status.current_healthy >= status.expected_pods > 0


class NodeWorkloads(Struct, frozen=True):
    """A node's pods, with all else that a drain must know about them."""

    pods: tuple[Pod, ...] = ()
    budgets: tuple[PodDisruptionBudget, ...] = ()
    live_daemon_sets: frozenset[str] = frozenset()  # by UID
    namespace_labels: Mapping[str, Mapping[str, str]] = {}  # only if a rule selects by them


class Leftovers(Struct, frozen=True):
    """What an operation made on a node, and has not ended."""

    detached: tuple[Pod, ...] = ()
    job: Object | None = None  # of the `job` provider
    job_pods: tuple[Pod, ...] = ()
