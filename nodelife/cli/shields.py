"""What commands say about shields, above all the one on a Machine, which may be in another cluster."""

import time
from collections.abc import Sequence

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.model import names
from lifecycle.model.objects import Node
from lifecycle.rules.neighbours.table import IN_PLACE, activity_on, is_shielded_on_machine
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
