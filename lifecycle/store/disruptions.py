"""What all drains together are doing to a workload. Kubernetes keeps such a count only for a disruption budget."""

from collections.abc import Collection, Iterable
from datetime import datetime

from lifecycle.model.audit import Action
from lifecycle.model.controllers import Disruptor, Workload
from lifecycle.model.effects import InFlight
from lifecycle.model.operation import Kind, Phase
from lifecycle.store.database import Tx

_WORKLOAD_LOCK = 0x776F726B
STALEST_LIST = "interval '2 minutes'"  # as long as a budget counts an evicted pod that it has not seen go


def lock_and_read(tx: Tx, workloads: Collection[Workload]) -> InFlight:
    """Each eviction and detachment has a pending write before it and a row after, so under the lock none is missed."""
    if not workloads:
        return InFlight()
    tx.run(
        """SELECT pg_advisory_xact_lock(:kind, key) FROM (
               SELECT DISTINCT hashtext(:cluster || name) AS key
               FROM unnest(CAST(:names AS text[])) AS name ORDER BY key
           ) AS in_order""",
        kind=_WORKLOAD_LOCK,
        names=[workload.name for workload in workloads],
    )
    pods = {pod.uid: pod for workload in workloads for pod in workload.pods if pod.is_serving}
    rows = tx.run(
        f"""
        SELECT action, detail->>'pod_uid', detail->>'resource_version' FROM transitions
        WHERE detail->>'pod' = ANY(:keys) AND at > now() - {STALEST_LIST}
        UNION ALL
        SELECT body->'rows'->0->>'action', uid, body->'rows'->0->'detail'->>'resource_version' FROM intents
        WHERE uid = ANY(:uids)
        """,
        keys=[pod.key for pod in pods.values()],
        uids=list(pods),
    )
    leaving = (uid for action, uid, _ in rows if action in (Action.EVICT, Action.DELETE_POD))
    # A later copy of the pod shows for itself whether it is detached, as it may have been given back since.
    detached = (
        uid
        for action, uid, version in rows
        if action == Action.DETACH and uid in pods and pods[uid].version <= int(version)
    )
    return InFlight(frozenset(leaving), frozenset(detached))


def disruptors(tx: Tx, workloads: Iterable[str], node_uid: str, since: datetime) -> list[tuple[str, Disruptor]]:
    """Other nodes' operations, each with a workload. One that ended after `since` may still show in the pods."""
    rows = tx.run(
        f"""
        WITH recent AS (
            SELECT * FROM operations WHERE cluster = :cluster AND finished_at IS NULL
            UNION ALL
            SELECT * FROM operations WHERE cluster = :cluster AND finished_at >= :since
                                       AND started_at > CAST(:since AS timestamptz) - interval '1 day'
        )
        SELECT workload, node_name, CASE WHEN finished_at IS NULL THEN phase ELSE '{Phase.RECOVERING}' END, started_at,
               state->'drain' ? 'waits_for_others'
        FROM recent, unnest(CAST(:workloads AS text[])) AS workload
        WHERE node_uid <> :uid AND phase <> '{Phase.HALTED}' AND NOT is_stuck
          AND (kind IN ('{Kind.UPDATE}', '{Kind.TERMINATE}', '{Kind.REPAIR}') OR phase = '{Phase.DRAINING}')
          AND state->'drain'->'ready_before' ? workload
        """,
        workloads=list(workloads),
        uid=node_uid,
        since=since,
    )
    return [(workload, Disruptor(node, Phase(phase), *rest)) for workload, node, phase, *rest in rows]
