"""What the cluster itself allows: a drain with no start-up, no queue, no audit and no safety checks."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

from lifecycle.kube import paths
from lifecycle.kube.api import Api, Json
from lifecycle.kube.evictions import remove, remove_all
from lifecycle.model.audit import Actor
from lifecycle.model.steps import Evict, Removal
from lifecycle.model.workloads import Budget, Pod
from lifecycle.rules.fates import daemon_set_of
from nodelife.cli.following import Feed


def drain(api: Api, nodes: list[str]) -> None:
    """Cordon them all, then empty one after the other, as kubectl does."""
    for node in nodes:
        api.patch(paths.of(paths.NODES, node), {"spec": {"unschedulable": True}}, Json)
    for node in nodes:
        empty(api, node)


def empty(api: Api, node: str) -> None:
    on_the_node = {"fieldSelector": f"spec.nodeName={node}"}
    pods = {pod.uid: pod for pod in api.items(paths.PODS, Pod, on_the_node) if not daemon_set_of(pod)}
    if not pods:
        return
    budgets = [one for one in api.items(paths.BUDGETS, Budget) if any(map(one.covers, pods.values()))]
    queues = {budget.uid: [pod for pod in pods.values() if budget.covers(pod)] for budget in budgets}
    locks = {budget.uid: threading.Lock() for budget in budgets}

    def spend(budget: Budget) -> None:
        with locks[budget.uid]:
            chosen = tuple(Removal(pod, Actor(), (budget,), True) for pod in queues[budget.uid][: budget.room])
            for answer in remove_all(api, Evict(chosen), math.inf)[0]:
                if not answer.refused:
                    queues[budget.uid].remove(answer.removal.pod)

    with ThreadPoolExecutor(8) as pool, Feed(api) as feed:
        feed.add(paths.PODS, list(pods.values()), on_the_node)
        if budgets:
            feed.add(paths.BUDGETS, budgets, {})
        for pod in pods.values():
            if not any(budget.covers(pod) for budget in budgets):
                pool.submit(remove, api, Removal(pod, Actor()))
        for seen in filter(None, feed):
            if isinstance(seen.object, Budget) and seen.object.room and seen.object.uid in queues:
                pool.submit(spend, seen.object)
            elif seen.is_gone and pods.pop(seen.object.uid, None) and not pods:
                return
