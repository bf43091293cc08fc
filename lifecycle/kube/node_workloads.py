"""Reading what runs on a node."""

import re
from collections.abc import Callable, Iterable, Sequence

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.model.objects import Object
from lifecycle.model.policy import DrainPolicy
from lifecycle.model.workloads import NodeWorkloads, Pod, PodDisruptionBudget
from lifecycle.rules.drain.pod_filters import daemon_set_of

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
PARALLEL_CALLS = 8
FEW_NAMESPACES = 3  # with more, one list for the whole cluster is cheaper than one for each


def in_parallel[T, R](call: Callable[[T], R], items: Iterable[T], most: int = PARALLEL_CALLS) -> list[R]:
    items = list(items)
    if len(items) < 2 or most == 1:
        return [call(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor  # slow to load, and a drain of one node never gets here

    with ThreadPoolExecutor(most) as pool:
        return list(pool.map(call, items))


def pods_on(api: Api, node_name: str, *, since: str | None) -> list[Pod]:
    """From the server's cache, which has an index by node; or, with no `since`, consistently.

    A consistent read may make the server go through every pod in etcd, so it is kept for what is final.
    """
    query = {"fieldSelector": f"spec.nodeName={node_name}"}
    pods = api.items(paths.PODS, Pod, query) if since is None else api.cached_items(paths.PODS, Pod, query, since=since)
    return sorted(pods, key=lambda pod: pod.key)


def read_node_workloads(
    api: Api,
    pods: Sequence[Pod],
    policies: Sequence[DrainPolicy],
    *,
    budgets_since: str = "",
    known_daemon_sets: frozenset[str] = frozenset(),
) -> NodeWorkloads:
    """Read only what these pods and policies make matter."""
    live = known_daemon_sets | _live_daemon_sets(
        api, [pod for pod in pods if daemon_set_of(pod) not in known_daemon_sets]
    )
    movable = [pod for pod in pods if daemon_set_of(pod) not in live and not pod.is_deleting and not pod.is_finished]
    by_namespace = any(not rule.namespace_selector.is_empty for policy in policies for rule in policy.rules)
    return NodeWorkloads(
        tuple(pods),
        tuple(_budgets(api, {pod.metadata.namespace for pod in movable}, budgets_since)),
        live,
        {one.name: one.labels for one in api.cached_items(paths.NAMESPACES, Object)} if by_namespace and pods else {},
    )


def _budgets(api: Api, namespaces: set[str], since: str) -> list[PodDisruptionBudget]:
    if len(namespaces) > FEW_NAMESPACES:
        return [
            one
            for one in api.cached_items(paths.BUDGETS, PodDisruptionBudget, since=since)
            if one.metadata.namespace in namespaces
        ]
    return [
        one
        for name in sorted(namespaces)
        for one in api.cached_items(paths.within(paths.BUDGETS, name), PodDisruptionBudget, since=since)
    ]


def _live_daemon_sets(api: Api, pods: Sequence[Pod]) -> frozenset[str]:
    owners = [
        (pod.metadata.namespace, owner) for pod in pods if daemon_set_of(pod) and (owner := pod.metadata.controller)
    ]
    found = find_all(api, paths.DAEMON_SETS, {f"{namespace}/{owner.name}" for namespace, owner in owners}, Object)
    return frozenset(one.uid for one in found.values()) & {owner.uid for _, owner in owners}


def find_all[Named: Object](api: Api, collection: str, keys: Iterable[str], kind: type[Named]) -> dict[str, Named]:
    """Those that exist, by namespace/name."""

    def find(key: str) -> Named | None:
        namespace, _, name = key.partition("/")
        # An owner reference, or a pod's claim, may name anything.
        return api.find(paths.of(collection, name, namespace), kind) if _NAME.fullmatch(name) else None

    return {one.key: one for one in in_parallel(find, keys) if one}
