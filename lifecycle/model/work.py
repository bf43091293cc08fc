"""Keys of due work, and the topics that waiting work listens to."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from lifecycle.model import names

NODE = "Node"
NODE_GROUP = "NodeGroup"
FLEET = "Fleet"
LEASE = "Lease"
ADMISSION_POLICY = "ValidatingAdmissionPolicy"
ADMISSION_BINDING = "ValidatingAdmissionPolicyBinding"
DETACHED_PODS = "DetachedPods"  # those on the node of this name
GATES = "Gates"  # those of the group of this name
REBOOT_CHECK = "RebootCheck"  # that of the node of this name
PROBE = "Probe"  # a pass that does nothing, to show that workers consume

RECHECK = timedelta(seconds=30)  # so that a missed event costs time, and never progress
FAILURES_TO_REPORT = 3  # in a row
MOST_URGENT = 50  # more keys than this at once are left to the sweeper, so that they do not delay a person's request


class Key(NamedTuple):
    kind: str
    name: str
    uid: str = ""  # for nodes: a new node with an old name is other work


FLEET_KEY = Key(FLEET, names.FLEET_NAME)


def group_key(name: str) -> Key:
    """The empty name stands for the nodes in no group."""
    return Key(NODE_GROUP, name)


class Requeue(Struct, frozen=True):
    """When a pass wants the next one: at a time, or when one of the topics fires."""

    at: datetime | None = None
    topics: frozenset[str] = frozenset()
    is_waiting: bool = False  # if so, also after RECHECK


class Due(NamedTuple):
    key: Key
    is_urgent: bool


class WorkLease(NamedTuple):
    key: Key
    lease: str
    is_urgent: bool
    topics: frozenset[str]
    queued_seconds: float
    failures: int = 0  # of the passes before this one, in a row

    def where(self) -> dict[str, str]:
        return {**self.key._asdict(), "lease": self.lease}


class Callee(NamedTuple):
    """The outside services that one call may wait for."""

    kind: str
    names: frozenset[str]


def admission(*subjects: str) -> Callee:
    """The webhooks behind a write. Those for pods are mostly chosen by namespace."""
    return Callee("admission", frozenset(subjects))


def machines(name: str) -> Callee:
    return Callee("machines", frozenset({name}))


class Wakes:
    """What a transaction makes due. Urgent work is published at once; the rest is left to the sweeper."""

    def __init__(self) -> None:
        self.keys: dict[Key, bool] = {}
        self.topics: set[str] = set()

    def add(self, key: Key, *, urgent: bool = True) -> None:
        self.keys[key] = urgent or self.keys.get(key, False)

    def add_all(self, keys: Iterable[Key], *, urgent: bool = True) -> None:
        keys = list(keys)
        for key in keys:
            self.add(key, urgent=urgent and len(keys) <= MOST_URGENT)


def owner_of(key: Key) -> str:
    return "/".join(key)


SLOTS = "slots"  # a node's availability changed, or an operation ended
CONTROL_PLANE = "control-plane"  # such a node has joined or gone
POLICIES = "policies"  # a NodeGroup or the Fleet changed
PERMISSION = "permission"  # this database may have been allowed to act

# The streams that watchers read.
NODES, PODS, BUDGETS, ATTACHMENTS = "nodes", "pods", "budgets", "attachments"


def pods_on(node_name: str) -> str:
    return f"pods:{node_name}"


def volumes_on(node_name: str) -> str:
    return f"volumes:{node_name}"


def workload(name: str) -> str:
    return f"pods:of/{name}"


def budget(key: str) -> str:
    return f"budgets:{key}"


def operation_on(node: str) -> str:
    return f"operations:{node}"


def node(name: str) -> str:
    return f"nodes:{name}"


def members_of(group: str) -> str:
    return f"nodes:group/{group}"


def batch(batch_id: str) -> str:
    return f"nodes:batch/{batch_id}"


def hypervisor(name: str) -> str:
    return f"hypervisors:{name}"
