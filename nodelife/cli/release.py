"""`nodelife release`: undo our changes from the marks on the nodes alone, for when the service is down."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated

from msgspec.structs import replace

from lifecycle.kube import leftovers, paths
from lifecycle.kube import nodes as kube_nodes
from lifecycle.kube.api import Api
from lifecycle.kube.errors import ApiError
from lifecycle.kube.node_workloads import in_parallel
from lifecycle.kube.policies import fetch_groups
from lifecycle.model import names
from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.marks import marks_to_show
from lifecycle.model.objects import Node
from lifecycle.model.workloads import Pod
from lifecycle.providers.table import client_for
from lifecycle.rules.audit.node_diff import audited_fields_of, changes_with_rows
from lifecycle.rules.neighbours.table import IN_PLACE, keeper_of
from lifecycle.rules.node import force_release as rules
from lifecycle.rules.operation.providers import provider_named, target_of
from nodelife.cli.common import Context, Kubeconfig, cluster, say
from nodelife.cli.maintenance import end_maintenance
from nodelife.cli.parameters import Option
from nodelife.cli.stamping import stamp
from nodelife.cli.targets import NodeNames, NodeSelector, all_nodes, find_nodes

MOST_WRITES = 20


def detached_by_node(api: Api) -> dict[str, list[Pod]]:
    found = defaultdict(list)
    for pod in leftovers.detached_pods(api, None):
        found[pod.spec.node_name].append(pod)
    return found


def _withdraw(api: Api, node: Node, detached: Sequence[Pod]) -> list[str]:
    """Before the uncordon, so that no Job reboots a node that is in service."""
    undone = [f"pod {pod.key} given back to its ReplicaSet" for pod in detached if leftovers.reattach(api, pod)]
    if (mark := marks_to_show(node).operation) and mark.committed_at:
        found = leftovers.leftovers_on(api, node, fetch_groups(api))
        if found.job:
            leftovers.delete_job(api, found.job, found.job_pods)
            undone.append(f"Job {found.job.key} deleted")
    return undone


def _refuse_if_unsafe(node: Node) -> None:
    if reason := rules.reason_to_refuse(node):
        raise NodelifeError(f"{reason}. Pass --force once you know that its machine is safe to use")


def _signed(api: Api, node: Node, desired: Node) -> Node:
    if not (changes := changes_with_rows(audited_fields_of(node), audited_fields_of(desired))):
        return desired
    annotations = {**desired.annotations, names.CHANGED_BY: stamp(api, changes)}
    return replace(desired, metadata=replace(desired.metadata, annotations=annotations))


def _lift_stamp(api: Api, node: Node | None) -> None:
    try:
        if node and names.CHANGED_BY in node.annotations:
            kube_nodes.annotate(api, paths.NODES, node, {names.CHANGED_BY: None})
    except ApiError as error:
        if error.code not in (404, 409):  # it has gone with our finalizer
            raise


def release_node(
    api: Api, node: Node, detached: Sequence[Pod], *, purge: bool = False, force: bool = False
) -> list[str]:
    """Returns what was undone. `purge` removes every trace of nodelife, whatever is under way."""
    if not (force or purge):
        _refuse_if_unsafe(node)
    undone = _withdraw(api, node, detached)
    if purge or names.PRESERVED_UNTIL not in node.annotations:  # a release ends no preservation
        undone += _lift_machine_shield(api, node)
    current: Node | None = node
    for _ in range(MOST_WRITES):
        if current is None or (write := rules.next_write(current, api.present(), purge=purge)) is None:
            _lift_stamp(api, current)
            is_concerned = undone or names.VIRT_DRIVER in node.labels
            return [*dict.fromkeys(undone), *(end_maintenance(api, node, purge=purge) if is_concerned else ())]
        if not (force or purge):
            _refuse_if_unsafe(current)
        try:
            before = current
            send = kube_nodes.write_status if write.is_status else kube_nodes.write_node
            current = send(api, current, _signed(api, current, write.desired))
            undone += rules.in_words(before, write.desired)
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            current = kube_nodes.read_node(api, node.name, node.uid)
    raise NodelifeError(f"{node.name} keeps changing. If the service is running, use `nodelife uncordon`")


def release(
    nodes: NodeNames = None,
    selector: NodeSelector = "",
    everything: Annotated[bool, Option("--all", help="Every node that carries a mark of ours.")] = False,
    force: Annotated[bool, Option(help="Also nodes that are terminating, or whose provider was called.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Undo nodelife's cordons, taints, holds and pod changes, without the service. What others set stays."""
    if everything and (nodes or selector):
        raise UsageError("name the nodes or pass --all, but not both")
    api = cluster(kubeconfig, context)
    detached = detached_by_node(api)

    def release_one(node: Node) -> bool:
        try:
            undone = release_node(api, node, detached.get(node.name, ()), force=force)
        except NodelifeError as error:
            say(f"{node.name}: not released: {error}", error=True)
            return False
        if undone or not everything:
            say(f"{node.name}: {', '.join(undone) or 'nothing of ours to undo'}")
        return True

    if not all(in_parallel(release_one, all_nodes(api) if everything else find_nodes(api, nodes, selector))):
        raise SystemExit(1)


def _lift_machine_shield(api: Api, node: Node) -> list[str]:
    """If this fails, the annotation stays, and tells the service to do it."""
    if names.MACHINE_SHIELD not in node.annotations or (keeper := keeper_of(node)) is None:
        return []
    client = client_for(provider_named(keeper.provider, fetch_groups(api)), api)
    state = client.shield(target_of(node, ""), is_wanted=False)
    if state.problem and node.annotations[names.MACHINE_SHIELD] == IN_PLACE:
        return [f"its Machine stays shielded until the service lifts that ({state.problem})"]
    kube_nodes.annotate(api, paths.NODES, node, {names.MACHINE_SHIELD: None})
    return [] if state.problem else [f"shield on {state.name} lifted"]
