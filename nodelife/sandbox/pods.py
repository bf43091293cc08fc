"""What a simulated kubelet reads from a pod, what it does next, and the status it writes."""

import math
from datetime import UTC, datetime
from enum import Enum, auto

import msgspec

from lifecycle.kube.api import Json
from nodelife.sandbox.hosts import Host

START_SECONDS = "sandbox.nodelife.dev/start-seconds"
STOP_SECONDS = "sandbox.nodelife.dev/stop-seconds"
READY = "sandbox.nodelife.dev/ready"  # "false" keeps a running pod unready
FINISH = "sandbox.nodelife.dev/finish"  # Succeeded or Failed; Never keeps a Job's pod running
AFTER_REBOOT = "sandbox.nodelife.dev/after-reboot"  # Crash: it never runs again on a node that has rebooted

REPORT_SECONDS = 1  # a kubelet posts its new boot ID about this long before the status of any pod
FINISHED = ("Succeeded", "Failed")


class Part(msgspec.Struct, rename="camel", gc=False):
    """Only the fields in use are decoded, which keeps 50,000 pods cheap."""


class Owner(Part):
    kind: str
    name: str
    controller: bool = False


class Metadata(Part):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    owner_references: tuple[Owner, ...] = ()
    finalizers: tuple[str, ...] = ()
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int = 0


class Exec(Part):
    command: tuple[str, ...] = ()


class Probe(Part):
    exec: Exec = msgspec.field(default_factory=Exec)


class Container(Part):
    name: str
    image: str = ""
    startup_probe: Probe = msgspec.field(default_factory=Probe)
    readiness_probe: Probe = msgspec.field(default_factory=Probe)


class Spec(Part):
    node_name: str = ""
    restart_policy: str = "Always"
    containers: tuple[Container, ...] = ()


class Condition(Part):
    type: str
    status: str


class ContainerStatus(Part):
    container_id: str = msgspec.field(default="", name="containerID")
    restart_count: int = 0


class Status(Part):
    phase: str = "Pending"
    start_time: str | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Part):
    metadata: Metadata
    spec: Spec = msgspec.field(default_factory=Spec)
    status: Status = msgspec.field(default_factory=Status)

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.metadata.namespace}/pods/{self.metadata.name}"

    @property
    def ready(self) -> bool:
        return Condition("Ready", "True") in self.status.conditions

    @property
    def is_serving(self) -> bool:
        return self.ready and not self.metadata.deletion_timestamp

    @property
    def is_detached(self) -> bool:
        """A controller made it, and none of the labels is left by which one would keep it."""
        is_kept = not {"pod-template-hash", "controller-revision-hash", "job-name"}.isdisjoint(self.metadata.labels)
        return bool(self.metadata.generate_name) and not is_kept and not self.metadata.deletion_timestamp

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)

    @property
    def boot(self) -> str | None:
        """The one in which its containers were started, which their IDs tell."""
        first = next(iter(self.status.container_statuses), None)
        return first.container_id.partition("@")[2] if first and first.container_id else None

    def crashes_on(self, host: Host) -> bool:
        return bool(host.boot) and self.metadata.annotations.get(AFTER_REBOOT) == "Crash"

    @property
    def can_be_ready(self) -> bool:
        probes = [probe for each in self.spec.containers for probe in (each.startup_probe, each.readiness_probe)]
        failing = any(probe.exec.command[:1] in (("/bin/false",), ("false",)) for probe in probes)
        return not failing and self.metadata.annotations.get(READY) != "false"

    @property
    def final_phase(self) -> str | None:
        """The phase in which the pod ends by itself, if it does."""
        default = "Succeeded" if self.controller and self.controller.kind == "Job" else None
        phase = self.metadata.annotations.get(FINISH, default)
        return phase if phase in FINISHED else None


class Step(Enum):
    RUN_READY = auto()
    RUN_UNREADY = auto()
    LOSE_CONTACT = auto()
    FAIL_TO_PULL = auto()
    RESTART = auto()
    FINISH = auto()
    KILL = auto()
    REMOVE = auto()


