"""Starting a pod's replacement before the pod leaves.

A pod without its hash label is no longer its ReplicaSet's, which starts another. It stays behind its Services.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from lifecycle.model import names
from lifecycle.model.audit import Actor
from lifecycle.model.controllers import DEPLOYMENT, REPLICA_SET, STATEFUL_SET, Detached, Workload, read_detached
from lifecycle.model.effects import Detachment
from lifecycle.model.marks import as_annotation
from lifecycle.model.objects import Node
from lifecycle.model.workloads import Pod, PodDisruptionBudget
from lifecycle.rules.drain.pod_filters import PodDecision
from lifecycle.rules.rollout.amounts import rounded_up

_APPS = "apps/v1"


def max_surge(workload: Workload) -> int:
    """How many extra pods its owner allows."""
    strategy = workload.controller.spec.strategy
    rolls = workload.kind == DEPLOYMENT and strategy.type == "RollingUpdate"
    return rounded_up(strategy.rolling_update.max_surge, workload.replicas) if rolls else 0


def is_rolling_out(workload: Workload) -> bool:
    status = workload.controller.status
    return workload.kind == DEPLOYMENT and status.updated_replicas < status.replicas


def surge_room(workload: Workload) -> int:
    """None while its controllers are behind, as they may be about to delete a pod that we would count on."""
    controller = workload.controller
    is_behind = controller.status.observed_generation < controller.metadata.generation
    if is_behind or len(workload.attached) > workload.replicas:
        return 0
    return max(0, max_surge(workload) - len(workload.detached))


def obstacle(decision: PodDecision, node: Node, workload: Workload, budgets: Iterable[PodDisruptionBudget]) -> str:
    """Why this pod cannot be replaced first, or the empty string."""
    if workload.kind != DEPLOYMENT:
        return "a StatefulSet's pod cannot run twice" if workload.kind == STATEFUL_SET else "it is no Deployment"
    if not decision.may_surge:
        return "replacing first is turned off (surge)"
    pod = decision.pod
    return (
        ""
        if pod.is_detached
        else _in_spec(workload) or _in_pod(pod, node, workload) or _in_selectors(pod, workload, budgets)
    )


def _in_spec(workload: Workload) -> str:
    spec = workload.controller.spec
    if spec.paused:
        return "it is paused"
    if not max_surge(workload):
        return "its strategy is Recreate" if spec.strategy.type == "Recreate" else "its maxSurge is 0"
    return "it is in the middle of a rollout" if is_rolling_out(workload) else ""


def _in_pod(pod: Pod, node: Node, workload: Workload) -> str:
    if pod.spec.is_pinned_to(node):
        return "its pod can run only on this node"
    if pod.ignores_cordon:
        return "its pod tolerates the cordon"
    is_shareable = workload.shareable_claims.issuperset(pod.named_claims)
    if not is_shareable or any(volume.is_disk for volume in pod.spec.volumes):
        return "its pod has a volume that two nodes cannot share"
    return ""


def _in_selectors(pod: Pod, workload: Workload, budgets: Iterable[PodDisruptionBudget]) -> str:
    without_hash = {key: value for key, value in pod.labels.items() if key != names.POD_TEMPLATE_HASH}
    selectors = dict(workload.selectors)
    for budget in budgets:
        if budget.covers(pod) and budget.spec.max_unavailable in (0, "0%"):
            return f"budget {budget.key} has maxUnavailable 0"
        if budget.covers(pod) and budget.never_allows and budget.is_unmet:
            return f"budget {budget.key} asks for more pods than there are"
        if budget.metadata.namespace == pod.metadata.namespace and budget.spec.selector:
            selectors[f"budget {budget.key}"] = (budget.spec.selector,)
    for owner, own in selectors.items():
        if any(selector.matches(pod.labels) != selector.matches(without_hash) for selector in own):
            return f"{owner} selects on {names.POD_TEMPLATE_HASH}"
    return ""


def serving_before(workload: Workload) -> int:
    """How many pods serve, without the replacements of those that are detached."""
    records = filter(None, map(read_detached, workload.detached))
    return min(len(workload.serving), workload.replicas, *(record.serving for record in records))


def detachment_of(pod: Pod, workload: Workload, actor: Actor) -> Detachment:
    owner = pod.metadata.controller
    assert owner is not None, "only a ReplicaSet's pod is detached"
    record = Detached(owner.name, owner.uid, serving_before(workload), tuple(one.uid for one in workload.unready))
    return Detachment(pod, actor, workload, record)


def detach_patch(detachment: Detachment) -> dict[str, Any]:
    """The Deployment controls the pod meanwhile, so budgets still count its replicas, and the pod goes with it."""
    pod, deployment = detachment.pod, detachment.workload.controller
    owners = [
        {"uid": detachment.record.replica_set_uid, "$patch": "delete"},
        _controller(DEPLOYMENT, deployment.name, deployment.uid),
    ]
    labels = {names.POD_TEMPLATE_HASH: None, names.DETACHED: pod.labels[names.POD_TEMPLATE_HASH]}
    return _patch({"resourceVersion": pod.metadata.resource_version}, labels, as_annotation(detachment.record), owners)


def reattach_patch(pod: Pod) -> dict[str, Any]:
    """The ReplicaSet is named again rather than left to adopt the pod, so that the pod goes if that has gone."""
    owners: list[dict[str, Any]] = []
    if (owner := pod.metadata.controller) and owner.kind == DEPLOYMENT:
        owners.append({"uid": owner.uid, "$patch": "delete"})
        if (record := read_detached(pod)) and record.replica_set and record.replica_set_uid:
            owners.append(_controller(REPLICA_SET, record.replica_set, record.replica_set_uid))
    labels = {names.POD_TEMPLATE_HASH: pod.labels[names.DETACHED], names.DETACHED: None}
    return _patch({"uid": pod.uid}, labels, None, owners)


def _controller(kind: str, name: str, uid: str) -> dict[str, Any]:
    return {"apiVersion": _APPS, "kind": kind, "name": name, "uid": uid, "controller": True}


def _patch(
    guard: Mapping[str, str], labels: Mapping[str, str | None], record: str | None, owners: list[dict[str, Any]]
) -> dict[str, Any]:
    metadata = {**guard, "labels": labels, "annotations": {names.DETACHED: record}}
    return {"metadata": metadata | ({"ownerReferences": owners} if owners else {})}
