"""What runs on a node: the parts of pods, budgets and volumes that a drain reads."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct

from lifecycle.model import names
from lifecycle.model.objects import HasConditions, Metadata, Object, Part, Taint
from lifecycle.model.selector import Selector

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


class Resources(Part, frozen=True):
    requests: Mapping[str, str] = {}


class Container(Part, frozen=True):
    resources: Resources = Resources()


class PodSpec(Part, frozen=True):
    node_name: str = ""
    priority: int = 0
    termination_grace_period_seconds: int = 30
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Volume, ...] = ()
    containers: tuple[Container, ...] = ()
    node_selector: Mapping[str, str] = {}


class PodStatus(HasConditions, frozen=True):
    phase: str = "Pending"


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def is_ready(self) -> bool:
        return self.status.status_of(names.READY) == "True"

    @property
    def is_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_system_critical(self) -> bool:
        return self.spec.priority >= SYSTEM_CRITICAL_PRIORITY

    @property
    def is_nodelife(self) -> bool:
        return self.labels.get(names.APP_NAME_LABEL) == "nodelife"

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.spec.tolerations)

    @property
    def ignores_cordon(self) -> bool:
        """It tolerates the cordon, or its creator named the node, which bypasses the scheduler."""
        return self.tolerates(_CORDON) or bool(self.metadata.managers_of("f:spec", "f:nodeName"))

    @property
    def claims(self) -> list[str]:
        """Its PersistentVolumeClaims, as namespace/name."""
        own = [f"{self.name}-{volume.name}" for volume in self.spec.volumes if volume.ephemeral is not None]
        named = [claim["claimName"] for volume in self.spec.volumes if (claim := volume.persistent_volume_claim)]
        return [f"{self.metadata.namespace}/{name}" for name in own + named]

    @property
    def workload(self) -> str:
        """What people call the thing that runs this pod."""
        owner = self.metadata.controller
        if owner is None:
            return f"Pod {self.key}"
        suffix = f"-{self.labels.get('pod-template-hash')}"
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
            return f"Deployment {self.metadata.namespace}/{owner.name.removesuffix(suffix)}"
        return f"{owner.kind} {self.metadata.namespace}/{owner.name}"


class BudgetSpec(Part, frozen=True):
    selector: Selector | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetStatus(Part, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    disrupted_pods: Mapping[str, Raw] = {}


class Budget(Object, frozen=True):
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
    def room(self) -> int:
        return self.status.disruptions_allowed if self.is_current else 0

    @property
    def never_allows(self) -> bool:
        """Every pod is healthy and none is on its way out, and still there is no room."""
        status = self.status
        settled = self.is_current and not status.disrupted_pods
        return settled and self.room == 0 and status.current_healthy >= status.expected_pods > 0


class RollingUpdate(Part, frozen=True):
    max_unavailable: int | str = "25%"
    max_surge: int | str = "25%"


class Strategy(Part, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class Template(Part, frozen=True):
    metadata: Metadata = Metadata()


class DeploymentSpec(Part, frozen=True):
    replicas: int = 1
    paused: bool = False
    strategy: Strategy = Strategy()
    template: Template = Template()


class Deployment(Object, frozen=True):
    spec: DeploymentSpec = DeploymentSpec()


class ClaimSpec(Part, frozen=True):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class Claim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class AttachmentSource(Part, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(Part, frozen=True):
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class Attachment(Object, frozen=True):
    """A VolumeAttachment."""

    spec: AttachmentSpec = AttachmentSpec()


class Contents(Struct, frozen=True):
    """A node's pods, with all else that a drain must know about them."""

    pods: tuple[Pod, ...] = ()
    budgets: tuple[Budget, ...] = ()
    live_daemon_sets: frozenset[str] = frozenset()  # by UID
    namespace_labels: Mapping[str, Mapping[str, str]] = {}  # only if a rule selects by them
    deployments: Mapping[str, Deployment] = {}  # by the UID of their ReplicaSet; only for `surge`
    claims: Mapping[str, Claim] = {}  # by namespace/name; only for `surge`
