"""A made-up history of any size: 5,000 nodes in 20 groups, each updated again and again.

Its 2,000 workloads and 200 users are skewed, so that a few have most of the rows. One more workload, and one more user,
have many rows early on and none since, which is the worst case for a search that walks back in time.
"""

from datetime import UTC, datetime, timedelta

from lifecycle.store.database import Store

NODES = 5000
GROUPS = 20
WORKLOADS, NAMESPACES, USERS = 2000, 97, 200
APPS = (
    *("web", "api", "db", "worker", "cache", "auth", "billing", "search", "gateway", "ingest", "kafka", "mailer"),
    *("frontend", "checkout", "cart", "indexer", "proxy", "queue", "reports", "scheduler", "sync", "upload", "webhook"),
)
RETIRED_WORKLOAD, RETIRED_USER = "legacy/monolith", "former@example.com"
END = datetime(2027, 1, 1, tzinfo=UTC)

# One update: action, from, to, and detail. The two rows after it are a flap of the node.
_UPDATE = """
    (0, 'hold', NULL, 'maintenance', '{"key": "drain.nodelife.dev/ops", "holder": "ops"}'),
    (1, 'phase', NULL, 'Starting', '{"kind": "update"}'),
    (2, 'cordon', 'schedulable', 'cordoned', '{}'),
    (3, 'phase', 'Starting', 'Draining', '{"kind": "update"}'),
    (4, 'condition', 'False', 'True', '{"type": "DrainInProgress", "message": "Waiting for 6 pods to leave"}'),
    (5, 'evict', 'Running', 'Evicted', '{}'), (6, 'evict', 'Running', 'Evicted', '{}'),
    (7, 'evict', 'Running', 'Evicted', '{}'), (8, 'evict', 'Running', 'Evicted', '{}'),
    (9, 'evict', 'Running', 'Evicted', '{}'), (10, 'evict', 'Running', 'Evicted', '{}'),
    (11, 'wait', NULL, 'DisruptionBudget', '{"kind": "update"}'),
    (12, 'condition', 'False', 'True', '{"type": "Drained", "message": "All 6 pods have left"}'),
    (13, 'phase', 'Draining', 'Acting', '{"kind": "update"}'),
    (14, 'provider', NULL, 'Done', '{"action": "update"}'),
    (15, 'condition', 'True', 'Unknown', '{"type": "Ready", "message": "Kubelet stopped posting node status."}'),
    (16, 'phase', 'Acting', 'Returning', '{"kind": "update"}'),
    (17, 'reboot', 'f3b1c0de-0000-4000-8000-000000000001', 'f3b1c0de-0000-4000-8000-000000000002', '{}'),
    (18, 'version', 'v1.33.0', 'v1.34.3', '{"component": "kubelet"}'),
    (19, 'condition', 'Unknown', 'True', '{"type": "Ready", "message": "kubelet is posting ready status"}'),
    (20, 'release', 'maintenance', NULL, '{"key": "drain.nodelife.dev/ops", "holder": "ops"}'),
    (21, 'uncordon', 'cordoned', 'schedulable', '{}'),
    (22, 'phase', 'Returning', 'Succeeded', '{"kind": "update"}'),
    (23, 'condition', 'True', 'False', '{"type": "Ready", "message": "PLEG is not healthy"}'),
    (24, 'condition', 'False', 'True', '{"type": "Ready", "message": "kubelet is posting ready status"}')
"""
ROWS_AN_UPDATE = 25


def _skewed(seed: str, choices: int) -> str:
    return f"CAST(floor({choices} * power((hashint8({seed}) & 1048575) / CAST(1048576 AS float), 3)) AS int)"


# The workload of the pod at `place` in update `n`. Many namespaces use the same names, and a third have no budget.
_WORKLOAD = f"""LATERAL (
    SELECT CASE WHEN w % 10 = 2 THEN 'StatefulSet ' ELSE 'Deployment ' END || key AS workload,
           CASE WHEN w % 3 < 2 THEN key END AS budget,
           key || '-' || CASE WHEN w % 10 = 2 THEN CAST(n % 12 AS text)
                         ELSE left(md5(key || n / 9000), 10) || '-' || left(md5(n || '-' || place), 5) END AS pod
    FROM (SELECT CASE WHEN place = 5 AND n < :updates / 3 THEN -1 ELSE {_skewed("n * 32 + place", WORKLOADS)} END AS w
          WHERE place BETWEEN 5 AND 10 OFFSET 0) picked,
    LATERAL (SELECT CASE WHEN w < 0 THEN '{RETIRED_WORKLOAD}' ELSE
        'team-' || w % {NAMESPACES} || '/' || (ARRAY{list(APPS)})[1 + w % {len(APPS)}]
        || CASE WHEN w % 2 = 1 THEN '-v' || w ELSE '' END END AS key) named
) app"""

