"""A world whose nodes run virtual machines, in which the test plays the OpenStack-facing controllers.

Names are spelt out here, not imported, because other programs rely on them.
"""

from pathlib import Path

import yaml

from lifecycle.kube import paths
from lifecycle.kube.api import APPLY, Json
from lifecycle.kube.errors import ApiError
from lifecycle.model.hypervisor import signal_name
from nodelife.manifests import Definition
from nodelife.sandbox.pods import timestamp
from nodelife.sandbox.stage import SERVICE_USER
from nodelife.waiting import until
from tests import upstream
from tests.world import World

CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/hypervisors.kvm.cloud.sap"
HYPERVISORS = "/apis/kvm.cloud.sap/v1/hypervisors"
BUDGETS = "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets"
DEPLOYMENTS = "/apis/apps/v1/namespaces/kube-system/deployments"
PODS = "/api/v1/namespaces/kube-system/pods"
FLEET = paths.of(paths.FLEETS, "cluster")

VIRT_DRIVER = "nova.openstack.cloud.sap/virt-driver"
LIFECYCLE = "cobaltcore.cloud.sap/node-hypervisor-lifecycle"
SIGNAL = "cobaltcore-maintenance-controller"
OFFBOARDING = {"key": "kvm.cloud.sap/offboarding", "effect": "NoExecute"}
OPENSTACK = "openstack"  # the field manager of what the test reports


def install_crd(api):
    real = upstream.file_of("kvm.cloud.sap", "Hypervisor")
    file = real if real.exists() else Path(__file__).with_name("crd.yaml")
    api.patch(CRD, yaml.safe_load(file.read_text()), Json, content_type=APPLY, force=True)
    until(lambda: api.get(CRD, Definition).is_established, what="the Hypervisor CRD")


def configure(stage, **settings):
    stage.box.api.patch(FLEET, {"spec": {"hypervisors": settings}}, Json)


def wait_watched(stage):
    sql = """SELECT count(*) FROM streams WHERE seeing_since IS NOT NULL AND position ~ '^[0-9]+$'
             AND name IN ('Hypervisor', 'hosts', 'signal-budgets', 'signal-deployments', 'nodes')"""
    until(lambda: stage.query(sql)[0][0] == 5, what="the hypervisor streams")


def conditions_of(found):
    return {one["type"]: one for one in found.get("status", {}).get("conditions", [])}


class Hosts(World):
    def __exit__(self, *_):
        for node in self.members():
            if node.metadata.finalizers:
                self.change_node(node.name, metadata={"finalizers": None})
        super().__exit__()
        # The garbage collector takes up to 30 s to learn of a new CRD.
        for collection in (HYPERVISORS, DEPLOYMENTS, BUDGETS):
            self.api.call("DELETE", collection)

    # Setting the scene.

    def host(self, labels=None, **options):
        """A node that has opted in to the lifecycle, once its Deployment and budget are there."""
        node = self.node({VIRT_DRIVER: "kvm", LIFECYCLE: "true", **(labels or {})}, **options)
        self.wait_signals(node, 1)
        return node

    def busy_host(self, **options):
        """A host that is onboarded and runs two virtual machines."""
        node = self.host(**options)
        self.report(node, guests=2, Onboarding="False/Succeeded")
        self.wait_protected(node)
        return node

    def change_node(self, node, **patch):
        return self.api.patch(paths.of(paths.NODES, node), patch, Json)

    def change_spec(self, node, **spec):
        return self.api.patch(f"{HYPERVISORS}/{node}", {"spec": spec}, Json)

    def report(self, node, guests=None, **conditions):
        """One status write. A condition is `Status/Reason`, or None to remove it."""

        def written():
            found = self.hypervisor(node)
            merged = conditions_of(found)
            for kind, value in conditions.items():
                status, _, reason = (value or "").partition("/")
                said = {"status": status, "reason": reason or "Testing", "message": "", "observedGeneration": 1}
                merged[kind] = value and {"type": kind, "lastTransitionTime": timestamp(), **said}
            status = {"conditions": list(filter(None, merged.values()))}
            if guests is not None:
                instances = [{"id": str(number), "name": f"vm-{number}", "active": True} for number in range(guests)]
                status |= {"numInstances": guests, "instances": instances}
            body = {"metadata": {"resourceVersion": found["metadata"]["resourceVersion"]}, "status": status}
            path, query = f"{HYPERVISORS}/{node}/status", {"fieldManager": OPENSTACK}
            try:
                return self.api.call("PATCH", path, query=query, body=body, content_type="application/merge-patch+json")
            except ApiError as error:
                if error.code != 409:
                    raise

        until(written, what=f"the status of {node} to be written")

    def evict(self, node):
        self.report(node, guests=0, Evicting="False/Succeeded")

    # Looking.

    def hypervisor(self, node):
        return self.api.find(f"{HYPERVISORS}/{node}", Json)

    def maintenance(self, node):
        return self.hypervisor(node)["spec"].get("maintenance")

    def budget(self, node):
        return self.api.find(f"{BUDGETS}/{signal_name(node)}", Json)

    def deployment(self, node):
        return self.api.find(f"{DEPLOYMENTS}/{signal_name(node)}", Json)

    def signals(self, node):
        """The budget's minAvailable and the Deployment's replicas."""
        budget, deployment = self.budget(node), self.deployment(node)
        return budget and budget["spec"].get("minAvailable"), deployment and deployment["spec"]["replicas"]

    def signal_pods(self, node):
        """Whether each is Ready, by name."""
        found = self.api.items(PODS, Json, {"fieldSelector": f"spec.nodeName={node}", "labelSelector": SIGNAL})
        return {pod["metadata"]["name"]: conditions_of(pod).get("Ready", {}).get("status") == "True" for pod in found}

    def taints(self, node):
        return self.box.node(node)["spec"].get("taints", [])

    def writes_since(self, offset):
        """Of the service, to this world's objects. Events are only an echo."""
        made = (one for one in self.box.requests(offset) if one.user == SERVICE_USER and one.is_write)
        return [one for one in made if self.name in one.name and one.resource != "events"]

    # Waiting.

    def wait_hypervisor(self, node):
        return until(lambda: self.hypervisor(node), what=f"the Hypervisor {node}")

    def wait_maintenance(self, node, value):
        until(lambda: self.maintenance(node) == value, what=f"the maintenance of {node} to be {value}")

    def wait_signals(self, node, pods):
        until(lambda: self.signals(node) == (pods, pods), what=f"the budget and Deployment of {node} to say {pods}")

    def wait_protected(self, node):
        def is_protected():
            is_counted = self.budget(node).get("status", {}).get("currentHealthy") == 1
            return is_counted and list(self.signal_pods(node).values()) == [True]

        until(is_protected, what=f"one Ready pod under the budget of {node}")

    def wait_reconciled(self, node):
        """Until the service has seen the Hypervisor as it is now, and has nothing due."""
        version = int(self.hypervisor(node)["metadata"]["resourceVersion"])
        sql = "SELECT CAST(position AS bigint) FROM streams WHERE name = 'Hypervisor'"
        until(lambda: self.stage.query(sql)[0][0] >= version, what=f"the watcher to see {node}")
        self.stage.wait_idle()
