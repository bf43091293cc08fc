"""A MachineDeployment whose Machines are a world's nodes, with the least infrastructure provider that will serve."""

import base64

from lifecycle.kube.api import Json
from nodelife.sandbox.manifests import owner_reference
from nodelife.waiting import until
from tests.neighbours.loop import Loop, change, is_deleting
from tests.upstream import apply_crd, stand_in

GROUP, INFRASTRUCTURE, CONTROL_PLANE = (f"{part}cluster.x-k8s.io" for part in ("", "infrastructure.", "controlplane."))
OLD, NEW = "v1.34.2", "v1.34.3"
FINALIZER = "sandbox.nodelife.dev/machine"
_OWN_KINDS = {
    "SandboxCluster": INFRASTRUCTURE,
    "SandboxMachine": INFRASTRUCTURE,
    "SandboxMachineTemplate": INFRASTRUCTURE,
    "SandboxControlPlane": CONTROL_PLANE,
}


def install_infrastructure(api):
    for kind, group in _OWN_KINDS.items():
        crd = stand_in(group, kind, "v1beta2")
        crd["metadata"]["labels"] = {f"{GROUP}/v1beta2": "v1beta2"}
        apply_crd(api, crd)


class MachinePool(Loop):
    """`management` is the sandbox that has the Machines."""

    def __init__(self, world, management):
        self.world, self.box, self.name, self.api = world, world.box, world.name, management.api
        self.labels = {f"{GROUP}/cluster-name": self.name, f"{GROUP}/deployment-name": self.name}
        management.add_namespace(self.name)

    def path(self, kind, name=""):
        return f"/apis/{_OWN_KINDS.get(kind, GROUP)}/v1beta2/namespaces/{self.name}/{kind.lower()}s/{name}".rstrip("/")

    def create(self, kind, spec, name=None, owner=None, **metadata):
        metadata |= {"name": name or self.name, "ownerReferences": [owner_reference(owner)] if owner else []}
        body = {
            "apiVersion": f"{_OWN_KINDS.get(kind, GROUP)}/v1beta2",
            "kind": kind,
            "metadata": metadata,
            "spec": spec,
        }
        return self.api.create(self.path(kind), body, Json)

    def all(self, kind):
        return self.api.items(self.path(kind), Json)

    # Acting as a user.

    def start(self, size, strategy="RollingUpdate"):
        """Returns the names of its nodes."""
        self._add_cluster()
        self.create("SandboxMachineTemplate", {"template": {"spec": {"size": "small"}}})
        machine = {
            "clusterName": self.name,
            "version": OLD,
            "bootstrap": {"dataSecretName": "join"},
            "infrastructureRef": {"apiGroup": INFRASTRUCTURE, "kind": "SandboxMachineTemplate", "name": self.name},
        }
        pace = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}} if strategy == "RollingUpdate" else {}
        spec = {"clusterName": self.name, "replicas": size, "selector": {"matchLabels": self.labels}}
        spec |= {"template": {"metadata": {"labels": self.labels}, "spec": machine}}
        skipped = {f"machineset.{GROUP}/skip-preflight-checks": "All"}
        rollout = {"rollout": {"strategy": {"type": strategy, **pace}}}
        self.create("MachineDeployment", spec | rollout, labels=self.labels, annotations=skipped)
        return self.wait_settled(size)

    def _add_cluster(self):
        """Stand-ins need none."""

    def add_health_check(self, seconds):
        checks = {"unhealthyNodeConditions": [{"type": "Ready", "status": "Unknown", "timeoutSeconds": seconds}]}
        spec = {"clusterName": self.name, "selector": {"matchLabels": self.labels}, "checks": checks}
        self.create("MachineHealthCheck", spec, labels={f"{GROUP}/cluster-name": self.name})

    def upgrade(self):
        self.api.patch(
            self.path("MachineDeployment", self.name), {"spec": {"template": {"spec": {"version": NEW}}}}, Json
        )

    def delete_machine(self, node):
        self.api.delete(self.path("Machine", node), uid=None)

    # Looking. A Node has the name of its Machine.

    def size(self):
        return self.api.get(self.path("MachineDeployment", self.name), Json)["spec"]["replicas"]

    def annotations(self, node):
        return self.api.get(self.path("Machine", node), Json)["metadata"].get("annotations", {})

    def wait_settled(self, size, without=(), seconds=90):
        def settled():
            machines = self.all("Machine")
            running = {one.get("status", {}).get("nodeRef", {}).get("name") for one in machines if not is_deleting(one)}
            nodes = {node.name for node in self.world.members() if f"{GROUP}/machine" in node.annotations}
            return sorted(nodes) if running == nodes and len(machines) == len(nodes - set(without)) == size else None

        return until(settled, seconds, f"{size} machines, none of them {without}")

    def boot(self, name, version):
        if self.box.node(name) is None:
            self.box.add_node(name, {"pool": self.name}, kubelet_version=version)

    def switch_off(self, name):
        if (node := self.world.get(name)) and not node.is_silent:
            self.box.kill_node(name)


class RealMachinePool(MachinePool):
    """Cluster API's own manager does the rest."""

    def _add_cluster(self):
        kubeconfig = {"value": base64.b64encode(self.box.kubeconfig.read_bytes()).decode()}
        metadata = {"name": f"{self.name}-kubeconfig", "labels": {f"{GROUP}/cluster-name": self.name}}
        self.api.create(f"/api/v1/namespaces/{self.name}/secrets", {"metadata": metadata, "data": kubeconfig}, Json)
        spec = {"controlPlaneEndpoint": {"host": "sandbox", "port": 1}}
        for field, kind, status in (
            ("infrastructureRef", "SandboxCluster", {"initialization": {"provisioned": True}}),
            ("controlPlaneRef", "SandboxControlPlane", {"initialization": {"controlPlaneInitialized": True}}),
        ):
            self.create(kind, {"size": "small"})
            status = status | {"externalManagedControlPlane": True}
            self.api.patch(self.path(kind, f"{self.name}/status"), {"status": status}, Json)
            spec[field] = {"apiGroup": _OWN_KINDS[kind], "kind": kind, "name": self.name}
        self.create("Cluster", spec)

    def step(self):
        for host in self.all("SandboxMachine"):
            name = host["metadata"]["name"]
            path = self.path("SandboxMachine", name)
            if is_deleting(host):
                self.switch_off(name)
                change(self.api, path, host, metadata={"finalizers": None})
            elif "status" not in host and (machine := self.api.find(self.path("Machine", name), Json)):
                self.boot(name, machine["spec"]["version"])
                change(
                    self.api, path, host, metadata={"finalizers": [FINALIZER]}, spec={"providerID": f"sandbox://{name}"}
                )
                self.api.patch(f"{path}/status", {"status": {"initialization": {"provisioned": True}}}, Json)

    def __exit__(self, *arguments):
        super().__exit__(*arguments)
        self.api.patch(self.path("Cluster", self.name), {"spec": {"paused": True}}, Json)
