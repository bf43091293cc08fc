"""Detaching pods, and finding and withdrawing what an operation has left on a node."""

from collections.abc import Iterable

import msgspec

from lifecycle.kube import paths
from lifecycle.kube.api import STRATEGIC, Api
from lifecycle.kube.errors import ApiError, UnreachableError
from lifecycle.kube.evictions import classify, pod_path
from lifecycle.model import names
from lifecycle.model.effects import DetachAnswer, Detachment
from lifecycle.model.groups import Group
from lifecycle.model.marks import read_marks
from lifecycle.model.objects import Node, Object
from lifecycle.model.operation import Refused
from lifecycle.model.provider import Run
from lifecycle.model.workloads import Leftovers, Pod
from lifecycle.providers.job import Job, JobSpec
from lifecycle.rules.drain.replace_first import detach_patch, reattach_patch


def detach(api: Api, detachment: Detachment) -> DetachAnswer:
    try:
        api.patch(pod_path(detachment.pod), detach_patch(detachment), Object, content_type=STRATEGIC)
    except UnreachableError as error:
        return DetachAnswer(detachment, refused=Refused.ERROR, message=str(error))
    except ApiError as error:
        refused = Refused.DENIED if error.code == 422 else None if error.code == 409 else classify(error)
        return DetachAnswer(detachment, refused=refused, message=error.message)
    return DetachAnswer(detachment, is_accepted=True)


def reattach(api: Api, pod: Pod) -> bool:
    """False if the pod has gone."""
    try:
        api.patch(pod_path(pod), reattach_patch(pod), Object, content_type=STRATEGIC)
    except ApiError as error:
        if error.code == 404 or (error.code in (409, 422) and "uid" in error.message.lower()):
            return False
        raise
    return True


def detached_pods(api: Api, node_name: str | None, *, since: str = "") -> list[Pod]:
    """On one node, or on all."""
    query = {"labelSelector": names.DETACHED} | ({"fieldSelector": f"spec.nodeName={node_name}"} if node_name else {})
    return [pod for pod in api.cached_items(paths.PODS, Pod, query, since=since) if not pod.is_deleting]


def leftovers_on(api: Api, node: Node, groups: Iterable[Group], *, since: str = "") -> Leftovers:
    """Pods are detached only before the commit point, and a Job is made only after it."""
    if (mark := read_marks(node).operation) is None or mark.committed_at is None:
        return Leftovers(tuple(detached_pods(api, node.name, since=since)))
    if not (name := node.annotations.get(names.LAST_JOB, "")).startswith("update-"):
        return Leftovers()
    on_the_node = api.cached_items(paths.PODS, Pod, {"fieldSelector": f"spec.nodeName={node.name}"}, since=since)
    pods = [pod for pod in on_the_node if pod.labels.get(names.JOB_NAME) == name]
    if pods and all(pod.is_finished for pod in pods):
        return Leftovers()
    spec = JobSpec({})
    for provider in (group.provider for group in groups if group.name == mark.group):
        if provider and provider.name == Job.name:
            spec = msgspec.convert(provider.spec, JobSpec)
    job = api.find(paths.of(paths.JOBS, name, pods[0].metadata.namespace if pods else spec.namespace), Run)
    if job is None or (job.is_finished and not job.has_timed_out) or not job.is_for(node):
        return Leftovers()
    return Leftovers(job=job, job_pods=tuple(pod for pod in pods if not pod.is_finished))


def job_path(job: Object) -> str:
    return paths.of(paths.JOBS, job.name, job.metadata.namespace)


def delete_job(api: Api, job: Object, pods: Iterable[Pod]) -> None:
    """The pods too, as a kubelet could start one before the garbage collector has seen the Job go."""
    api.delete(job_path(job), uid=job.uid)
    for pod in pods:
        api.delete(pod_path(pod), uid=pod.uid)
