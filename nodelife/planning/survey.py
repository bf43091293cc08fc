"""Reading, in few requests, all that the plans of many nodes need."""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime

from msgspec.structs import replace

from lifecycle.kube import large_lists, node_workloads, paths
from lifecycle.kube.api import Api
from lifecycle.kube.volumes import local_volumes
from lifecycle.kube.workloads import read_workloads
from lifecycle.model.holds import DrainOptions
from lifecycle.model.objects import Node
from lifecycle.model.text import join_truncated
from lifecycle.model.workloads import NodeWorkloads, Pod, PodDisruptionBudget
from lifecycle.rules.drain.dips import Dip, Taken, dips_of, outages, staying
from lifecycle.rules.drain.dry_run import Finding, NodePlan, forecast, forecast_pods
from lifecycle.rules.drain.pod_filters import PodAction
from lifecycle.rules.drain.workload_limits import serves_a_workload
from nodelife.planning.capacity import IGNORED, Capacity
from nodelife.planning.guests import Guests

FEW_NODES = 50  # with more, one list of all pods is quicker than a list for each node


def _grouped(pods: Sequence[Pod], key: Callable[[Pod], str]) -> dict[str, list[Pod]]:
    grouped = defaultdict(list)
    for pod in pods:
        grouped[key(pod)].append(pod)
    return grouped


@functools.cache
def read_all_pods(api: Api) -> Future[list[Pod]]:
    """In the background, as the server takes seconds to send those of a large cluster. All plans share them."""
    reading = (pool := ThreadPoolExecutor(1)).submit(large_lists.cached_items, api, paths.PODS, Pod)
    pool.shutdown(wait=False)
    return reading


class Survey:
    def __init__(self, api: Api, nodes: Sequence[Node], options: Mapping[str, DrainOptions], now: datetime) -> None:
        self._api, self._options, self._now = api, options, now
        self._all_pods: list[Pod] | None = None
        self._by_node: dict[str, list[Pod]] = {}
        self._guests = Guests(api, nodes, now)
        pods = self.pods_on([node.name for node in nodes])
        distinct_options = list({id(one): one for one in options.values()}.values())
        shared = node_workloads.read_node_workloads(
            api, [pod for own in pods.values() for pod in own], distinct_options
        )
        budgets: dict[str, list[PodDisruptionBudget]] = defaultdict(list)
        for budget in shared.budgets:
            budgets[budget.metadata.namespace].append(budget)

        def sliced(own: list[Pod]) -> NodeWorkloads:
            namespaces = sorted({pod.metadata.namespace for pod in own})
            return replace(shared, pods=tuple(own), budgets=tuple(one for name in namespaces for one in budgets[name]))

        self.node_workloads = {node.name: self._guests.without_signal(node, sliced(pods[node.name])) for node in nodes}
        self.decisions = {
            node.name: forecast_pods(node, self.node_workloads[node.name], options[node.name], now) for node in nodes
        }
        self.volumes = local_volumes(api, nodes)
        moving = [pod for node in nodes for pod in pods[node.name] if serves_a_workload(pod, node)]
        by_namespace = _grouped(self._all_pods, lambda pod: pod.metadata.namespace) if self._all_pods else None
        self._workloads = read_workloads(api, {pod.workload for pod in moving}, moving=moving, all_pods=by_namespace)

    def pods_on(self, node_names: Sequence[str]) -> dict[str, list[Pod]]:
        unread = [name for name in node_names if name not in self._by_node] if self._all_pods is None else []
        if len(unread) > FEW_NODES:
            self._all_pods = read_all_pods(self._api).result()
            self._by_node = _grouped(self._all_pods, lambda pod: pod.spec.node_name)
        else:
            found = node_workloads.in_parallel(lambda name: node_workloads.pods_on(self._api, name, since=""), unread)
            self._by_node |= zip(unread, found, strict=True)
        return {name: self._by_node.get(name, []) for name in node_names}

    def dips(self, node: Node, earlier: Mapping[str, Taken] | None = None) -> list[Dip]:
        decisions, options, found = self.decisions[node.name], self._options[node.name], self.node_workloads[node.name]
        return list(dips_of(node, decisions, options, found, self._workloads, self.volumes[node.name], earlier))

    def plan(self, node: Node, dips: Sequence[Dip]) -> NodePlan:
        decisions, options, found = self.decisions[node.name], self._options[node.name], self.node_workloads[node.name]
        return self._guests.added_to(forecast(node, decisions, found, options, self._workloads, dips))

    def outages(self, node: Node) -> list[Finding]:
        """For when its machine goes down."""
        left = staying(node, self.decisions[node.name], self.node_workloads[node.name])
        found = outages(left, self._workloads)
        return [
            Finding(pod.key, blocker.reason, f"stays on the node, but {blocker.message}", True)
            for pod, blocker in found
        ]

    def lack_of_room(self, node: Node, capacity: Capacity) -> list[Finding]:
        moving = (decision.pod for decision in self.decisions[node.name] if decision.action is PodAction.EVICT)
        homeless = [pod.key for pod in moving if pod.metadata.controller and not capacity.place(pod)]
        if not homeless:
            return []
        message = "no other node seems to have room, and pods that must keep serving would stay; add capacity first"
        return [Finding(join_truncated(homeless, 10), "NoRoom", f"{message}. This estimate ignores {IGNORED}")]
