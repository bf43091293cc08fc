"""What the cluster itself allows: a drain with no start-up, no queue, no audit and no other drain to think of."""

import math
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from lifecycle.kube import paths
from lifecycle.kube.api import Api, Json
from lifecycle.kube.evictions import pod_path, remove, remove_all
from lifecycle.model import names
from lifecycle.model.audit import Actor
from lifecycle.model.effects import Evict, Removal
from lifecycle.model.objects import Object
from lifecycle.model.workloads import Pod, PodDisruptionBudget
from lifecycle.rules.drain.pod_filters import daemon_set_of
from nodelife.cli.following import Feed


def drain(api: Api, nodes: list[str], *, allow_downtime: bool = False) -> None:
    """Cordon them all, then empty one after the other, as kubectl does."""
    for node in nodes:
        api.patch(paths.of(paths.NODES, node), {"spec": {"unschedulable": True}}, Json)
    for node in nodes:
        _empty(api, node, allow_downtime)


def _app_of(one: Object) -> str:
    """In the sandbox, a budget has the name of its app."""
    return f"{one.metadata.namespace}/{one.name if isinstance(one, PodDisruptionBudget) else one.labels.get('app')}"


class _App:
    """Evicts as far as its budget or half of its replicas allow, and replaces a quarter of them first."""

    def __init__(self, api: Api, pool: ThreadPoolExecutor, pods: list[Pod], node: str, allow_downtime: bool) -> None:
        self._api, self._pool, self._allow_downtime = api, pool, allow_downtime
        self._replicas = sum(not pod.is_deleting and names.POD_TEMPLATE_HASH in pod.labels for pod in pods)
        self._waiting = [pod for pod in pods if pod.spec.node_name == node and not pod.is_deleting]
        self._asked: set[str] = set()
        self._detached: set[str] = set()
        self._lock = threading.Lock()
        self.serving = {pod.uid for pod in pods if pod.is_serving}
        self.budget: PodDisruptionBudget | None = None

    def act(self) -> None:
        with self._lock:
            budget = self.budget
            room = budget.disruptions_allowed if budget else len(self._waiting)
            if not budget and not self._allow_downtime:
                room = len(self.serving - self._asked) - math.ceil(self._replicas / 2)
            self._waiting.sort(key=lambda pod: pod.uid in self._detached)
            going, staying = self._waiting[: max(room, 0)], self._waiting[max(room, 0) :]
            surge_room = math.ceil(self._replicas / 4) - len(self._detached - self._asked)
            for pod in [pod for pod in staying if pod.uid not in self._detached][:surge_room]:
                self._detached.add(pod.uid)
                unlabelled = {"metadata": {"labels": {names.POD_TEMPLATE_HASH: None}}}
                self._pool.submit(self._api.patch, pod_path(pod), unlabelled, Object)
            if budget:
                step = Evict(tuple(Removal(pod, Actor(), (budget,), True) for pod in going))
                going = [one.removal.pod for one in remove_all(self._api, step, math.inf)[0] if not one.refused]
            for pod in going:
                self._waiting.remove(pod)
                self._asked.add(pod.uid)
                if not budget:
                    self._pool.submit(remove, self._api, Removal(pod, Actor()))


def _empty(api: Api, node: str, allow_downtime: bool) -> None:
    pods = [pod for pod in api.items(paths.PODS, Pod) if not daemon_set_of(pod)]
    if not (left := {pod.uid for pod in pods if pod.spec.node_name == node}):
        return
    budgets, by_app = api.items(paths.BUDGETS, PodDisruptionBudget), defaultdict(list)
    for pod in pods:
        by_app[_app_of(pod)].append(pod)
    with ThreadPoolExecutor(8) as callers, ThreadPoolExecutor(8) as actors, Feed(api) as feed:
        apps = {name: _App(api, callers, own, node, allow_downtime) for name, own in by_app.items()}
        for budget in (budget for budget in budgets if _app_of(budget) in apps):
            apps[_app_of(budget)].budget = budget
        first_rounds = [actors.submit(app.act) for app in apps.values()]
        newest = max(pods, key=lambda pod: pod.version)
        feed.add(paths.PODS, [newest], {"fieldSelector": f"spec.nodeName={node}"} if allow_downtime else {})
        if budgets:
            feed.add(paths.BUDGETS, [max(budgets, key=lambda budget: budget.version)], {})
        for one, is_gone in filter(None, feed):
            for done in (act for act in first_rounds if act.done()):
                done.result()  # or a mistake here would hang the run
            if is_gone and one.uid in left and len(left := left - {one.uid}) == 0:
                return
            if (app := apps.get(_app_of(one))) is None:
                continue
            if isinstance(one, PodDisruptionBudget) and app.budget and one.version > app.budget.version:
                app.budget = one
                if one.disruptions_allowed:
                    actors.submit(app.act)
            elif isinstance(one, Pod) and one.is_serving and one.uid not in app.serving and not app.budget:
                app.serving = app.serving | {one.uid}
                actors.submit(app.act)
