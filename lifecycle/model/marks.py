"""What we write on a Node so that it outlives the database: what we owe, and how each request stands."""

import functools
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.decoding import bound_times, decode_annotation
from lifecycle.model.format_1 import upgraded_marks
from lifecycle.model.formats import VERSION, UnreadableError
from lifecycle.model.objects import Node, Object, Part
from lifecycle.model.operation import Before, Kind, Plan, RequestedAction
from lifecycle.model.spec import Instant
from lifecycle.model.text import UUID_PATTERN

Uuid = Annotated[str, Meta(pattern=UUID_PATTERN)]


class Owned(StrEnum):
    CORDON = "cordon"
    SHIELD = "autoscaler-shield"
    KARPENTER_SHIELD = "karpenter-shield"
    EXCLUSION = "load-balancer-exclusion"


class OperationMark(Part, frozen=True):
    """Enough of an operation to take it up without the database."""

    id: Uuid
    kind: Kind
    plan: Plan
    step: str  # the last checkpoint that it has passed
    action: RequestedAction | None = None
    group: str = ""
    rollout: Uuid | None = None
    reason: str = ""
    attempt: int = 0
    surged_at: Instant | None = None
    # These two are the commit point, set just before the provider is called.
    committed_at: Instant | None = msgspec.field(default=None, name="actedAt")
    boot_id: str = ""
    before: Before | None = None

    def __post_init__(self) -> None:
        bound_times(self, "surged_at", "committed_at")


class Marks(Part, frozen=True, tag_field="version", tag=VERSION):
    uid: str = ""  # of the Node that they were written for, and bind
    owned: tuple[Owned, ...] = ()  # what we set, and so must undo
    displaced: Mapping[Owned, str] = {}  # another's value of a shield's annotation, to be put back
    hooks: tuple[str, ...] = ()  # hook annotations that we stamped
    cordoned: bool = False  # we rely on a cordon, ours or not; if it goes, a person lifted it
    holds: Mapping[str, str] = {}  # the requests served under that cordon: key to digest
    operation: OperationMark | None = None
    quarantined: bool = False  # cordoned as Failed and preserved; stays so until it is Running
    trigger: str = ""  # cordoned for this one; stays so from one operation to the next, until it clears
    fenced: bool = False  # its machine was confirmed off, and we have said so with the out-of-service taint
    surge_node: str = msgspec.field(default="", name="standIn")  # the UID of the surge node that was added for this one


class DrainState(StrEnum):
    WAITING = "Waiting"  # for a hook, or its turn
    EVACUATING = "Evacuating"  # for virtual machines to be moved
    DRAINING = "Draining"
    DRAINED = "Drained"
    BLOCKED = "Blocked"
    TIMED_OUT = "TimedOut"
    UNREACHABLE = "NodeUnreachable"
    INVALID = "InvalidRequest"

    @property
    def is_under_way(self) -> bool:
        return self in (DrainState.WAITING, DrainState.EVACUATING, DrainState.DRAINING)


class Progress(Part, frozen=True):
    """How one drain request stands. It is written in one patch with the conditions."""

    digest: str
    state: DrainState
    message: str = ""
    left: int = 0
    total: int = 0


NO_MARKS = Marks()


@functools.lru_cache(maxsize=512)
def _decoded(text: str) -> Marks | None:
    """None for format 1."""
    stored = decode_annotation(text, dict)
    return _converted(stored) if "version" in stored else None


def _converted(stored: dict[str, Any]) -> Marks:
    """Earlier releases had one shield, and kept the value that it displaced under a name of its own."""
    displaced = {"displaced": {Owned.SHIELD: was}} if (was := stored.get("shieldWas")) is not None else {}
    return msgspec.convert(stored | displaced, Marks)


def read_marks(node: Node) -> Marks:
    if (text := node.annotations.get(names.MARKS)) is None:
        return NO_MARKS
    try:
        marks = _decoded(text) or _converted(upgraded_marks(text, node))
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableError(
            f"Cannot read {names.MARKS} of {node.name} ({str(error).replace('`', '')[:200]}), so it is left alone. "
            f"Upgrade nodelife if a later release wrote that, or run `nodelife release --force {node.name}`"
        ) from None
    return marks if marks.uid == node.uid else NO_MARKS  # a restore or a clone has copied them


def marks_to_show(node: Node) -> Marks:
    """For what only reports. The node itself says that they cannot be read."""
    try:
        return read_marks(node)
    except UnreadableError:
        return NO_MARKS


def with_marks(node: Node, marks: Marks) -> Node:
    annotations = {key: value for key, value in node.annotations.items() if key != names.MARKS}
    if (unbound := replace(marks, uid="")) != NO_MARKS:
        annotations[names.MARKS] = as_annotation(replace(unbound, uid=node.uid)) or ""
    return replace(node, metadata=replace(node.metadata, annotations=annotations))


def read_progress(node: Object) -> dict[str, Progress]:
    """It is only a report, which the next pass writes anew."""
    try:
        return decode_annotation(node.annotations.get(names.PROGRESS, "{}"), dict[str, Progress])
    except msgspec.DecodeError:
        return {}


def as_annotation(value: Part | Mapping[str, Progress]) -> str | None:
    """None if there is nothing to say."""
    text = msgspec.json.encode(value, order="deterministic").decode()
    return None if text == "{}" else text
