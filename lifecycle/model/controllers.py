"""Workloads: the controllers that keep a number of pods running, with those pods."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct

from lifecycle.model import names
from lifecycle.model.decoding import decode_annotation
from lifecycle.model.objects import HasConditions, Metadata, Object, Part
from lifecycle.model.operation import Phase
from lifecycle.model.selector import Selector
from lifecycle.model.workloads import Pod, PodSpec

DEPLOYMENT, STATEFUL_SET, REPLICA_SET = "Deployment", "StatefulSet", "ReplicaSet"
BUDGET = "PodDisruptionBudget"  # stands in for a controller that we do not know, to explain why it has no room


class RollingUpdate(Part, frozen=True):
    max_surge: int | str = "25%"


class Strategy(Part, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class Template(Part, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()


class ControllerSpec(Part, frozen=True):
    replicas: int = 1
    selector: Selector = Selector()
    template: Template = Template()
    min_ready_seconds: int = 0
    paused: bool = False
    strategy: Strategy = Strategy()


class ControllerStatus(HasConditions, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0


class Controller(Object, frozen=True):
    """A Deployment, StatefulSet, ReplicaSet or DaemonSet. The parts that we read have the same shape in each."""

    spec: ControllerSpec = ControllerSpec()
    status: ControllerStatus = ControllerStatus()


class Detached(Part, frozen=True):
    """What a detached pod carries, so that anyone can give it back or tell that its replacement is Ready."""

    replica_set: str = ""
    replica_set_uid: str = ""
    serving: int = 0  # how many of its workload's pods did when it was detached
    unready: tuple[str, ...] = ()  # the UIDs of those that did not, none of which is its replacement


def read_detached(pod: Pod) -> Detached | None:
    try:
        return decode_annotation(pod.annotations[names.DETACHED], Detached)
    except KeyError, msgspec.DecodeError:
        return None


class Disruptor(Struct, frozen=True):
    """Another operation that has taken pods from a workload, and has yet to see them back."""

    node: str
    phase: Phase
    started_at: datetime
    waits_for_others: bool = False


class Workload(Struct, frozen=True):
    name: str  # as in "Deployment shop/web"
    kind: str  # ReplicaSet also stands for any other owner of ReplicaSets
    controller: Controller
    replicas: int
    pods: tuple[Pod, ...]  # on any node, without those that have finished
    serving: frozenset[str]  # by UID
    detached: tuple[Pod, ...]  # without those that are leaving
    available_at: Mapping[str, datetime]  # by UID, if the workload has minReadySeconds

    # What else decides whether a pod can be replaced first. It is read only if one might be.
    selectors: Mapping[str, tuple[Selector, ...]] = {}  # by their Service or NetworkPolicy, if they use the hash
    shareable_claims: frozenset[str] = frozenset()

    # What else explains a pod that is not Ready. It is read only if there is one.
    disruptors: tuple[Disruptor, ...] = ()
    awaited_by_autoscaler: frozenset[str] = frozenset()  # by UID: a node is being added for these

    @property
    def attached(self) -> list[Pod]:
        """The pods that count toward its replicas."""
        return [pod for pod in self.pods if not pod.is_detached and not pod.is_deleting]

    @property
    def attached_serving(self) -> int:
        return len(self.serving) - sum(pod.uid in self.serving for pod in self.detached)

    @property
    def is_short(self) -> bool:
        return self.attached_serving < self.replicas

    @property
    def unready(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.uid not in self.serving and not pod.is_deleting]


def workload_of(name: str, kind: str, controller: Controller, replicas: int, pods: Iterable[Pod]) -> Workload:
    live = tuple(pod for pod in pods if not pod.is_finished)
    serving = [pod for pod in live if pod.is_serving]
    warm_up = timedelta(seconds=controller.spec.min_ready_seconds)
    available_at = {
        pod.uid: ready.last_transition_time + warm_up
        for pod in (serving if warm_up else ())
        if (ready := pod.status.condition(names.READY)) and ready.last_transition_time
    }
    detached = tuple(pod for pod in live if pod.is_detached and not pod.is_deleting)
    return Workload(
        name, kind, controller, replicas, live, frozenset(pod.uid for pod in serving), detached, available_at
    )


Workloads = Mapping[str, Workload | None]  # by `Pod.workload`. None: there is nothing to keep up
