"""Makes the writes that Cluster API's core manager makes, in its order. The same tests run beside both."""

import secrets
import time

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from tests.neighbours.loop import (
    add_taint,
    change,
    client,
    condition,
    evict,
    is_deleting,
    is_of_a_daemon_set,
    set_conditions,
)
from tests.neighbours.machine_pool import GROUP, MachinePool


def _is_picked(machine):
    return f"{GROUP}/delete-machine" in machine["metadata"].get("annotations", {})


class StandInMachinePool(MachinePool):
    def __init__(self, world, management):
        super().__init__(world, management)
        self.workload, self.silent_since, self.health_timeout = client(world.box, "manager"), {}, None

    def add_health_check(self, seconds):
        self.health_timeout = seconds

    def step(self):
        for deployment in self.all("MachineDeployment"):
            sets, machines = self.all("MachineSet"), self.all("Machine")
            version = deployment["spec"]["template"]["spec"]["version"]
            for machine in machines:
                self._delete(machine) if is_deleting(machine) else self._tend(machine, version)
            self._size_sets(deployment, sets, self.all("Machine"), version)
            for one in self.all("MachineSet"):
                self._size_set(one, deployment, version)

    def _size_sets(self, deployment, sets, machines, version):
        size, path = deployment["spec"]["replicas"], self.path("MachineDeployment", self.name)
        old = [one for one in machines if one["spec"]["version"] != version]
        rolling = (
            condition("RollingOut", True, "RollingOut") if old else condition("RollingOut", False, "NotRollingOut")
        )
        set_conditions(self.api, path, deployment, rolling)
        if all(one["spec"]["template"]["spec"]["version"] != version for one in sets):
            spec = {key: deployment["spec"][key] for key in ("clusterName", "selector", "template")}
            self.create("MachineSet", spec | {"replicas": 0}, f"{self.name}-{secrets.token_hex(2)}", deployment)
            return
        is_surging = deployment["spec"]["rollout"]["strategy"]["type"] == "RollingUpdate"
        staying = sum(not is_deleting(one) for one in old)
        joined = sum("nodeRef" in one.get("status", {}) for one in machines if one not in old)
        for one in sets:
            if one["spec"]["template"]["spec"]["version"] == version:
                wanted = min(size, size + is_surging - (len(old) if is_surging else staying))
            else:
                wanted = min(one["spec"]["replicas"], max(0, size - joined) if is_surging else staying)
            if wanted != one["spec"]["replicas"]:
                change(self.api, self.path("MachineSet", one["metadata"]["name"]), one, spec={"replicas": wanted})

    def _size_set(self, machine_set, deployment, version):
        name, spec = machine_set["metadata"]["name"], machine_set["spec"]
        own = [one for one in self.all("Machine") if one["metadata"]["ownerReferences"][0]["name"] == name]
        staying = sorted((one for one in own if not is_deleting(one)), key=_is_picked)
        is_surging = deployment["spec"]["rollout"]["strategy"]["type"] == "RollingUpdate"
        if len(staying) > spec["replicas"]:
            self.delete_machine(staying[-1]["metadata"]["name"])
        elif len(own) < spec["replicas"] and (is_surging or spec["template"]["spec"]["version"] == version):
            new = f"{name}-{secrets.token_hex(2)}"
            machine = spec["template"]["spec"] | {"providerID": f"sandbox://{new}"}
            self.create("Machine", machine, new, machine_set, finalizers=[f"machine.{GROUP}"])

    def _tend(self, machine, version):
        name = machine["metadata"]["name"]
        path, node = self.path("Machine", name), self.box.node(name)
        if "nodeRef" not in machine.get("status", {}):
            self.boot(name, machine["spec"]["version"])
            annotations = {f"{GROUP}/machine": name, f"{GROUP}/cluster-namespace": self.name}
            self.workload.patch(paths.of(paths.NODES, name), {"metadata": {"annotations": annotations}}, Json)
            change(self.api, f"{path}/status", machine, status={"nodeRef": {"name": name}})
            return
        if node and (own := machine["spec"]["version"]) != version:
            outdated = condition("UpToDate", False, "NotUpToDate", f"* Version {own}, {version} required")
            set_conditions(self.api, path, machine, outdated)
            add_taint(self.workload, node, f"node.{GROUP}/outdated-revision", "PreferNoSchedule")
        if self.health_timeout is None or f"{GROUP}/skip-remediation" in machine["metadata"].get("annotations", {}):
            return
        is_silent = node and self.world.condition(name, "Ready").get("status") == "Unknown"
        since = self.silent_since[name] = self.silent_since.get(name) or time.monotonic() if is_silent else None
        if node is None or (since and since + self.health_timeout < time.monotonic()):
            why = "Health check failed:\n  * Condition Ready on Node is reporting status Unknown"
            set_conditions(self.api, path, machine, condition("HealthCheckSucceeded", False, "UnhealthyNode", why))
            self.delete_machine(name)

    def _delete(self, machine):
        name = machine["metadata"]["name"]
        path, node = self.path("Machine", name), self.world.get(name)
        if node and not node.spec.unschedulable:
            self.workload.patch(paths.of(paths.NODES, name), {"spec": {"unschedulable": True}}, Json)
            return
        pods = [pod for pod in self.box.pods(node=name) if not is_of_a_daemon_set(pod)] if node else []
        pods = [pod for pod in pods if pod["metadata"]["labels"].get(f"{GROUP}/drain") != "skip"]
        if pods := [pod for pod in pods if not (is_deleting(pod) and node.is_silent)]:
            listed = ", ".join(f"{pod['metadata']['namespace']}/{pod['metadata']['name']}" for pod in pods)
            message = f"Drain not completed yet:\n* Pod {listed}: cannot evict pod"
            set_conditions(self.api, path, machine, condition("Deleting", True, "DrainingNode", message))
            for pod in pods:
                evict(self.workload, pod)
            return
        self.switch_off(name)
        self.workload.delete(paths.of(paths.NODES, name), uid=None)
        self.api.patch(path, {"metadata": {"finalizers": None}}, Json)
