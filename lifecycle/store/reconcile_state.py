"""All that a pass needs from the database before it decides, read in one statement."""

from lifecycle.model import names, work
from lifecycle.model.operation import NodeRecord
from lifecycle.model.reconcile_state import ReconcileState
from lifecycle.store.database import Tx
from lifecycle.store.formats import OPERATION, open_operation, opened
from lifecycle.store.objects import as_fleet, as_group
from lifecycle.store.streams import IS_SEEING


def read_reconcile_state(tx: Tx, key: work.Key) -> ReconcileState:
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
            m.state, m.auto_preserve,
            (SELECT {OPERATION} FROM operations
             WHERE cluster = :cluster AND node_uid = :uid AND finished_at IS NULL)
        FROM (SELECT) AS always LEFT JOIN members AS m ON m.cluster = :cluster AND m.uid = :uid
        """,
        uid=key.uid,
        owner=work.owner_of(key),
    ).one()
    now, groups, fleet, holder, positions, seeing_since, has_pending_writes, record, auto_preserve, operation = row
    return ReconcileState(
        now,
        tuple(map(as_group, groups)),
        as_fleet(fleet),
        holder,
        positions or {},
        seeing_since,
        has_pending_writes,
        opened(record, NodeRecord) if record else None,
        auto_preserve,
        open_operation(operation) if operation else None,
    )
