"""Takes nodelife out of a cluster. Every step can be repeated, so a run that was cut short is simply run again."""

import time
from collections.abc import Iterator

from lifecycle.kube import lease, paths
from lifecycle.kube.api import Api, Json
from lifecycle.kube.errors import ApiError
from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.holds import read_holds
from lifecycle.model.marks import marks_to_show
from lifecycle.model.objects import Node, Object
from lifecycle.model.text import count, join_truncated
from nodelife.cli.release import detached_by_node, release_node
from nodelife.manifests import CRD, manifests, path_of, wait_until

# A pass that read a group just before it was deleted may still write to a member.
QUIET_SECONDS = 1
SWEEPS = 10
OURS = {"labelSelector": f"{names.MANAGED_BY_LABEL}={names.FIELD_MANAGER}"}


def removable() -> list[Json]:
    """The Fleet, the CRDs, then access. Not the namespace: people keep Secrets in it, and maybe the database."""
    return [manifest for manifest in reversed(manifests()) if manifest["kind"] != "Namespace"]


def _business(node: Node) -> str:
    if holds := read_holds(node.annotations):
        return f"{node.name} (held by {join_truncated(hold.holder for hold in holds)})"
    operation = marks_to_show(node).operation
    return f"{node.name} ({operation.kind} under way)" if operation else ""


def refuse_if_busy(api: Api) -> None:
    if busy := [line for node in api.items(paths.NODES, Node) if (line := _business(node))]:
        raise NodelifeError(
            f"still in use on {count(len(busy), 'node')}: {join_truncated(busy, 5)}. "
            "Let them finish, or end them with --force"
        )


def uninstall(api: Api) -> Iterator[str]:
    """Yields a line for each thing removed. What makes a running service write goes first, and its marks last."""
    yield from _delete_all(api, paths.NODE_GROUPS, "NodeGroup")
    for manifest in removable():
        if _delete(api, path_of(manifest)):
            yield f"{manifest['kind']} {manifest['metadata']['name']} deleted"
    crds = [path_of(manifest) for manifest in removable() if manifest["kind"] == CRD]
    wait_until(lambda: not any(api.find(path, Object) for path in crds), "the CRDs to go")
    for _ in range(SWEEPS):
        time.sleep(QUIET_SECONDS)
        if not (lines := list(_sweep(api))):
            _delete(api, lease.PATH)
            return
        yield from lines
    raise NodelifeError("a running service keeps marking nodes. Stop it, then run `nodelife uninstall` again")


def _sweep(api: Api) -> Iterator[str]:
    yield from _delete_all(api, paths.JOBS, "Job", OURS)  # one that has yet to start would reboot a node in service
    yield from _delete_all(api, paths.within(paths.BUDGETS, "kube-system"), "PodDisruptionBudget", OURS)
    yield from _delete_all(api, paths.within(paths.DEPLOYMENTS, "kube-system"), "Deployment", OURS)
    detached = detached_by_node(api)
    for node in api.items(paths.NODES, Node):
        if undone := release_node(api, node, detached.get(node.name, ()), purge=True):
            yield f"Node {node.name}: {', '.join(undone)}"


def _delete(api: Api, path: str) -> bool:
    found = api.find(path, Object)
    return found is not None and not found.is_deleting and api.delete(path, uid=found.uid)


def _delete_all(api: Api, collection: str, kind: str, query: dict[str, str] | None = None) -> Iterator[str]:
    try:
        found = api.items(collection, Object, query)
    except ApiError as error:
        if error.code != 404:  # its CRD is gone already
            raise
        return
    for one in found:
        namespace = "" if "/namespaces/" in collection else one.metadata.namespace
        if not one.is_deleting and api.delete(paths.of(collection, one.name, namespace), uid=one.uid):
            yield f"{kind} {one.name} deleted"
