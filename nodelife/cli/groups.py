"""`nodelife approve`, `pause`, `resume`, `abort` and `retry`. They write annotations, which GitOps tools leave."""

from datetime import UTC, datetime
from typing import Annotated

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.nodes import annotate, control_plane_nodes
from lifecycle.kube.policies import fetch_fleet, fetch_groups
from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.groups import Resource, halt_key
from lifecycle.model.objects import Node
from lifecycle.model.text import format_rfc3339
from lifecycle.rules.node.control_plane import as_peers, peers_of
from nodelife.cli.common import Context, Kubeconfig, cluster, say
from nodelife.cli.group_targets import find_fleet, find_group
from nodelife.cli.parameters import Argument
from nodelife.cli.stamping import annotate_group, stamped
from nodelife.cli.targets import object_name

_SPENT = {names.DECLINED_AT: "updated", names.REMEDIES: "repaired"}

GroupName = Annotated[str | None, Argument(metavar="[GROUP]", help="Without one, the whole fleet.")]


def _annotate(api: Api, group: str | None, annotations: dict[str, str | None]) -> tuple[str, Resource]:
    if group is None:
        return "The fleet", annotate_group(api, paths.FLEETS, find_fleet(api), annotations)
    resource = annotate_group(api, paths.NODE_GROUPS, find_group(api, group).resource, annotations)
    return f"Group {resource.name}", resource


def approve(group: Annotated[str, Argument()], kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Let a rollout go on after its canary."""
    api = cluster(kubeconfig, context)
    resource = find_group(api, group).resource
    if not (subject := resource.status.awaiting_approval):
        raise NodelifeError(
            f"no rollout of {resource.name} waits for approval. `nodelife status` shows where it stands"
        )
    annotate_group(api, paths.NODE_GROUPS, resource, {names.APPROVED: subject})
    say(f"The rollout of {resource.name} is approved.")


def pause(group: GroupName = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Stop everything automatic: nothing new starts, and no provider is called anew."""
    subject, _ = _annotate(cluster(kubeconfig, context), group, {names.PAUSED: format_rfc3339(datetime.now(UTC))})
    say(f"{subject} is paused.")


def resume(group: GroupName = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """End a pause or an abort."""
    api = cluster(kubeconfig, context)
    subject, resource = _annotate(api, group, {names.PAUSED: None, names.ABORTED: None})
    if resource.spec.get("paused"):
        say(f"{subject} stays paused by its spec. Set spec.paused to false.", error=True)
        raise SystemExit(1)
    say(f"{subject} is resumed.")
    if group is not None and fetch_fleet(api).is_paused:
        say("The fleet is still paused; `nodelife resume` ends that.")


def abort(group: GroupName = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Pause, cancel the updates that have not reached their provider, and undo their cordons and taints."""
    api = cluster(kubeconfig, context)
    subject, _ = _annotate(api, group, {names.ABORTED: format_rfc3339(datetime.now(UTC)), names.ROLL: None})
    for one in fetch_groups(api) if group is None else ():
        if names.ROLL in one.resource.annotations:
            annotate_group(api, paths.NODE_GROUPS, one.resource, {names.ROLL: None})
    say(f"{subject} is aborted, and paused until `nodelife resume`. Updates that reached their provider will finish.")


def _forget_control_plane_node(api: Api, name: str) -> bool:
    peers = [peer for peer in control_plane_nodes(api) if name in peers_of(peer)]
    for peer in peers:
        annotate(api, paths.NODES, peer, stamped(api, {names.CONTROL_PLANE_PEERS: as_peers(peers_of(peer) - {name})}))
    if peers:
        say(f"{name}: the other control-plane nodes no longer wait for it")
    return bool(peers)


def retry(
    nodes: Annotated[list[str], Argument(metavar="NODE...")],
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Clear a node's halt, take up an update or a repair again, or go on without a lost control-plane node."""
    api = cluster(kubeconfig, context)
    groups, is_complete = fetch_groups(api), True
    for name in map(object_name, nodes):
        halted = [group for group in groups if halt_key(name) in group.resource.annotations]
        for group in halted:
            annotate_group(api, paths.NODE_GROUPS, group.resource, {halt_key(name): None})
            say(f"{name}: its halt of group {group.name} is cleared")
        node = api.find(paths.of(paths.NODES, name), Node)  # the node behind a halt may be gone
        is_forgotten = node is None and _forget_control_plane_node(api, name)
        if node and (spent := [key for key in _SPENT if key in node.annotations]):
            annotate(api, paths.NODES, node, stamped(api, dict.fromkeys(spent)))
            say(f"{name}: it may be {' and '.join(_SPENT[key] for key in spent)} again")
        elif not halted and not is_forgotten:
            say(f"{name}: nothing to retry. `nodelife status` lists the halts", error=True)
            is_complete = False
    if not is_complete:
        raise SystemExit(1)