_UPDATES = f"""(
    SELECT n, CAST(md5('operation' || n) AS uuid) AS id, 'node-' || n % {NODES} AS node,
           CAST(CAST(md5('node' || n % {NODES}) AS uuid) AS text) AS uid, 'group-' || n % {GROUPS} AS node_group,
           'person-' || n % 37 AS actor, :start + (n + 1) * {ROWS_AN_UPDATE} * :tick AS began,
           CAST(md5('rollout' || n / {NODES} || '-' || n % {GROUPS}) AS uuid) AS rollout_id,
           CASE WHEN n < :updates / 3 AND n % 2 = 0 THEN '{RETIRED_USER}'
                ELSE 'user-' || {_skewed("n", USERS)} || '@example.com' END AS username
    FROM generate_series(0, :updates - 1) n
) u"""

_NODES = f"""
    WITH added AS (
        INSERT INTO nodes (cluster, uid, name, created_at, labels, is_ready, is_cordoned, facts, batches)
        SELECT :cluster, uid, node, :start, jsonb_build_object('topology.kubernetes.io/zone', 'zone-' || n % 3), true,
               false, '{{"condition/Ready": "True", "version/kubelet": "v1.33.0", "version/os": "Debian 12"}}', '{{}}'
        FROM {_UPDATES} WHERE n < {NODES} RETURNING uid, name, facts
    ), grouped AS (
        INSERT INTO members (cluster, uid, name, state)
        SELECT :cluster, uid, node, jsonb_build_object('groups', jsonb_build_array(node_group))
        FROM {_UPDATES} WHERE n < {NODES}
    )
    INSERT INTO transitions (at, cluster, kind, name, uid, action, to_state, actor, actor_kind, reason, detail)
    SELECT :start, :cluster, 'Node', name, uid, 'discover', 'Ready', 'unknown', 'unknown', '',
           jsonb_build_object('facts', facts)
    FROM added
"""

_ROWS = f"""
    INSERT INTO transitions (at, cluster, kind, name, uid, node_group, operation_id, action, from_state, to_state,
                             actor, actor_kind, reason, detail, dedupe, rollout_id, username, is_verified)
    SELECT began + place * :tick, :cluster, 'Node', node, uid, node_group, CASE WHEN place < 23 THEN id END, action,
           was, now, actor, 'holder', 'Kernel update, ticket OPS-' || n,
           CASE WHEN action = 'evict' THEN jsonb_strip_nulls(jsonb_build_object(
               'pod', pod, 'pod_uid', md5(n || '-' || place), 'workload', workload, 'budget', budget
           )) ELSE CAST(detail AS jsonb) END,
           CASE WHEN action = 'evict' THEN 'evict:' || md5(n || '-' || place) END,
           CASE WHEN place < 23 THEN rollout_id END, CASE WHEN place < 23 THEN username END, place < 23
    FROM {_UPDATES}, LATERAL (SELECT * FROM (VALUES {_UPDATE}) v WHERE n IS NOT NULL OFFSET 0)
         AS step (place, action, was, now, detail)
    LEFT JOIN {_WORKLOAD} ON true
"""

_OPERATIONS = f"""
    INSERT INTO operations (id, cluster, kind, node_name, node_uid, node_group, phase, actor, reason, started_at,
                            finished_at, is_stuck, drain_seconds, costs, rollout_id, state)
    SELECT id, :cluster, 'update', node, uid, node_group, 'Succeeded', actor, 'Kernel update', began + :tick,
           began + 22 * :tick, false, 5 + n % 300, costs, rollout_id,
           jsonb_build_object('costs', costs,
                              'evicted', (SELECT jsonb_agg(md5(n || '-' || p)) FROM generate_series(5, 10) p))
    FROM {_UPDATES}, LATERAL (
        SELECT jsonb_agg(jsonb_build_object('workload', workload, 'budget', coalesce(budget, ''),
                                            'seconds', (n * place) % 97)) AS costs
        FROM generate_series(5, 10) place, {_WORKLOAD}
    ) spent
"""

_ROLLOUTS = """
    INSERT INTO rollouts (id, cluster, node_group, actor, started_at, finished_at)
    SELECT rollout_id, cluster, node_group, min(actor), min(started_at), max(finished_at) FROM operations
    WHERE cluster = :cluster AND rollout_id IS NOT NULL GROUP BY 1, 2, 3
"""


def fill(store: Store, rows: int, period: timedelta, end: datetime = END) -> None:
    """Spread the rows evenly over the period. Indexes are built afterwards, which is quicker."""
    values = {"updates": rows // ROWS_AN_UPDATE, "start": end - period, "tick": period / (rows + ROWS_AN_UPDATE)}
    with store.statements() as tx:
        tx.run("SET maintenance_work_mem = '512MB'")
        indexes = tx.run("SELECT indexname, indexdef FROM pg_indexes WHERE indexname ~ '^transitions_(?!pkey)'")
        for name, _ in indexes:
            tx.run(f"DROP INDEX {name}")
        tx.run("INSERT INTO clusters VALUES (:cluster, 'https://bench.example.com')")
        for sql in (_NODES, _ROWS, _OPERATIONS, _ROLLOUTS):
            tx.run(sql, **values)
        for _, definition in indexes:
            tx.run(definition)
        tx.run("VACUUM ANALYZE")  # as autovacuum would have done along the way
        tx.run("CHECKPOINT")
