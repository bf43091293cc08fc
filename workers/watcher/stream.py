"""What a reader needs to know about one kind of object."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Raw

from lifecycle.model.decoding import decode
from lifecycle.model.objects import Part
from lifecycle.model.work import Wakes
from lifecycle.store.state import SqlRecords


class Head(Part, frozen=True):
    """What can be read of any object, whatever else it holds."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _HasHead(Part, frozen=True):
    metadata: Head


class Change(NamedTuple):
    object: Raw
    is_deleted: bool = False

    @property
    def head(self) -> Head:
        return decode(self.object, _HasHead).metadata


class Batch(NamedTuple):
    """One transaction, which also stores the stream's position."""

    tx: SqlRecords
    wakes: Wakes
    is_late: bool = False  # the changes happened while nobody was watching
    is_first_look: bool = False

    @property
    def flag(self) -> str:
        return "late" if self.is_late and not self.is_first_look else ""


class Stream:
    name: str
    path: str
    kind = ""  # in the audit trail, if that is not its name
    query: Mapping[str, str] = {}
    keeps_copies = True  # if not, it is never listed, and only followed
    records = True  # whether a gap in it is a gap in the audit trail
    check_seconds = 2  # between calls of `on_current`
    is_optional = False  # if the watcher may not read it, there are none
    expects_more = False  # after the last batch: changes that can wait a moment, and so share a batch

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        """Record the changes and wake whom they concern. Returns how many audit rows that took."""
        raise NotImplementedError

    def can_wait(self, changes: Sequence[Change]) -> bool:
        """Asked in a storm, outside any transaction: whether nothing is lost if these are applied a moment later."""
        return False

    def pass_over(self, batch: Batch, change: Change) -> None:
        """What must be done for a change that `apply` has failed on."""

    def identify(self, change: Change) -> str:
        """How `keep_only` will know this object."""
        return change.head.name

    def keep_only(self, batch: Batch, listed: set[str]) -> int:
        """After a complete list: whatever it lacked is gone."""
        raise NotImplementedError

    def on_current(self) -> None:
        """Called while the stream is followed, outside any transaction."""
