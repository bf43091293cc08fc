"""All that a pass needs from the database before it decides."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.clocks import CLOCKS_AGREE_WITHIN
from lifecycle.model.groups import Fleet, Group
from lifecycle.model.operation import NodeRecord, Operation


class ReconcileState(Struct, frozen=True):
    now: datetime  # by the database's clock, which all workers share
    groups: tuple[Group, ...]
    fleet: Fleet
    acting_database: str | None  # the holder of the cluster's Lease
    positions: Mapping[str, str]  # of the streams that have been read to their end at least once
    seeing_since: datetime | None
    has_pending_writes: bool
    # For a node:
    record: NodeRecord | None
    auto_preserve: bool | None
    operation: Operation | None
    skew: timedelta = timedelta()  # how far these times have been moved from the database's clock

    def by_the_clock_of(self, server_now: datetime, age: timedelta) -> ReconcileState:
        """Rules compare the present with what the API server has stamped, so they go by its clock if ours differs.

        This was read at most `age` ago.
        """
        if -CLOCKS_AGREE_WITHIN < (skew := server_now - self.now) < CLOCKS_AGREE_WITHIN + age:
            return self
        return replace(self, now=server_now, seeing_since=self.seeing_since and self.seeing_since + skew, skew=skew)

    def position(self, stream: str) -> str:
        """Reading at least this far means seeing the event that woke us, whichever API server answers."""
        return self.positions.get(stream, "")

    @property
    def knows_policies(self) -> bool:
        """Until it does, a member would be taken for a node in no group."""
        return work.NODE_GROUP in self.positions and work.FLEET in self.positions
