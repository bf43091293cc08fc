"""Reboots a node, or updates it in place, by running a pod on it once."""

import copy
import math
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal

from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.kube.errors import ApiError
from lifecycle.model import names
from lifecycle.model.objects import Node, Object
from lifecycle.model.policy import Updates
from lifecycle.model.provider import Answer, Capabilities, Intent, Outcome, ProviderAction, ProviderRequest, Run, Target
from lifecycle.model.spec import Spec, doc
from lifecycle.model.text import digest
from lifecycle.model.workloads import Pod
from lifecycle.providers.driver import Driver
from lifecycle.providers.guard import RefusedError

KEEP_SECONDS = 86400
# How a container ends when the machine goes down under it: SIGHUP, SIGKILL, SIGTERM, or the runtime lost track of it.
KILLED = [129, 137, 143, 255]
# Why a pod fails when its node shuts down. With any other reason, the kubelet rejected it or ended it.
_SHUTDOWN_REASONS = ("", "Terminated", "NodeShutdown", "Shutdown", "NodeLost")
_CANNOT_START = (
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
)


def job_name(request: ProviderRequest) -> str:
    readable = request.target.name.partition(".")[0][:36].rstrip("-")
    return f"update-{readable}-{digest(request.idempotency_key)}"


def _check_template(template: Json) -> None:
    match template:
        case {"spec": {"containers": [_, *_] as containers}} if all(
            isinstance(one, dict) and one.get("image") and isinstance(one.get("env") or [], list) for one in containers
        ):
            metadata = template.get("metadata") or {}
            if isinstance(metadata, dict) and isinstance(metadata.get("labels") or {}, dict):
                return
    raise RefusedError("spec.provider.job.template must be a pod template: spec.containers, each with an image")


def _pod(template: Json, request: ProviderRequest) -> Json:
    metadata, spec = copy.deepcopy(template.get("metadata") or {}), copy.deepcopy(template["spec"])
    metadata["labels"] = (metadata.get("labels") or {}) | {names.DRAIN_LABEL: "skip"}
    facts = {"NODE": request.target.name, "BOOT_ID": request.target.boot_id, "OPERATION": request.operation}
    # The kubelet would expand $(NAME) in a value.
    env = [{"name": f"NODELIFE_{name}", "value": value.replace("$", "$$")} for name, value in facts.items()]
    for container in spec["containers"]:
        container["env"] = [*env, *(container.get("env") or ())]
    spec |= {"nodeName": request.target.name, "restartPolicy": "Never", "tolerations": [{"operator": "Exists"}]}
    return {"metadata": metadata, "spec": spec}


