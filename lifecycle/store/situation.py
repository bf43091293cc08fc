"""All that a pass needs from the database before it decides, read in one statement."""

import msgspec

from lifecycle.model import names, work
from lifecycle.model.operation import Member, Operation
from lifecycle.model.situation import Situation
from lifecycle.store.database import Tx
from lifecycle.store.objects import as_fleet, as_group
from lifecycle.store.streams import IS_SEEING

_decode_member = msgspec.json.Decoder(Member).decode
_decode_operation = msgspec.json.Decoder(Operation).decode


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
        owner=work.owner_of(key),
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
