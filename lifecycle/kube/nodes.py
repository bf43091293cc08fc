"""Reading and writing Nodes."""

from collections.abc import Mapping
from typing import Any

import msgspec

from lifecycle.kube import paths
from lifecycle.kube.api import STRATEGIC, Api, Json
from lifecycle.kube.node_workloads import in_parallel
from lifecycle.model import names
from lifecycle.model.objects import Node, Object


def find_node(api: Api, name: str) -> Node | None:
    return api.find(paths.of(paths.NODES, name), Node)


def control_plane_nodes(api: Api) -> list[Node]:
    """A selector cannot say "or"."""
    lists = in_parallel(
        lambda role: api.items(paths.NODES, Node, {"labelSelector": role}), sorted(names.CONTROL_PLANE_ROLES)
    )
    return list({node.uid: node for found in lists for node in found}.values())


def read_node(api: Api, name: str, uid: str) -> Node | None:
    """None if it is gone. A new node with its name is a stranger."""
    node = find_node(api, name)
    return node if node and node.uid == uid else None


def server_version(api: Api) -> str:
    return str(api.get("/version", Json)["gitVersion"])


def cluster_id(api: Api) -> str:
    return api.get(paths.of(paths.NAMESPACES, "kube-system"), Object).uid


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    return {key: after.get(key) for key in {*before, *after} if before.get(key) != after.get(key)}


def _metadata(node: Node, desired: Node) -> Json:
    """The resourceVersion makes the server refuse the patch if anything has changed since we looked."""
    metadata: Json = {"resourceVersion": node.metadata.resource_version}
    for field in ("annotations", "labels"):
        if changes := _changes(getattr(node, field), getattr(desired, field)):
            metadata[field] = changes
    if desired.metadata.finalizers != node.metadata.finalizers:
        metadata["finalizers"] = desired.metadata.finalizers
    return metadata


def write_node(api: Api, node: Node, desired: Node) -> Node:
    spec: Json = {}
    if desired.spec.unschedulable != node.spec.unschedulable:
        spec["unschedulable"] = desired.spec.unschedulable or None
    if desired.spec.taints != node.spec.taints:
        spec["taints"] = desired.spec.taints or None
    return api.patch(paths.of(paths.NODES, node.name), {"metadata": _metadata(node, desired), "spec": spec}, Node)


def write_status(api: Api, node: Node, desired: Node) -> Node:
    """A strategic merge changes conditions by type. A plain merge patch would replace the list, Ready included."""
    before, after = ({one.type: one for one in side.status.conditions} for side in (node, desired))
    heartbeat = {"lastHeartbeatTime": api.present().replace(microsecond=0)}
    conditions = [
        {"type": kind, "$patch": "delete"}
        if new is None
        else {"reason": "", "message": "", **msgspec.to_builtins(new), **heartbeat}
        for kind, new in sorted(_changes(before, after).items())
    ]
    body = {"metadata": _metadata(node, desired), "status": {"conditions": conditions} if conditions else {}}
    return api.patch(paths.of(paths.NODES, node.name) + "/status", body, Node, content_type=STRATEGIC)


def report(api: Api, name: str, uid: str, key: str, value: str | None) -> None:
    """Set an annotation through the status, which a webhook that refuses changes to Nodes mostly leaves alone."""
    body = {"metadata": {"uid": uid, "annotations": {key: value}}}
    api.patch(paths.of(paths.NODES, name) + "/status", body, Object)


def annotate[T: Object](
    api: Api, collection: str, target: T, annotations: Mapping[str, str | None], *, if_unchanged: bool = False
) -> T:
    guard = {"resourceVersion": target.metadata.resource_version} if if_unchanged else {"uid": target.uid}
    body = {"metadata": {**guard, "annotations": dict(annotations)}}
    return api.patch(paths.of(collection, target.name), body, type(target))
