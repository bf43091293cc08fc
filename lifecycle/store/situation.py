"""All that a pass needs from the database before it decides, read in one statement."""

from collections.abc import Mapping
from datetime import datetime

import msgspec
from msgspec import Struct

from lifecycle.model import names, work
from lifecycle.model.groups import Fleet, Group
from lifecycle.model.operation import Member, Operation
from lifecycle.store.database import Tx
from lifecycle.store.objects import as_fleet, as_group
from lifecycle.store.streams import IS_SEEING

_decode_member = msgspec.json.Decoder(Member).decode
_decode_operation = msgspec.json.Decoder(Operation).decode


class Situation(Struct, frozen=True):
    now: datetime  # by the database's clock, which all workers share
    groups: tuple[Group, ...]
    fleet: Fleet
    acting_database: str | None  # the holder of the cluster's Lease
    positions: Mapping[str, str]  # of the streams that have been read to their end at least once
    seeing_since: datetime | None
    has_open_intents: bool
    # For a node:
    member: Member | None
    auto_preserve: bool | None
    operation: Operation | None

    def position(self, stream: str) -> str:
        """Reading at least this far means seeing the event that woke us, whichever API server answers."""
        return self.positions.get(stream, "")

    @property
    def knows_policies(self) -> bool:
        """Until it does, a member would be taken for a node in no group."""
        return work.NODE_GROUP in self.positions and work.FLEET in self.positions


def owner_of(key: work.Key) -> str:
    return "/".join(key)


def read_situation(tx: Tx, key: work.Key) -> Situation:
    row = tx.run(
        f"""
        WITH known AS NOT MATERIALIZED (SELECT * FROM objects WHERE cluster = :cluster)
        SELECT now(),
            ARRAY(SELECT CAST(body AS text) FROM known WHERE kind = '{work.NODE_GROUP}' ORDER BY name),
            (SELECT CAST(body AS text) FROM known WHERE kind = '{work.FLEET}' AND name = '{names.FLEET_NAME}'),
            (SELECT body->'spec'->>'holderIdentity' FROM known WHERE kind = '{work.LEASE}'),
            (SELECT jsonb_object_agg(name, position) FROM streams WHERE cluster = :cluster AND seen_at IS NOT NULL),
            (SELECT seeing_since FROM streams WHERE cluster = :cluster AND name = '{work.NODES}' AND {IS_SEEING}),
            EXISTS (SELECT FROM intents WHERE cluster = :cluster AND owner = :owner AND NOT is_settled),
            CAST(m.state AS text), m.auto_preserve,
            (SELECT CAST(state AS text) FROM operations
             WHERE cluster = :cluster AND node_uid = :uid AND finished_at IS NULL)
        FROM (SELECT) AS always LEFT JOIN members AS m ON m.cluster = :cluster AND m.uid = :uid
        """,
        uid=key.uid,
        owner=owner_of(key),
    ).one()
    now, groups, fleet, holder, positions, seeing_since, has_open_intents, member, auto_preserve, operation = row
    return Situation(
        now,
        tuple(map(as_group, groups)),
        as_fleet(fleet),
        holder,
        positions or {},
        seeing_since,
        has_open_intents,
        _decode_member(member) if member else None,
        auto_preserve,
        _decode_operation(operation) if operation else None,
    )