def job_for(template: Json, request: ProviderRequest) -> Json:
    target = request.target
    failures = [
        {"action": "Count", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": KILLED}},
    ]
    return {
        "metadata": {
            "name": job_name(request),
            "labels": {names.MANAGED_BY_LABEL: names.FIELD_MANAGER},
            # So that it cannot run on a later node of the same name.
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": target.name, "uid": target.uid}],
        },
        "spec": {
            "suspend": True,
            "activeDeadlineSeconds": max(1, math.ceil(request.timeout.total_seconds())),
            "backoffLimit": 0,
            "podFailurePolicy": {"rules": failures},
            "ttlSecondsAfterFinished": KEEP_SECONDS,
            "template": _pod(template, request),
        },
    }


def failure_of(pod: Pod) -> str:
    """What went wrong that no reboot explains, or the empty string."""
    if pod.status.phase == "Failed" and pod.status.reason not in _SHUTDOWN_REASONS:
        return f"{pod.status.reason}: {pod.status.message}"
    for container in (*pod.status.init_containers, *pod.status.containers):
        waiting, ended = container.state.waiting, container.state.terminated
        if waiting and waiting.reason in _CANNOT_START:
            return f"{waiting.reason}: {waiting.message}"
        if ended and ended.reason == "OOMKilled":
            return f"container {container.name} was OOMKilled"
    return ""


def answer_for(run: Run, pods: Sequence[Pod] = (), *, is_in_place: bool = False) -> Answer:
    if run.reached("Complete"):
        return Answer(Outcome.DONE, f"Job {run.key} completed")
    if cause := next(filter(None, map(failure_of, pods)), ""):
        return Answer(Outcome.FAILED, f"the pod of Job {run.key} failed ({cause[:300]})")
    if not (failure := run.reached("Failed")):
        return Answer(Outcome.WORKING, f"Job {run.key} has not finished")
    if failure.reason == "BackoffLimitExceeded" and is_in_place:
        return Answer(Outcome.FAILED, f"Job {run.key} was killed before it had finished")
    if failure.reason == "BackoffLimitExceeded":  # only a new boot, or the lack of one, tells whether it worked
        return Answer(Outcome.DONE, f"Job {run.key} was killed, as by a reboot")
    return Answer(Outcome.FAILED, f"Job {run.key} failed: {failure.message or failure.reason}")


class JobSpec(Spec, frozen=True):
    template: Annotated[dict[str, Any], doc("A pod template, run once on the node for each update.")]
    namespace: Annotated[str, doc("Where the Job is created.")] = "nodelife"
    updates: Annotated[
        Literal["Reboot", "InPlace"], doc("Reboot: it is done at the next boot. InPlace: when the Job has succeeded.")
    ] = "Reboot"


class Job(Driver[JobSpec]):
    """The Job is created suspended, named on the Node, and only then let go.

    So a Job that is missing has run if the Node names it, and has not otherwise, whoever cleaned it up.
    """

    name, description, spec_type = "job", "Run a pod on the node. It only updates.", JobSpec
    capabilities = Capabilities(Updates.REBOOT, can_terminate=False, can_withdraw=True)
    namespace_rules = (("batch", "jobs", "get create patch delete"), ("", "pods", "create"))  # the last for a dry run

    @classmethod
    def capabilities_of(cls, spec: JobSpec) -> Capabilities:
        return replace(cls.capabilities, updates=Updates(spec.updates))

    @property
    def _is_in_place(self) -> bool:
        return Updates(self._spec.updates) is Updates.IN_PLACE

    @property
    def _jobs(self) -> str:
        return paths.within(paths.JOBS, self._spec.namespace)

    def check(self, intent: Intent | None) -> None:
        _check_template(self._spec.template)
        if self._api.find(paths.of(paths.NAMESPACES, self._spec.namespace), Object) is None:
            raise RefusedError(f"the namespace {self._spec.namespace} does not exist")
        self._find("update")  # any name will do to learn whether we may use Jobs there
        if intent:
            self._try_out(intent.target)

    def _try_out(self, target: Target) -> None:
        """Admission judges a Job's pod only when that is created, which would be after the drain."""
        request = ProviderRequest(ProviderAction.UPDATE, True, "", "", target, "", timedelta())
        pod = _pod(self._spec.template, request)
        pod["metadata"] |= {"name": job_name(request)}
        try:
            self._api.call("POST", paths.within(paths.PODS, self._spec.namespace), query={"dryRun": "All"}, body=pod)
        except ApiError as error:
            raise RefusedError(f"the API server would refuse the Job's pod: {error.message}") from None

    def _how_it_stands(self, run: Run, request: ProviderRequest) -> Answer:
        query = {
            "fieldSelector": f"spec.nodeName={request.target.name}",
            "labelSelector": f"{names.JOB_NAME}={run.name}",
        }
        pods = self._api.items(paths.within(paths.PODS, self._spec.namespace), Pod, query)
        answer = answer_for(run, pods, is_in_place=self._is_in_place)
        if answer.outcome is Outcome.FAILED and not run.is_finished:  # or it could still start, long after the halt
            ended = {"metadata": {"uid": run.uid}, "spec": {"activeDeadlineSeconds": 1}}
            self._api.patch(paths.of(self._jobs, run.name), ended, Run)
        return answer

    def call(self, request: ProviderRequest) -> Answer:
        if request.action is not ProviderAction.UPDATE:
            raise RefusedError(f"this provider only updates; it cannot {request.action}")
        run = self._find(name := job_name(request))
        if run and not run.spec.suspend:
            return self._how_it_stands(run, request)
        node = self._api.find(paths.of(paths.NODES, request.target.name), Node)
        if node is None or node.uid != request.target.uid:
            raise RefusedError(f"Node {request.target.name} is gone")
        if node.boot_id != request.target.boot_id and not self._is_in_place:
            return Answer(Outcome.DONE, "the node has booted anew")
        if run is None and node.annotations.get(names.LAST_JOB) == name:
            outcome = Outcome.FAILED if self._is_in_place else Outcome.DONE  # no new boot will tell if it worked
            return Answer(outcome, f"Job {self._spec.namespace}/{name} was started, and has since been removed")
        if run is None:
            _check_template(self._spec.template)
            self._remove_unfinished(node)
            run = self._api.create(self._jobs, job_for(self._spec.template, request), Run)
        noted = {"uid": node.uid, "annotations": {names.LAST_JOB: name}}
        self._api.patch(paths.of(paths.NODES, node.name), {"metadata": noted}, Object)
        started = {"metadata": {"uid": run.uid}, "spec": {"suspend": False}}
        return answer_for(self._api.patch(paths.of(self._jobs, name), started, Run))

    def _find(self, name: str) -> Run | None:
        return self._api.find(paths.of(self._jobs, name), Run)

    def _remove_unfinished(self, node: Node) -> None:
        """An earlier operation's pod that never got to start must not reboot the node a second time."""
        name = node.annotations.get(names.LAST_JOB, "")
        earlier = self._find(name) if name.startswith("update-") and "/" not in name else None
        if earlier and not earlier.is_finished and earlier.is_for(node):
            self._api.delete(paths.of(self._jobs, earlier.name), uid=earlier.uid)
