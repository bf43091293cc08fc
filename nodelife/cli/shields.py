"""What commands say and do about shields, above all the one on a Machine, which may be in another cluster."""

import time
from collections.abc import Sequence

from lifecycle.kube import nodes as kube_nodes
from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.policies import fetch_groups
from lifecycle.model import names
from lifecycle.model.objects import Node
from lifecycle.providers.table import client_for
from lifecycle.rules.neighbours.table import activity_on, keeper_of
from lifecycle.rules.node.machine import IN_PLACE, is_shielded_on_machine
from lifecycle.rules.operation.providers import provider_named, target_of
from nodelife.cli.common import say
from nodelife.cli.following import Feed

REPORT_SECONDS = 5


def warn_of_neighbours(nodes: Sequence[Node]) -> None:
    """No shield stops what has begun, nor a rollout."""
    for node in nodes:
        if theirs := activity_on(node):
            say(f"{node.name}: {theirs.summary}. nodelife cannot stop that", error=True)


def warn_if_unshielded(api: Api, nodes: Sequence[Node]) -> None:
    """Only the service knows whether it can reach their Machines, so this waits a moment for its word."""
    if not (waiting := {node.uid: node for node in nodes if is_shielded_on_machine(node)}):
        return
    until = time.monotonic() + REPORT_SECONDS
    with Feed(api) as feed:
        for seen in feed.add(paths.NODES, list(waiting.values())):
            report = seen.object.annotations.get(names.MACHINE_SHIELD) if seen else None
            if seen and (report or seen.is_gone) and waiting.pop(seen.object.uid, None):
                if report not in (IN_PLACE, None):
                    say(f"{seen.object.name}: {report}", error=True)
                until = time.monotonic() + REPORT_SECONDS
            if not waiting or until < time.monotonic():
                break
    for node in waiting.values():
        say(f"{node.name}: its Machine is not shielded yet; see `nodelife status {node.name}`", error=True)


def lift_machine_shield(api: Api, node: Node) -> list[str]:
    """For a release by hand. If this fails, the annotation stays, and tells the service to do it."""
    if names.MACHINE_SHIELD not in node.annotations or (keeper := keeper_of(node)) is None:
        return []
    client = client_for(provider_named(keeper.provider, fetch_groups(api)), api)
    state = client.shield(target_of(node, ""), is_wanted=False)
    if state.problem and node.annotations[names.MACHINE_SHIELD] == IN_PLACE:
        return [f"its Machine stays shielded until the service lifts that ({state.problem})"]
    kube_nodes.annotate(api, paths.NODES, node, {names.MACHINE_SHIELD: None})
    return [] if state.problem else [f"shield on {state.name} lifted"]
