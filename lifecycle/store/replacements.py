"""The new pods of workloads that have just lost some."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from lifecycle.model.audit import Action
from lifecycle.rules.audit.replacements import PodRow, Replacement
from lifecycle.store.database import Tx, to_json
from lifecycle.store.history.search import WORKLOAD

POD_ACTIONS = f"('{Action.EVICT}', '{Action.DELETE_POD}', '{Action.DETACH}', '{Action.REATTACH}')"
MOST_ROWS = 2000  # of one workload at a time

Periods = Mapping[str, tuple[datetime, datetime]]  # by workload, as in "Deployment shop/web"

_PERIODS = """(SELECT key AS workload, CAST(value ->> 0 AS timestamptz) AS since,
                      CAST(value ->> 1 AS timestamptz) AS until FROM jsonb_each(CAST(:periods AS jsonb))) AS period"""


def now(tx: Tx) -> datetime:
    at: datetime = tx.run("SELECT clock_timestamp()").scalar()
    return at


def pod_rows(tx: Tx, periods: Periods) -> dict[str, list[PodRow]]:
    """With the writes that are still open, as a worker that has crashed leaves its rows for later."""
    sql = f"""
        SELECT workload, recorded.* FROM {_PERIODS}, LATERAL (
            SELECT id, at, action, detail ->> 'pod', detail ->> 'pod_uid' FROM transitions
            WHERE {WORKLOAD} = split_part(workload, ' ', 2) AND at BETWEEN since AND until
              AND detail ->> 'workload' = workload AND cluster = :cluster AND action IN {POD_ACTIONS}
            ORDER BY at DESC LIMIT {MOST_ROWS}
        ) AS recorded
        UNION ALL
        SELECT r -> 'detail' ->> 'workload', 0, declared_at, r ->> 'action', r -> 'detail' ->> 'pod', uid
        FROM intents, jsonb_extract_path(body, 'rows', '0') AS r
        WHERE cluster = :cluster AND NOT is_settled AND r ->> 'action' IN {POD_ACTIONS}
          AND CAST(:periods AS jsonb) ? (r -> 'detail' ->> 'workload')
    """
    found = defaultdict(list)
    for workload, *row in tx.run(sql, periods=to_json(periods)):
        found[workload].append(PodRow(*row))
    return dict(found)


def created_in(tx: Tx, periods: Periods) -> dict[str, list[Replacement]]:
    """Has every workload that was asked for."""
    sql = f"""
        SELECT workload, pod, pod_uid, created_at, ready_at FROM {_PERIODS} JOIN replacements USING (workload)
        WHERE cluster = :cluster AND created_at BETWEEN since AND until
    """
    found: dict[str, list[Replacement]] = {workload: [] for workload in periods}
    for row in tx.run(sql, periods=to_json(periods)):
        found[row[0]].append(Replacement(*row))
    return found


def save(tx: Tx, replacements: Sequence[Replacement]) -> None:
    if replacements:
        sql = """
            INSERT INTO replacements (cluster, workload, pod, pod_uid, created_at, ready_at)
            SELECT :cluster, workload, pod, pod_uid, created_at, ready_at
            FROM jsonb_populate_recordset(CAST(NULL AS replacements), CAST(:given AS jsonb)) ON CONFLICT DO NOTHING
        """
        tx.run(sql, given=to_json([one._asdict() for one in replacements]))