def next_step(pod: Pod, host: Host) -> tuple[Step, float] | None:
    """What should happen to a bound pod next, and after how many seconds."""
    if not host.is_up:
        # The node lifecycle controller does this only for silence that it noticed itself.
        return (Step.LOSE_CONTACT, 0) if pod.ready and host.is_missed else None
    finished = pod.status.phase in FINISHED
    if pod.metadata.deletion_timestamp:
        grace = pod.metadata.deletion_grace_period_seconds
        delay = 0 if finished else min(_seconds(pod, STOP_SECONDS), grace)
        if pod.metadata.finalizers and not finished:  # it will linger, and must not look alive meanwhile
            return Step.KILL, delay
        return (Step.REMOVE, delay) if grace else None
    if finished:
        return None
    if pod.boot not in (None, host.boot):
        return Step.RESTART, REPORT_SECONDS
    if pod.status.phase == "Pending" and not host.can_pull:
        return None if pod.status.container_statuses else (Step.FAIL_TO_PULL, 0)
    start = _seconds(pod, START_SECONDS)
    if pod.final_phase:
        return Step.FINISH, start
    if pod.can_be_ready and not pod.crashes_on(host):
        return None if pod.ready else (Step.RUN_READY, start)
    if pod.ready:
        return Step.RUN_UNREADY, 0
    return None if pod.status.phase == "Running" else (Step.RUN_UNREADY, start)


def status_after(pod: Pod, step: Step, host: Host) -> Json:
    match step:
        case Step.LOSE_CONTACT:
            return {"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": timestamp()}]}
        case Step.FINISH | Step.KILL:
            return status(pod, (step is Step.FINISH and pod.final_phase) or "Failed", host)
        case Step.FAIL_TO_PULL:
            waiting = {"reason": "ImagePullBackOff", "message": 'Back-off pulling image "sandbox"'}
            return status(pod, "Pending", host, state={"waiting": waiting})
        case Step.RESTART if pod.spec.restart_policy == "Never":  # the runtime has lost track of it
            return status(pod, "Failed", host, state={"terminated": {"exitCode": 255, "reason": "Unknown"}})
    state = {"waiting": {"reason": "CrashLoopBackOff"}} if pod.crashes_on(host) else None
    return status(pod, "Running", host, ready=step is Step.RUN_READY, state=state)


def status(pod: Pod, phase: str, host: Host, *, ready: bool = False, state: Json | None = None) -> Json:
    """For a strategic merge patch, which leaves the conditions of others alone."""
    now = timestamp()
    started = pod.status.start_time or now
    if state is None and phase in FINISHED:
        code, reason = (0, "Completed") if phase == "Succeeded" else (1, "Error")
        state = {"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}}
    wanted = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    conditions = [
        {"type": kind, "status": str(value), "lastTransitionTime": now}
        for kind, value in wanted.items()
        if Condition(kind, str(value)) not in pod.status.conditions
    ]
    restarts = max((one.restart_count for one in pod.status.container_statuses), default=0)
    run: Json = {
        "restartCount": restarts + (pod.boot not in (None, host.boot) and phase not in FINISHED),
        "ready": ready,
    }
    run |= {} if phase == "Pending" else {"containerID": f"sandbox://{pod.metadata.uid}@{host.boot}"}
    containers = [
        {
            "name": each.name,
            "image": each.image,
            "imageID": "",
            "state": state or {"running": {"startedAt": started}},
            **run,
        }
        for each in pod.spec.containers
    ]
    return {"phase": phase, "startTime": started, "conditions": conditions, "containerStatuses": containers}


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _seconds(pod: Pod, annotation: str) -> float:
    try:
        seconds = float(pod.metadata.annotations.get(annotation, 0))
    except ValueError:
        return 0
    return 0 if math.isnan(seconds) else seconds
