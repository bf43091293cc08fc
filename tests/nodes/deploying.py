"""Starts apps with each replica on the node that it should start out on."""

import json
from collections.abc import Sequence

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.waiting import until
from tests.nodes.apps import App, manifests, volume_path
from tests.nodes.cluster import NODES, RealCluster


def apply(cluster: RealCluster, *objects: Json) -> None:
    cluster.kubectl("apply", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def deploy(cluster: RealCluster, apps: Sequence[App]) -> None:
    """Opens one node at a time, since an affinity would also steer the replacements."""
    for app in apps:
        for node in app.nodes if app.has_local_volumes else ():
            cluster.machines[node].run("mkdir", "-p", volume_path(app))
    apply(cluster, *(one for app in apps for one in manifests(app)))
    for node in NODES:
        for other in NODES:
            _set_cordon(cluster, other, other != node)
        _scale(cluster, {app: [one for one in app.nodes if one <= node] for app in apps})
    for node in NODES:
        _set_cordon(cluster, node, False)
    wait_until_whole(cluster, apps)


def wait_until_whole(cluster: RealCluster, apps: Sequence[App]) -> None:
    """Until each app has exactly its replicas, all Ready."""

    def is_whole(app: App) -> bool:
        pods = cluster.pods(app.name)
        return len(pods) == len(app.nodes) and all(pod.is_ready and not pod.is_deleting for pod in pods)

    until(lambda: all(map(is_whole, apps)), 90, "each app to have exactly its replicas, all Ready")


def _scale(cluster: RealCluster, wanted: dict[App, list[str]]) -> None:
    for app, nodes in wanted.items():
        path = f"/apis/apps/v1/namespaces/default/{app.kind.lower()}s/{app.name}"
        cluster.api.patch(path, {"spec": {"replicas": len(nodes)}}, Json)

    def placed() -> dict[App, list[str]]:
        return {app: sorted(pod.spec.node_name for pod in cluster.pods(app.name)) for app in wanted}

    until(lambda: placed() == wanted, 90, "the pods to be placed")


def _set_cordon(cluster: RealCluster, node: str, cordoned: bool) -> None:
    """Waits for the taint, which follows the change, so that the scheduler has had time to see it."""
    cluster.api.patch(paths.of(paths.NODES, node), {"spec": {"unschedulable": cordoned or None}}, Json)
    until(lambda: cluster.nodes()[node].has_taint(names.UNSCHEDULABLE_TAINT) == cordoned, what=f"the taint of {node}")
