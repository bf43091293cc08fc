"""A Karpenter NodePool whose nodes are a world's, and a stand-in that makes Karpenter's writes in its order."""

import secrets
import time

from lifecycle.kube import paths
from lifecycle.kube.api import APPLY, STRATEGIC, Json
from lifecycle.kube.errors import ApiError
from lifecycle.providers.karpenter import NODE_CLAIMS, NODE_POOLS
from nodelife.sandbox.manifests import owner_reference
from nodelife.sandbox.pods import timestamp
from nodelife.waiting import until
from tests.neighbours.loop import (
    Loop,
    add_taint,
    change,
    client,
    condition,
    evict,
    is_deleting,
    is_of_a_daemon_set,
    set_conditions,
)

FINALIZER, DISRUPTED, DO_NOT_DISRUPT = (
    f"karpenter.sh/{name}" for name in ("termination", "disrupted", "do-not-disrupt")
)
INSTANCE_TYPE = "c-4x-amd64-linux"
NODE_CLASS = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}


def add_node_class(api):
    """What the real Karpenter needs before it makes any node."""
    version = f"{NODE_CLASS['group']}/v1alpha1"
    body = {"apiVersion": version, "kind": NODE_CLASS["kind"], "metadata": {"name": "default"}, "spec": {}}
    api.patch(f"/apis/{version}/kwoknodeclasses/default", body, Json, content_type=APPLY)


class NodePool(Loop):
    def __init__(self, world):
        self.world, self.box, self.api, self.name = world, world.box, world.api, world.name
        self.labels = {"pool": self.name, "karpenter.sh/nodepool": self.name}
        self.kernel = "1"  # of the nodes that join from now on

    def start(self, size, *, is_static=False, **options):
        """Each node runs one pod of the app web. Returns their names."""
        requirements = [{"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}]
        if is_static:  # the kwok provider does not pick a type by itself
            requirements += [{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [INSTANCE_TYPE]}]
        template = {"metadata": {"labels": {"pool": self.name}}}
        template["spec"] = {"nodeClassRef": NODE_CLASS, "requirements": requirements}
        disruption = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}
        spec = {"template": template, "disruption": disruption} | ({"replicas": size} if is_static else {})
        body = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": self.name}, "spec": spec}
        self.api.create(NODE_POOLS, body, Json)
        apart = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}
        affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
        if not is_static:
            self.world.app("web", size, pod_spec={"affinity": affinity}, **options)
        return self.wait_settled(size)

    def claims(self):
        return self.api.items(NODE_CLAIMS, Json, {"labelSelector": f"karpenter.sh/nodepool={self.name}"})

    def drift(self):
        change = {"spec": {"template": {"metadata": {"labels": {"image": "new"}}}}}
        self.api.patch(paths.of(NODE_POOLS, self.name), change, Json)

    def delete_claim(self, node):
        """As an expiry does, shield or not."""
        self.api.delete(paths.of(NODE_CLAIMS, self.world.get(node).metadata.owner_references[0].name), uid=None)

    def wait_settled(self, size, without=(), seconds=120):
        def settled():
            nodes = self.world.members()
            joined = {node.name for node in nodes if node.is_ready and FINALIZER in node.metadata.finalizers}
            is_running = all(pod["status"]["phase"] == "Running" for pod in self.box.pods(self.name))
            claims = self.claims()
            is_sized = len(nodes) == len(claims) == len(joined - set(without)) == size
            return sorted(joined) if is_sized and is_running and not any(map(is_deleting, claims)) else None

        return until(settled, seconds, f"{size} nodes, none of them {without}")

    def __exit__(self, *arguments):
        super().__exit__(*arguments)
        self.api.delete(paths.of(NODE_POOLS, self.name), uid=None)
        for collection in (NODE_CLAIMS, paths.NODES):
            for one in self.api.items(collection, Json, {"labelSelector": f"pool={self.name}"}):
                path = paths.of(collection, one["metadata"]["name"])
                self.api.delete(path, uid=None)
                try:
                    self.api.patch(path, {"metadata": {"finalizers": None}}, Json)
                except ApiError as error:
                    if error.code != 404:  # Karpenter may be quicker
                        raise


class RealNodePool(NodePool):
    """Karpenter's kwok provider makes Nodes, and this reports for their kubelets."""

    consolidation_seconds = 45  # it looks every 10 s, and checks again after 15 s

    def step(self):
        for node in self.world.members():
            if not node.boot_id:
                info = {"bootID": secrets.token_hex(8), "kubeletVersion": "v1.34.3", "kernelVersion": self.kernel}
                ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp()}
                status = {"status": {"nodeInfo": info, "conditions": [ready]}}
                self.api.patch(f"{paths.of(paths.NODES, node.name)}/status", status, Json, content_type=STRATEGIC)


