"""Decides whether a namespace has come to rest."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from lifecycle.kube.api import Api, Json
from nodelife.sandbox.hosts import Hosts
from nodelife.sandbox.pods import FINISHED, Condition, Pod, next_step

Labels = frozenset[tuple[str, str]]


def first_unsettled(api: Api, namespace: str, *, hosts: Hosts, controllers: bool, patient: bool) -> str:
    """Names something that is still changing, or returns "". While `patient`, failures count as changing."""
    pods = [
        pod
        for pod in api.items(f"/api/v1/namespaces/{namespace}/pods", Pod)
        if not pod.metadata.deletion_timestamp and pod.status.phase not in FINISHED
    ]
    for pod in pods:
        if pod.spec.node_name:
            changing = next_step(pod, hosts.of(pod.spec.node_name, namespace)) is not None
        else:
            changing = controllers and (patient or Condition("PodScheduled", "False") not in pod.status.conditions)
        if changing:
            return f"pod {pod.metadata.name}"
    if not controllers:
        return ""

    owned = _by_workload(pods)
    for kind in ("Deployment", "StatefulSet", "DaemonSet"):
        for workload in api.items(f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s", Json):
            name = workload["metadata"]["name"]
            if not _workload_settled(kind, workload, owned[kind, name]):
                return f"{kind} {name}"

    healthy = Counter(frozenset(pod.metadata.labels.items()) for pod in pods if pod.ready)
    for budget in api.items(f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets", Json):
        if not _budget_settled(budget, healthy, patient=patient):
            return f"budget {budget['metadata']['name']}"
    return ""


def _by_workload(pods: Sequence[Pod]) -> dict[tuple[str, str], list[Pod]]:
    owned = defaultdict(list)
    for pod in pods:
        if (owner := pod.controller) and owner.kind == "ReplicaSet":
            owned["Deployment", owner.name.rpartition("-")[0]].append(pod)  # it is named <deployment>-<hash>
        elif owner:
            owned[owner.kind, owner.name].append(pod)
    return owned


def _observed(resource: Json) -> bool:
    return bool(resource["status"].get("observedGeneration") == resource["metadata"]["generation"])


def _workload_settled(kind: str, workload: Json, pods: Sequence[Pod]) -> bool:
    spec, status = workload["spec"], workload["status"]
    ready = sum(pod.ready for pod in pods)
    if not _observed(workload):
        return False
    if kind == "DaemonSet":
        # Pods on a node that went down stay, though the controller no longer counts that node.
        return bool(len(pods) >= status["desiredNumberScheduled"] and ready == status["numberReady"])
    # An unready pod holds up an ordered start, or a rollout, for good.
    stuck = ready < len(pods) and (spec.get("podManagementPolicy") == "OrderedReady" or len(pods) > spec["replicas"])
    return bool((stuck or len(pods) == spec["replicas"]) and ready == status.get("readyReplicas", 0))


def _budget_settled(budget: Json, healthy: Mapping[Labels, int], *, patient: bool) -> bool:
    status, selector = budget["status"], budget["spec"].get("selector")
    if any(condition["reason"] == "SyncFailed" for condition in status.get("conditions") or ()):
        return not patient
    covered = sum(count for labels, count in healthy.items() if selector is not None and _selects(selector, labels))
    return bool(_observed(budget) and status["currentHealthy"] == covered)


def _selects(selector: Json, labels: Labels) -> bool:
    if not labels.issuperset(selector.get("matchLabels", {}).items()):
        return False
    values = dict(labels)
    for rule in selector.get("matchExpressions", ()):
        key, operator = rule["key"], rule["operator"]
        found = values.get(key) in rule["values"] if operator in ("In", "NotIn") else key in values
        if found != (operator in ("In", "Exists")):
            return False
    return True
