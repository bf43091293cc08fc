"""The nodes as a group's pass sees them when it hands out slots."""

from datetime import timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.formats import VERSION, UnreadableError
from lifecycle.model.groups import Group
from lifecycle.model.operation import Health, NodeRecord, RequestedAction
from lifecycle.model.view import NEXT_IN_LINE, GroupNode, NodeCount
from lifecycle.store.database import Tx, to_json
from lifecycle.store.formats import OPERATION, open_operation, opened
from lifecycle.store.view import ROLES

_SLOTS_LOCK = 0x736C6F74

_decode_counts = msgspec.json.Decoder(list[NodeCount]).decode

# Healthy idle nodes are only counted. A node with any other field set is loaded in full.
_GROUP_NODES = f"""
    WITH counted AS MATERIALIZED (
        SELECT coalesce(n.uid, o.node_uid) AS uid, coalesce(n.name, o.node_name) AS name,
               coalesce(n.labels, '{{}}') AS labels, n.created_at,
               coalesce(n.is_ready, false) AS is_ready, coalesce(n.is_cordoned, false) AS is_cordoned,
               coalesce(m.state, '{{}}') AS member, m.auto_preserve, o.operation,
               coalesce(n.facts ? 'deleting', false) AS is_deleting,
               coalesce(n.facts->>'version/kubelet', '') AS kubelet_version,
               coalesce(n.facts->>'annotation/{names.CONTROL_PLANE_PEERS}', '') AS control_plane_peers,
               coalesce(
                   o.id IS NULL AND n.is_ready AND NOT n.is_cordoned AND m.auto_preserve IS NULL
                   AND n.labels @> CAST(:labels AS jsonb) AND NOT n.labels ?| {ROLES}
                   AND ('{{"version": {VERSION}}}' || m.state)
                       - '{{health,want,causes,next_cause_at,budgets,would_stall,termination_reason}}'::text[]
                       = CAST(:plain AS jsonb)
                   AND coalesce(m.state->>'health' = '{Health.RUNNING}', true)
                   AND coalesce(m.state->>'want' = '{RequestedAction.UPDATE}', true)
                   AND coalesce(CAST(m.state->>'next_cause_at' AS timestamptz) > clock_timestamp() + :skew, true),
                   false) AS is_plain
        FROM (SELECT * FROM nodes WHERE cluster = :cluster) AS n
        FULL JOIN (SELECT id, node_uid, node_name, {OPERATION} AS operation FROM operations
                   WHERE cluster = :cluster AND finished_at IS NULL) AS o
            ON o.node_uid = n.uid
        LEFT JOIN members AS m ON m.cluster = :cluster AND m.uid = n.uid
        WHERE n.labels @> CAST(:labels AS jsonb) OR o.id IS NOT NULL OR NOT n.is_ready OR n.is_cordoned
           OR n.labels ?| {ROLES} OR m.state->>'health' IN ('{Health.UNKNOWN}', '{Health.FAILED}')
           OR m.state ? 'neighbour' OR (m.state ? 'want' AND NOT m.state ? 'groups')
    ), named AS MATERIALIZED (
        (SELECT uid FROM counted WHERE is_plain AND member ? 'want'
         ORDER BY CASE WHEN :by_zone THEN coalesce(labels->>'{names.ZONE}', '') END,
                  member ? 'would_stall', created_at, name
         LIMIT {NEXT_IN_LINE})
        UNION SELECT member->>'stand_in' FROM counted WHERE NOT is_plain AND member ? 'stand_in'
    )
    SELECT
        (SELECT json_agg(counted) FROM counted WHERE NOT is_plain OR uid IN (SELECT uid FROM named)),
        (SELECT CAST(json_agg(crowds) AS text) FROM (
            SELECT count(*) AS size, coalesce(member->'causes', '[]') AS drift_reasons, member ? 'want' AS is_queued
            FROM counted WHERE is_plain AND uid NOT IN (SELECT uid FROM named) GROUP BY 2, 3) AS crowds)
"""


def lock_slots(tx: Tx) -> None:
    """One group at a time hands out slots, because the fleet's cap and the control plane's slot are shared."""
    tx.run("SELECT pg_advisory_xact_lock(:kind, hashtext(:cluster))", kind=_SLOTS_LOCK)


def group_nodes(
    tx: Tx, group: Group | None, revision: str = "", skew: timedelta = timedelta()
) -> tuple[list[GroupNode], list[NodeCount]]:
    """In one statement, and so as of one instant: the group's nodes, and all others that a budget may count."""
    members, node_counts = tx.run(
        _GROUP_NODES,
        labels=to_json(group.spec.selector.match_labels) if group else None,
        plain=to_json(NodeRecord((group.name,), revision)) if group else None,
        skew=skew,
        by_zone=group is not None and group.spec.rollout.one_zone_at_a_time,
    ).one()
    return list(map(_group_node, members or ())), _decode_counts(node_counts or "[]")


def _group_node(row: dict[str, Any]) -> GroupNode:
    known: dict[str, Any] = row | {"operation": None}
    try:
        operation = open_operation(row["operation"]) if row["operation"] else None
        return replace(opened(known, GroupNode), record=opened(row["member"], NodeRecord), operation=operation)
    except UnreadableError:  # its own pass says so. Here it counts as out of service, and wants nothing
        return replace(opened(known, GroupNode), is_cordoned=True)


def fleet_size(tx: Tx) -> int:
    sql = "SELECT count(*) FROM members WHERE cluster = :cluster AND state ? 'groups'"
    return int(tx.run(sql).scalar())