class StandInNodePool(NodePool):
    consolidation_seconds = 2
    DRAIN_SECONDS = 1  # at least; Karpenter takes 5

    def __init__(self, world):
        super().__init__(world)
        self.own, self.since = client(world.box, "karpenter"), {}

    def _has_lasted(self, what, holds, seconds):
        since = self.since[what] = self.since.get(what) or time.monotonic() if holds else None
        return holds and since + seconds < time.monotonic()

    def step(self):
        if (pool := self.api.find(paths.of(NODE_POOLS, self.name), Json)) is None:
            return
        claims, pods = self.claims(), self.box.pods(self.name)
        pending = sum(not pod["spec"].get("nodeName") for pod in pods)
        for claim in claims:
            path, node = paths.of(NODE_CLAIMS, claim["metadata"]["name"]), self.box.node(claim["metadata"]["name"])
            here = [pod for pod in pods if pod["spec"].get("nodeName") == claim["metadata"]["name"]]
            if is_deleting(claim) or node is None or is_deleting(node):
                self._end(path, claim, node, here)
            elif pending and self._has_room(node, here):
                # Karpenter nominates such a node for a pod: it launches no other, and does not consolidate this one.
                pending, self.since[path] = pending - 1, None
            elif not any(map(is_deleting, claims)):
                self._disrupt(pool, path, claim, node, here)
        is_short = sum(not is_deleting(one) for one in claims) < pool["spec"].get("replicas", 0)
        if is_short or ("replicas" not in pool["spec"] and self._has_lasted("pending", pending > 0, 0.5)):
            self.since["pending"] = None
            self._launch(pool)

    def _has_room(self, node, pods):
        is_ready = any((one["type"], one["status"]) == ("Ready", "True") for one in node["status"]["conditions"])
        return is_ready and not node["spec"].get("unschedulable") and all(map(is_of_a_daemon_set, pods))

    def _launch(self, pool):
        name = f"{self.name}-{secrets.token_hex(3)}"
        labels = self.labels | pool["spec"]["template"]["metadata"]["labels"]
        metadata = {"name": name, "labels": labels, "finalizers": [FINALIZER]}
        body = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata}
        claim = self.own.create(NODE_CLAIMS, body | {"spec": pool["spec"]["template"]["spec"]}, Json)
        self.box.add_node(name, labels, kernel_version=self.kernel)
        registered = {"finalizers": [FINALIZER], "ownerReferences": [owner_reference(claim)]}
        self.own.patch(paths.of(paths.NODES, name), {"metadata": registered}, Json, content_type=STRATEGIC)
        status = {"nodeName": name, "providerID": f"sandbox://{name}"}
        self.own.patch(f"{paths.of(NODE_CLAIMS, name)}/status", {"status": status}, Json)

    def _disrupt(self, pool, path, claim, node, pods):
        is_shielded = any(one["metadata"].get("annotations", {}).get(DO_NOT_DISRUPT) == "true" for one in (node, *pods))
        is_empty = "replicas" not in pool["spec"] and all(map(is_of_a_daemon_set, pods))
        is_drifted = claim["metadata"]["labels"].get("image") != pool["spec"]["template"]["metadata"]["labels"].get(
            "image"
        )
        if self._has_lasted(path, (is_empty or is_drifted) and not is_shielded, 1):
            reason = "Empty" if is_empty else "Drifted"
            add_taint(self.own, node, DISRUPTED, "NoSchedule")
            set_conditions(self.own, path, claim, condition("DisruptionReason", True, reason, reason))
            self.own.delete(path, uid=None)

    def _end(self, path, claim, node, pods):
        if not is_deleting(claim):
            self.own.delete(path, uid=None)
        elif node is None:
            self.own.patch(path, {"metadata": {"finalizers": None}}, Json)
        elif not is_deleting(node):
            self.own.delete(paths.of(paths.NODES, node["metadata"]["name"]), uid=None)
        elif FINALIZER in (finalizers := node["metadata"]["finalizers"]):
            add_taint(self.own, node, DISRUPTED, "NoSchedule")
            is_silent = self.world.get(node["metadata"]["name"]).is_silent
            for pod in (one for one in pods if DO_NOT_DISRUPT not in one["metadata"]["annotations"]):
                evict(self.own, pod)
            if self._has_lasted(f"{path} drain", True, self.DRAIN_SECONDS) and (is_silent or not pods):
                left = {"finalizers": [one for one in finalizers if one != FINALIZER]}
                change(self.own, paths.of(paths.NODES, node["metadata"]["name"]), node, metadata=left)
