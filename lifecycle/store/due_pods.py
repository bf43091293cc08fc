"""The nodes that are due to be drained, and the pods on them. No other pods are stored."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from lifecycle.model import names, work
from lifecycle.model.operation import Kind, Phase, Plan, RequestedAction
from lifecycle.model.view import NEXT_IN_LINE
from lifecycle.store.database import Tx, to_json
from lifecycle.store.view import ROLES

# Needs `:cluster`, which may be empty for all. `place` is 0 for a node whose operation has begun. The line is in the
# order in which a group's pass picks its candidates; which of those goes first depends on their budgets at the time.
QUEUE = f"""
    WITH emptying AS (
        SELECT cluster, node_uid AS uid, node_name AS node, node_group, kind, id AS operation_id FROM operations
        WHERE finished_at IS NULL AND (:cluster = '' OR cluster = :cluster) AND (
            phase IN ('{Phase.STARTING}', '{Phase.PRE_DRAIN}', '{Phase.DRAINING}')
            OR phase = '{Phase.HALTED}' AND coalesce(state ->> 'drained_at', state ->> 'acted_at') IS NULL
               AND state ->> 'plan' <> '{Plan.PUT_BACK}')
    )
    SELECT *, 0 AS place FROM emptying
    UNION ALL
    SELECT m.cluster, m.uid, n.name, coalesce(m.state -> 'groups' ->> 0, ''), m.state ->> 'want', NULL,
           row_number() OVER (
               PARTITION BY m.cluster, m.state -> 'groups' ->> 0
               ORDER BY m.state ->> 'want' = '{RequestedAction.UPDATE}', NOT n.labels ?| {ROLES},
                        CASE WHEN g.name IS NOT NULL THEN coalesce(n.labels ->> '{names.ZONE}', '') END,
                        m.state ? 'would_stall', n.created_at, n.name)
    FROM members m JOIN nodes n USING (cluster, uid)
    LEFT JOIN objects g ON g.cluster = m.cluster AND g.kind = '{work.NODE_GROUP}' AND g.name = m.state -> 'groups' ->> 0
                       AND g.body -> 'spec' -> 'rollout' -> 'oneZoneAtATime' = 'true'
    WHERE (:cluster = '' OR m.cluster = :cluster) AND NOT m.state ? 'skip'
      AND m.state ->> 'want' <> '{RequestedAction.CORDON}' AND NOT EXISTS (
        SELECT FROM operations o WHERE o.cluster = m.cluster AND o.node_uid = m.uid AND o.finished_at IS NULL
           AND (o.kind <> '{Kind.DRAIN}' OR o.phase <> '{Phase.DRAINED}'))
"""
_OURS = f"cluster = :cluster AND name = '{work.PODS}' AND holder = :holder"


class DuePod(NamedTuple):
    node: str
    workload: str
    pod: str


class Due(NamedTuple):
    nodes: list[str]  # soonest first
    position: str  # of the stream of pods
    seeing_since: datetime | None  # changes with every break in that stream


def due_nodes(tx: Tx, holder: str) -> Due | None:
    """None if another process has the stream."""
    sql = f"""
        SELECT ARRAY(SELECT node FROM ({QUEUE}) AS queue WHERE place <= {NEXT_IN_LINE} ORDER BY place, node),
               position, seeing_since
        FROM streams WHERE {_OURS}
    """
    row = tx.run(sql, holder=holder).first()
    return Due(*row) if row else None


def stored(tx: Tx) -> dict[str, DuePod]:
    rows = tx.run("SELECT uid, node, workload, pod FROM due_pods WHERE cluster = :cluster")
    return {uid: DuePod(*pod) for uid, *pod in rows}


def change(tx: Tx, holder: str, changes: Mapping[str, DuePod | None]) -> bool:
    """By UID, with None for a pod that is no longer due. False if another process has taken the stream over."""
    if not tx.run(f"SELECT 1 FROM streams WHERE {_OURS} FOR SHARE", holder=holder).first():
        return False
    tx.run("DELETE FROM due_pods WHERE cluster = :cluster AND uid = ANY(:uids)", uids=list(changes))
    sql = """INSERT INTO due_pods (cluster, uid, node, workload, pod)
             SELECT :cluster, key, value ->> 0, value ->> 1, value ->> 2 FROM jsonb_each(CAST(:pods AS jsonb))"""
    tx.run(sql, pods=to_json({uid: pod for uid, pod in changes.items() if pod}))
    return True
