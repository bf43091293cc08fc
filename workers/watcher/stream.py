"""What a reader needs to know about one kind of object."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Raw

from lifecycle.model.work import Wakes
from lifecycle.store.state import SqlRecords


class Change(NamedTuple):
    object: Raw
    is_deleted: bool = False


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
    query: Mapping[str, str] = {}
    keeps_copies = True  # if not, it is never listed, and only followed
    records = True  # whether a gap in it is a gap in the audit trail
    is_optional = False  # the watcher starts although it may not read this

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        """Record the changes and wake whom they concern. Returns how many audit rows that took."""
        raise NotImplementedError

    def identify(self, change: Change) -> str:
        """How `keep_only` will know this object."""
        raise NotImplementedError

    def keep_only(self, batch: Batch, listed: set[str]) -> int:
        """After a complete list: whatever it lacked is gone."""
        raise NotImplementedError

    def on_current(self) -> None:
        """Called every few seconds while the stream is followed, outside any transaction."""
