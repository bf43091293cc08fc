"""Pods, and the controllers, scheduler and kubelets that look after them."""

import msgspec
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.controllers import Controller, ControllerSpec, ControllerStatus
from lifecycle.model.objects import Condition, Metadata, Owner
from lifecycle.model.selector import Selector
from lifecycle.model.workloads import (
    SYSTEM_CRITICAL_PRIORITY,
    BudgetSpec,
    BudgetStatus,
    Pod,
    PodDisruptionBudget,
    PodSpec,
    PodStatus,
)

NAMESPACE, HASH = "shop", "h"
_WAITING = {"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
CANNOT_PULL = PodStatus(container_statuses=msgspec.Raw(msgspec.json.encode([_WAITING])))
EVICTED = Condition("DisruptionTarget", "True", "EvictionByEvictionAPI")
UNSCHEDULABLE = PodStatus((Condition("PodScheduled", "False", "Unschedulable", "no node is available"),))


class App:
    """`kind` is Deployment, StatefulSet or DaemonSet, and `budget` the maxUnavailable of its disruption budget."""

    def __init__(self, name, kind="Deployment", replicas=1, budget=None, start=2):
        self.name, self.kind, self.replicas, self.max_unavailable, self.start = name, kind, replicas, budget, start
        self.workload, self.labels = f"{kind} {NAMESPACE}/{name}", {"app": name}
        self.pods, self.budget, self.can_start = {}, None, True
        self.owner = Owner(kind, name, f"uid-{name}", "apps/v1", True)
        if kind == "Deployment":
            self.owner = Owner("ReplicaSet", f"{name}-{HASH}", f"uid-{name}-{HASH}", "apps/v1", True)
        spec, status = ControllerSpec(replicas, Selector(self.labels)), ControllerStatus((), 0, replicas, replicas)
        self.controller = Controller(Metadata(name, NAMESPACE, f"uid-{name}"), spec, status)

    def serving(self):
        return [pod for pod in self.pods.values() if pod.is_serving]


class Apps:
    def __init__(self, cluster):
        self.cluster, self.timeline = cluster, cluster.timeline
        self.by_name, self._is_due = {}, False

    def add(self, app):
        self.by_name[app.name] = app
        self.changed()

    def of(self, pod):
        return self.by_name[pod.labels["app"]]

    def pods(self):
        return [pod for app in self.by_name.values() for pod in app.pods.values()]

    def pods_on(self, node_name):
        return [pod for app in self.by_name.values() for pod in app.pods.values() if pod.spec.node_name == node_name]

    def current(self, pod):
        return found if (found := self.of(pod).pods.get(pod.name)) and found.uid == pod.uid else None

    def save(self, pod, **metadata):
        pod = replace(pod, metadata=replace(pod.metadata, resource_version=self.cluster.next_version(), **metadata))
        self.of(pod).pods[pod.name] = pod
        self._announce(pod, False)
        return pod

    def remove(self, pod):
        if pod := self.current(pod):
            del self.of(pod).pods[pod.name]
            self._announce(pod, True)

    def _announce(self, pod, is_deleted):
        self.cluster.announce("pods", pod, is_deleted)
        self.count(self.of(pod))
        self.changed()

    def count(self, app):
        """As the disruption controller does."""
        if app.max_unavailable is None:
            return
        healthy, desired = len(app.serving()), max(0, app.replicas - app.max_unavailable)
        status = BudgetStatus(0, max(0, healthy - desired), healthy, desired, app.replicas)
        if app.budget is None or app.budget.status != status:
            metadata = Metadata(app.name, NAMESPACE, f"uid-budget-{app.name}", self.cluster.next_version())
            app.budget = PodDisruptionBudget(metadata, BudgetSpec(Selector(app.labels), app.max_unavailable), status)
            self.cluster.announce("budgets", app.budget, False)

    def terminate(self, pod):
        """A graceful deletion. Only a live kubelet ends it."""
        if not pod.spec.node_name:
            self.remove(pod)
        elif not pod.is_deleting:
            pod = self.save(pod, deletion_timestamp=self.timeline.stamp(), deletion_grace_period_seconds=1)
            self.timeline.after(1, self._kubelet, pod)

    def evict(self, pod):
        self.terminate(replace(pod, status=replace(pod.status, conditions=(*pod.status.conditions, EVICTED))))

    def node_went_silent(self, name):
        for pod in self.pods_on(name):
            if pod.is_ready:
                status = self._running(False)
                others = [one for one in pod.status.conditions if one.type != names.READY]
                self.save(replace(pod, status=replace(status, conditions=(*status.conditions, *others))))

    def node_came_up(self, name):
        self.node_went_silent(name)  # every container starts anew
        for pod in self.pods_on(name):
            self.timeline.after(self.of(pod).start, self._kubelet, pod)

    def allow_starts(self, app):
        app.can_start = True
        for pod in list(app.pods.values()):
            self._kubelet(pod)

    def _running(self, is_ready):
        ready = Condition(names.READY, str(is_ready), last_transition_time=self.timeline.stamp())
        return PodStatus((ready,), "Running")

    def _kubelet(self, pod):
        if (pod := self.current(pod)) is None or pod.spec.node_name not in self.cluster.running:
            return
        if pod.is_deleting:
            self.remove(pod)
        elif not pod.is_ready:
            self.save(replace(pod, status=self._running(True) if self.of(pod).can_start else CANNOT_PULL))

    def changed(self):
        if not self._is_due:
            self._is_due = True
            self.timeline.after(0.05, self._control)

    def _control(self):
        nodes = self.cluster.nodes
        for app in self.by_name.values():
            for pod in list(app.pods.values()):
                if not pod.spec.node_name:
                    self._schedule(app, pod)
                elif pod.spec.node_name not in nodes:  # the pod garbage collector
                    self.remove(pod)
            {"Deployment": self._replica_set, "StatefulSet": self._stateful_set}.get(app.kind, self._daemon_set)(app)
        self._is_due = False

    def _replica_set(self, app):
        attached = [pod for pod in app.pods.values() if not pod.is_deleting and not pod.is_detached]
        for _ in range(app.replicas - len(attached)):
            self._schedule(app, self._new(app, f"{app.name}-{self.cluster.next_version()}"))
        for pod in sorted(attached, key=lambda pod: (not pod.is_ready, pod.created_at))[app.replicas :]:
            self.terminate(pod)

    def _stateful_set(self, app):
        for name in (f"{app.name}-{number}" for number in range(app.replicas)):
            if name not in app.pods:
                self._schedule(app, self._new(app, name))

    def _daemon_set(self, app):
        for node in self.cluster.nodes:
            if (name := f"{app.name}-{node}") not in app.pods:
                self._bind(app, replace(self._new(app, name), spec=PodSpec(priority=SYSTEM_CRITICAL_PRIORITY)), node)

    def _new(self, app, name):
        labels = app.labels | ({names.POD_TEMPLATE_HASH: HASH} if app.kind == "Deployment" else {})
        uid, now = f"pod-{self.cluster.next_version()}", self.timeline.stamp()
        metadata = Metadata(name, NAMESPACE, uid, creation_timestamp=now, labels=labels, owner_references=(app.owner,))
        return Pod(metadata, PodSpec(termination_grace_period_seconds=1))

    def _schedule(self, app, pod):
        def rank(node):
            return bool(node.spec.taints), sum(one.spec.node_name == node.name for one in app.pods.values())

        fit = [node for node in self.cluster.nodes.values() if node.is_ready and not node.spec.unschedulable]
        if fit:
            self._bind(app, pod, min(fit, key=rank).name)
        elif pod.status is not UNSCHEDULABLE:
            self.save(replace(pod, status=UNSCHEDULABLE))

    def _bind(self, app, pod, node_name):
        pod = self.save(replace(pod, spec=replace(pod.spec, node_name=node_name), status=PodStatus()))
        self.timeline.after(app.start, self._kubelet, pod)
