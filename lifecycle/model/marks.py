"""What we write on a Node so that it outlives the database: what we owe, and how each request stands."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from lifecycle.model import names
from lifecycle.model.objects import Object, Part
from lifecycle.model.operation import Before, Kind

T = TypeVar("T")


class Owned(StrEnum):
    CORDON = "cordon"
    SHIELD = "autoscaler-shield"
    EXCLUSION = "load-balancer-exclusion"


class OperationMark(Part, frozen=True):
    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z")]
    kind: Kind
    group: str = ""
    reason: str = ""
    replace: bool = False
    # These two are the point of no return, set just before the provider is called.
    acted_at: datetime | None = None
    boot_id: str = ""
    before: Before | None = None


class Marks(Part, frozen=True):
    owned: tuple[Owned, ...] = ()  # what we set, and so must undo
    shield_was: str | None = None  # another's value of the autoscaler's annotation, to be put back
    hooks: tuple[str, ...] = ()  # hook annotations that we stamped
    cordoned: bool = False  # we rely on a cordon, ours or not; if it goes, a person lifted it
    holds: Mapping[str, str] = {}  # the requests served under that cordon: key to digest
    operation: OperationMark | None = None
    quarantined: bool = False  # cordoned as Failed and preserved; stays so until it is Running
    stand_in: str = ""  # the UID of the surge node that was added for this one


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


def _read(node: Object, annotation: str, kind: type[T], default: T) -> T:
    try:
        return msgspec.json.decode(node.annotations[annotation], type=kind)
    except (KeyError, msgspec.DecodeError):  # marks that we cannot read prove nothing ours
        return default


def read_marks(node: Object) -> Marks:
    return _read(node, names.MARKS, Marks, Marks())


def read_progress(node: Object) -> dict[str, Progress]:
    return _read(node, names.PROGRESS, dict[str, Progress], {})


def as_annotation(value: Part | Mapping[str, Progress]) -> str | None:
    """None if there is nothing to say."""
    text = msgspec.json.encode(value, order="deterministic").decode()
    return None if text == "{}" else text
