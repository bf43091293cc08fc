"""Puts pods, their controllers and their disruption budgets in the sandbox."""

import signal
import time
from typing import Unpack

from lifecycle.kube.api import STRATEGIC, Json
from lifecycle.kube.errors import ApiError
from nodelife.sandbox import manifests, pods, settling
from nodelife.sandbox.control_plane import ControlPlane
from nodelife.sandbox.hosts import Hosts
from nodelife.sandbox.manifests import PodOptions
from nodelife.sandbox.pods import Pod
from nodelife.waiting import until

# An unschedulable pod or a failing budget is often only a controller's stale cache. After this long, believe it.
PATIENCE_SECONDS = 3


class Workloads(ControlPlane):
    """Each pod gets the label app=<name>. `spec` and `pod_spec` are merged into what would be sent without them."""

    def add_namespace(self, name: str, labels: dict[str, str] | None = None) -> Json:
        """Create the namespace unless it exists."""
        try:
            return self.api.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}}, Json)
        except ApiError as error:
            if error.code != 409:
                raise
        return self.api.get(f"/api/v1/namespaces/{name}", Json)

    def add_deployment(
        self, namespace: str, name: str, replicas: int = 1, *, spec: Json | None = None, **options: Unpack[PodOptions]
    ) -> Json:
        return self._add_workload("deployments", namespace, name, {"replicas": replicas}, spec, options)

    def add_statefulset(
        self, namespace: str, name: str, replicas: int = 1, *, spec: Json | None = None, **options: Unpack[PodOptions]
    ) -> Json:
        defaults = {"replicas": replicas, "serviceName": name, "podManagementPolicy": "Parallel"}
        return self._add_workload("statefulsets", namespace, name, defaults, spec, options)

    def add_daemonset(
        self, namespace: str, name: str, *, spec: Json | None = None, **options: Unpack[PodOptions]
    ) -> Json:
        return self._add_workload("daemonsets", namespace, name, {}, spec, options)

    def add_pod(
        self, namespace: str, name: str, node: str | None, *, owner: Json | None = None, **options: Unpack[PodOptions]
    ) -> Json:
        """A pod on `node`, or with None wherever the scheduler puts it."""
        own = {"name": name, "ownerReferences": [manifests.owner_reference(owner)] if owner else []}
        placement = {"nodeName": node} if node else {}
        body = manifests.merged(manifests.template(name, options), {"metadata": own, "spec": placement})
        return self.api.create(f"/api/v1/namespaces/{namespace}/pods", body, Json)

    def add_budget(
        self,
        namespace: str,
        name: str,
        app: str | None = None,
        max_unavailable: int | str | None = None,
        min_available: int | str | None = None,
        spec: Json | None = None,
    ) -> Json:
        """A budget over the pods of `app` (by default `name`). Returns once its controller has seen it."""
        path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
        defaults = {
            "selector": {"matchLabels": {"app": app or name}},
            "maxUnavailable": max_unavailable,
            "minAvailable": min_available,
        }
        budget = self.api.create(path, {"metadata": {"name": name}, "spec": defaults | (spec or {})}, Json)
        if not self.controller_manager.running:
            return budget

        def observed() -> Json | None:
            found = self.api.get(f"{path}/{name}", Json)
            return found if found["status"].get("conditions") else None

        return until(observed, what=f"the status of budget {namespace}/{name}")

    def pods(self, namespace: str | None = None, node: str | None = None) -> list[Json]:
        path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
        return self.api.items(path, Json, {"fieldSelector": f"spec.nodeName={node}"} if node else None)

    def wait_ready(self, namespace: str, seconds: float = 60) -> None:
        """Wait until every pod that can be Ready is, and the status of each workload and budget says so."""
        began, waiting = time.monotonic(), ""

        def settled() -> bool:
            nonlocal waiting
            if not self.kubelet.running:
                raise self.kubelet.failure("is not running")
            waiting = settling.first_unsettled(
                self.api,
                namespace,
                hosts=Hosts(self._down),
                controllers=self.controllers,
                patient=time.monotonic() - began < PATIENCE_SECONDS,
            )
            return not waiting

        try:
            until(settled, seconds)
        except TimeoutError:
            raise TimeoutError(f"waited {seconds:g} s for {waiting} in namespace {namespace}") from None

    def set_pulls(self, namespace: str, *, work: bool) -> None:
        """While they do not, as when a registry is down, no new pod of the namespace starts."""
        Hosts(self._down).set_pulls(namespace, work=work)
        self.kubelet.send(signal.SIGUSR1)

    def set_pod_ready(self, namespace: str, name: str, ready: bool) -> None:
        self._report(namespace, name, "Running", ready, {pods.READY: str(ready).lower()})

    def finish_pod(self, namespace: str, name: str, phase: str = "Succeeded") -> None:
        self._report(namespace, name, phase, False, {})

    def _report(self, namespace: str, name: str, phase: str, ready: bool, annotations: dict[str, str]) -> None:
        def written() -> bool:
            pod = self.api.get(f"/api/v1/namespaces/{namespace}/pods/{name}", Pod)
            metadata = {"resourceVersion": pod.metadata.resource_version, "annotations": annotations}
            host = Hosts(self._down).of(pod.spec.node_name, namespace)
            patch = {"metadata": metadata, "status": pods.status(pod, phase, host, ready=ready)}
            try:
                self.api.patch(f"{pod.path}/status", patch, Pod, content_type=STRATEGIC)
            except ApiError as error:
                if error.code != 409:
                    raise
                return False
            return True

        until(written, what=f"a turn to write the status of pod {namespace}/{name}")

    def _add_workload(
        self, resource: str, namespace: str, name: str, defaults: Json, spec: Json | None, options: PodOptions
    ) -> Json:
        template = manifests.template(name, options)
        selector = {"matchLabels": {"app": template["metadata"]["labels"]["app"]}}
        body = {
            "metadata": {"name": name, "labels": template["metadata"]["labels"]},
            "spec": manifests.merged({**defaults, "selector": selector, "template": template}, spec),
        }
        return self.api.create(f"/apis/apps/v1/namespaces/{namespace}/{resource}", body, Json)
