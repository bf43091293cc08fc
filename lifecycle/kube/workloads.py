"""Reading workloads, each with its pods on every node."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.node_workloads import find_all, in_parallel
from lifecycle.model import names
from lifecycle.model.controllers import (
    BUDGET,
    DEPLOYMENT,
    REPLICA_SET,
    STATEFUL_SET,
    Controller,
    ControllerSpec,
    Workload,
    Workloads,
    workload_of,
)
from lifecycle.model.objects import Object, Part
from lifecycle.model.selector import Requirement, Selector
from lifecycle.model.services import NetworkPolicy, Service
from lifecycle.model.volumes import PersistentVolumeClaim
from lifecycle.model.workloads import Pod, PodDisruptionBudget, workload_name
from lifecycle.rules.drain.replace_first import max_surge

FEW_NAMES = 2  # with more in a namespace, one list from the server's cache is cheaper than a read of each
_COLLECTIONS = {DEPLOYMENT: paths.DEPLOYMENTS, STATEFUL_SET: paths.STATEFUL_SETS}
_AUTOSCALER_EVENTS = ("TriggeredScaleUp", "Nominated")  # the cluster autoscaler's, and Karpenter's


class _Found(NamedTuple):
    name: str
    kind: str
    controllers: list[Controller]  # several, for an owner of ReplicaSets that we do not know


class _Subject(Part, frozen=True):
    uid: str = ""


class _Event(Part, frozen=True):
    involved_object: _Subject = _Subject()


def read_workloads(
    api: Api,
    wanted: Iterable[str],
    *,
    moving: Iterable[Pod],
    budgets: Sequence[PodDisruptionBudget] = (),
    since: str = "",
    all_pods: Mapping[str, Sequence[Pod]] | None = None,
) -> Workloads:
    """`moving` are the pods that may be replaced first. `all_pods`, by namespace, spares a list of them."""
    by_namespace: dict[str, list[str]] = defaultdict(list)
    for name in wanted:
        by_namespace[name.partition(" ")[2].partition("/")[0]].append(name)
    candidates: dict[str, list[Pod]] = defaultdict(list)
    for pod in moving:
        if pod.is_serving and not pod.is_detached:
            candidates[pod.workload].append(pod)

    def read(namespace: str) -> dict[str, Workload]:
        if (itself := api.find(paths.of(paths.NAMESPACES, namespace), Object)) is None or itself.is_deleting:
            return {}
        found = _controllers(api, namespace, by_namespace[namespace], budgets)
        pods = _pods(api, namespace, found.values(), since) if all_pods is None else all_pods.get(namespace, ())
        return _with_obstacles(api, namespace, _assembled(found, pods), candidates)

    found = {name: one for some in in_parallel(read, by_namespace) for name, one in some.items()}
    return {name: found.get(name) for own in by_namespace.values() for name in own}


def _controllers(
    api: Api, namespace: str, wanted: Collection[str], budgets: Sequence[PodDisruptionBudget]
) -> dict[str, _Found]:
    found: dict[str, _Found] = {}
    for kind, collection in _COLLECTIONS.items():
        keys = {name.partition(" ")[2] for name in wanted if name.startswith(f"{kind} ")}
        if len(keys) > FEW_NAMES:
            listed = api.cached_items(paths.within(collection, namespace), Controller)
        else:
            listed = list(find_all(api, collection, keys, Controller).values())
        found |= {f"{kind} {one.key}": _Found(f"{kind} {one.key}", kind, [one]) for one in listed if one.key in keys}
    for budget in budgets:
        if (name := f"{BUDGET} {budget.key}") in wanted and budget.spec.selector:
            spec = ControllerSpec(budget.status.expected_pods, budget.spec.selector)
            found[name] = _Found(f"budget {budget.key}", BUDGET, [Controller(budget.metadata, spec)])
    if others := {name for name in wanted if name.startswith((DEPLOYMENT, REPLICA_SET)) and name not in found}:
        found |= {name: one for name, one in _owners_of_replica_sets(api, namespace).items() if name in others}
    return {name: one for name, one in found.items() if not all(each.is_deleting for each in one.controllers)}


def _pods_name(replica_set: Controller) -> str:
    labels = replica_set.spec.template.metadata.labels
    return workload_name(REPLICA_SET, replica_set.metadata.namespace, replica_set.name, labels)


def _owners_of_replica_sets(api: Api, namespace: str) -> dict[str, _Found]:
    """By what the pods of each ReplicaSet call their workload. One with no owner is a workload itself."""
    owners: dict[str, _Found] = {}
    found = {}
    for one in api.cached_items(paths.within(paths.REPLICA_SETS, namespace), Controller):
        owner = one.metadata.controller
        name = f"{owner.kind} {namespace}/{owner.name}" if owner else f"{REPLICA_SET} {one.key}"
        found[_pods_name(one)] = owners.setdefault(name, _Found(name, REPLICA_SET, []))
        owners[name].controllers.append(one)
    return found


def _pods(api: Api, namespace: str, found: Iterable[_Found], since: str) -> list[Pod]:
    """Selectors that use the same keys share one list, which may bring a few pods too many."""
    merged: dict[tuple[str, ...], list[Mapping[str, str]]] = defaultdict(list)
    selectors = set()
    for selector in (controller.spec.selector for one in found for controller in one.controllers):
        if selector.match_labels:
            merged[tuple(sorted(selector.match_labels))].append(selector.match_labels)
        else:
            selectors.add(str(selector))
    for keys, alike in merged.items():
        any_of = (Requirement(key, "In", tuple(sorted({labels[key] for labels in alike}))) for key in keys)
        selectors.add(str(Selector(match_expressions=tuple(any_of))))
    path = paths.within(paths.PODS, namespace)
    lists = in_parallel(lambda one: api.cached_items(path, Pod, {"labelSelector": one}, since=since), selectors)
    return list({pod.uid: pod for pods in lists for pod in pods}.values())


def _assembled(found: Mapping[str, _Found], pods: Sequence[Pod]) -> dict[str, Workload]:
    by_name: dict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        by_name[pod.workload].append(pod)

    def members(one: _Found) -> Iterable[Pod]:
        if one.kind == BUDGET:
            return (pod for pod in pods if one.controllers[0].spec.selector.matches(pod.labels))
        own = set(map(_pods_name, one.controllers)) if one.kind == REPLICA_SET else {one.name}
        return (pod for name in sorted(own) for pod in by_name[name])

    return {
        name: workload_of(
            one.name,
            one.kind,
            max(one.controllers, key=lambda each: each.spec.replicas),
            sum(each.spec.replicas for each in one.controllers),
            members(one),
        )
        for name, one in found.items()
    }


def _with_obstacles(
    api: Api, namespace: str, workloads: dict[str, Workload], candidates: Mapping[str, list[Pod]]
) -> dict[str, Workload]:
    if not (
        replaceable := [
            name for name, one in workloads.items() if name in candidates and len(one.detached) < max_surge(one)
        ]
    ):
        return workloads
    services = api.cached_items(paths.within(paths.SERVICES, namespace), Service)
    policies = api.cached_items(paths.within(paths.NETWORK_POLICIES, namespace), NetworkPolicy)
    selectors = {f"Service {one.key}": one.selectors for one in services}
    selectors |= {f"NetworkPolicy {one.key}": one.selectors for one in policies}
    by_hash = {name: own for name, own in selectors.items() if any(one.uses(names.POD_TEMPLATE_HASH) for one in own)}
    claims = {claim for name in replaceable for pod in candidates[name] for claim in pod.named_claims}
    shareable = frozenset(
        key for key, claim in find_all(api, paths.CLAIMS, claims, PersistentVolumeClaim).items() if claim.is_shareable
    )
    return workloads | {
        name: replace(workloads[name], selectors=by_hash, shareable_claims=shareable) for name in replaceable
    }


def awaited_by_autoscaler(api: Api, namespace: str) -> frozenset[str]:
    """The pods, by UID, for which an autoscaler has said that it is adding a node."""
    path = paths.within(paths.EVENTS, namespace)
    queries = ({"fieldSelector": f"involvedObject.kind=Pod,reason={reason}"} for reason in _AUTOSCALER_EVENTS)
    return frozenset(event.involved_object.uid for query in queries for event in api.items(path, _Event, query))
