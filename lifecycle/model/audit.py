"""Rows of the audit trail, and the pending writes that make sure each write of ours gets exactly one."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import force_setattr

from lifecycle.model.formats import Versioned
from lifecycle.model.text import storable


class Action(StrEnum):
    # What happens to a node, whoever does it.
    DISCOVER = "discover"  # it was there when recording began
    JOIN = "join"
    DELETING = "deleting"
    DELETE = "delete"
    CORDON = "cordon"
    UNCORDON = "uncordon"
    TAINT = "taint"
    UNTAINT = "untaint"
    CONDITION = "condition"
    REBOOT = "reboot"
    VERSION = "version"
    HOLD = "hold"
    RELEASE = "release"
    ANNOTATION = "annotation"
    LABEL = "label"
    FINALIZER = "finalizer"
    JOIN_GROUP = "join-group"
    LEAVE_GROUP = "leave-group"
    EVICT = "evict"
    NEIGHBOUR = "neighbour"  # another controller has begun, or has stopped, doing something to it
    LOST = "lost"  # it was deleted while it was held or preserved
    # What only we do.
    PHASE = "phase"
    WAIT = "wait"
    STUCK = "stuck"
    RESOLVED = "resolved"  # it is no longer stuck, or skipped
    HEALTH = "health"
    PROBLEM = "problem"
    KEEP_CORDON = "keep-cordon"  # we let go, and the cordon is someone else's
    DELETE_POD = "delete-pod"
    CLEAR = "clear"  # a pod that had finished already
    DELETE_ATTACHMENT = "delete-attachment"
    DETACH = "detach"  # a pod from its ReplicaSet, so that its replacement starts first
    REATTACH = "reattach"
    DELETE_JOB = "delete-job"
    SKIP = "skip"
    SHIELD = "shield"  # on its Machine
    RESTART = "restart"  # only in what format 1 stored
    PROVIDER = "provider"
    # Other kinds of object, and the trail itself.
    CREATE = "create"
    SPEC = "spec"
    ROLLOUT = "rollout"
    HALT = "halt"
    GATE = "gate"
    APPROVAL = "approval"
    SIGNAL = "signal"  # a hypervisor's Deployment or budget
    GAP = "gap"
    LEASE = "lease"
    PRUNE = "prune"


class ActorKind(StrEnum):
    HOLDER = "holder"
    RULE = "rule"
    NEIGHBOUR = "neighbour"
    FIELD_MANAGER = "field-manager"
    UNKNOWN = "unknown"


class Actor(Struct, frozen=True):
    """Who, and why."""

    name: str = "unknown"
    kind: ActorKind = ActorKind.UNKNOWN
    reason: str = ""
    user: str = ""  # who has signed the request
    request: str = ""  # a digest of that request

    def __post_init__(self) -> None:
        force_setattr(self, "name", storable(self.name))
        force_setattr(self, "user", storable(self.user))


def rule(name: str, reason: str = "") -> Actor:
    return Actor(name, ActorKind.RULE, reason)


def field_manager(managers: list[str], reason: str = "") -> Actor:
    """Several managers share a field when they agree on its value; which of them changed it is not known."""
    return Actor(managers[0], ActorKind.FIELD_MANAGER, reason) if len(set(managers)) == 1 else Actor(reason=reason)


class Transition(Struct, frozen=True, omit_defaults=True):
    kind: str
    name: str
    uid: str
    action: Action
    actor: Actor = Actor()
    from_state: str | None = None
    to_state: str | None = None
    node_group: str | None = None
    operation_id: str | None = None
    detail: Mapping[str, Any] = {}
    dedupe: str | None = None  # for what both a worker and a watcher may see
    rollout_id: str | None = None  # if it has no operation to take that from
    version: int | None = None  # the resourceVersion in which the watcher saw it, which places it among our writes
    is_request: bool = False  # its actor wrote it, so the admission policy has judged the signature, if it was there


class PendingWrite(Versioned, frozen=True):
    """Committed before an outside write. At most one of the three kinds of evidence is set.

    With none, looking proves nothing, and a crash leaves the rows marked unconfirmed.
    """

    rows: tuple[Transition, ...]
    path: str = ""
    uid: str = ""
    base_version: int = 0  # the write applies to this resourceVersion or not at all
    facts: Mapping[str, str | None] | None = None  # the Node will have these facts
    shows: Mapping[str, Any] | None = None  # the object will contain this JSON
    removes: bool = False  # the object will be gone, or going
    is_watched: bool = False  # the watcher records others' changes to this object

    @property
    def awaits_the_watcher(self) -> bool:
        """It is kept until the watcher has passed it, which must neither record it again nor put older rows after."""
        return self.facts is not None or self.is_watched


class StoredWrite(NamedTuple):
    """A pending write that is in the database."""

    id: str
    pending: PendingWrite
    is_settled: bool = False
