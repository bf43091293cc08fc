"""What was so in the cluster at each moment, read from its objects without any rule of the product."""

import functools
import json
import math
from datetime import timedelta
from typing import NamedTuple

from lifecycle.model import names
from tests.simulation.timeline import START

DISRUPTED, DO_NOT_DISRUPT = "karpenter.sh/disrupted", "karpenter.sh/do-not-disrupt"
OUTDATED = "node.cluster.x-k8s.io/outdated-revision"


@functools.lru_cache(maxsize=256)
def _parsed(text):
    try:
        return json.loads(text)
    except ValueError:
        return {}


def marks(node):
    return _parsed(node.annotations.get(names.MARKS, "{}"))


def marked(node):
    """The operation that the node's marks name, or {}."""
    return marks(node).get("operation", {})


def is_automatic(node):
    return marked(node).get("kind") in ("update", "terminate", "preserve", "trigger", "repair")


def is_in(node, kind):
    return marked(node).get("kind") == kind and node.spec.unschedulable


def pool(node):
    return node.labels.get("pool")


def is_in_service(node):
    return node.is_ready and not node.spec.unschedulable and not node.has_taint(DISRUPTED)


def is_cordoned_by_hand(node):
    return any(one.manager == "kubectl" for one in node.metadata.managed_fields)


def is_held(node):
    """By a person, or by a trigger with a deadline."""
    return any(key.startswith(names.DRAIN_PREFIX) for key in node.annotations) or bool(marks(node).get("holds"))


def is_repair(node):
    kind = marked(node).get("kind")
    is_unasked = names.TERMINATE not in node.annotations and not node.is_deleting
    return kind == "repair" or (kind == "terminate" and is_unasked)


def minor(version):
    return int(version.split(".")[1])


class Moment(NamedTuple):
    seconds: float
    nodes: dict
    groups: dict
    fleet: object

    def members(self, name):
        return [node for node in self.nodes.values() if pool(node) == name]

    def spec(self, group, part):
        return self.groups[group].spec.get(part, {}) if group in self.groups else {}

    def is_paused(self, group):
        resources = [self.fleet, *([self.groups[group]] if group in self.groups else [])]
        return any(
            one.spec.get("paused") or {names.PAUSED, names.ABORTED} & one.annotations.keys() for one in resources
        )

    def is_invalid(self, group):
        return any(one.get("timeZone") == "Nowhere" for one in self.spec(group, "rollout").get("windows", ()))

    def is_halted(self, group):
        return group in self.groups and any(key.startswith(names.HALT_PREFIX) for key in self.groups[group].annotations)

    def is_closed(self, group, seconds):
        """The simulation's windows are in UTC and within one day."""
        rollout, now = self.spec(group, "rollout"), START + timedelta(seconds=seconds)
        is_frozen = any(one["from"] <= now.isoformat() < one["until"] for one in rollout.get("freezes", ()))
        windows = rollout.get("windows", ())
        return is_frozen or (bool(windows) and not any(one["start"] <= f"{now:%H:%M}" < one["end"] for one in windows))

    def surged(self, group):
        """The members for which a surge node is there."""
        members = self.members(group)
        return [node for node in members if marks(node).get("standIn") in {other.uid for other in members}]

    def most_unhealthy(self, group, size):
        amount = self.spec(group, "health").get("maxUnhealthy", "20%")
        return amount if isinstance(amount, int) else math.ceil(int(amount[:-1]) * size / 100)
