"""Who has signed a request, the searches and the page of application teams, and a node's changes of group.

No stored row changes. Building the indexes holds up new rows; the changelog says for how long.
"""

from alembic import op

revision = "0004"
down_revision = "0003"

TABLES = """
ALTER TABLE transitions ADD COLUMN username TEXT, ADD COLUMN is_verified BOOLEAN DEFAULT false NOT NULL,
    ADD COLUMN request TEXT, ADD COLUMN resource_version BIGINT;
ALTER TABLE intents ADD COLUMN declared_at TIMESTAMPTZ DEFAULT now() NOT NULL, ADD COLUMN held_back JSONB;

CREATE TABLE replacements (
    cluster TEXT NOT NULL,
    pod_uid TEXT NOT NULL,
    workload TEXT NOT NULL,
    pod TEXT NOT NULL,
    created_at TIMESTAMPTZ NOT NULL,
    ready_at TIMESTAMPTZ NOT NULL,
    PRIMARY KEY (cluster, pod_uid)
);
CREATE INDEX replacements_by_workload ON replacements (workload, created_at);

CREATE TABLE due_pods (
    cluster TEXT NOT NULL,
    uid TEXT NOT NULL,
    node TEXT NOT NULL,
    workload TEXT NOT NULL,
    pod TEXT NOT NULL,
    PRIMARY KEY (cluster, uid)
);
"""

NAMESPACE = "split_part(detail ->> 'pod', '/', 1)"
# In the C collation, names that start alike lie together. With the day first, so do the newest of them.
POD_NAME, POD_NAMESPACE = (f"""(split_part(detail ->> 'pod', '/', {part}) COLLATE "C")""" for part in (2, 1))
OF_PODS = "WHERE (detail ->> 'pod') IS NOT NULL"
WORKLOAD = "split_part(detail ->> 'workload', ' ', 2)"
WORKLOAD_KIND = "lower(split_part(detail ->> 'workload', ' ', 1))"
DAY = "CAST(timezone('UTC', at) AS date)"

INDEXES = f"""
CREATE INDEX transitions_by_request ON transitions (request, id) WHERE request IS NOT NULL;
CREATE INDEX transitions_by_user ON transitions (username, at) WHERE username IS NOT NULL;
DROP INDEX transitions_by_rollout;
CREATE INDEX transitions_by_rollout ON transitions (rollout_id, at) WHERE rollout_id IS NOT NULL;
CREATE INDEX transitions_by_namespace ON transitions ({NAMESPACE}, at) {OF_PODS};
CREATE INDEX transitions_by_pod_name ON transitions ({DAY}, {POD_NAME}, {POD_NAMESPACE}) {OF_PODS};
CREATE INDEX transitions_by_workload ON transitions ({WORKLOAD}, at, {WORKLOAD_KIND}) WHERE {WORKLOAD} IS NOT NULL;
CREATE INDEX transitions_by_budget ON transitions ((detail ->> 'budget'), at) WHERE (detail ->> 'budget') IS NOT NULL;

-- No stored row has one of the two new actions, so the index on this function stays right.
CREATE OR REPLACE FUNCTION facet_of(action text, detail jsonb) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT CASE
        WHEN action IN ('discover', 'join', 'delete') THEN 'life'
        WHEN action IN ('cordon', 'uncordon') THEN 'cordon'
        WHEN action IN ('hold', 'release') THEN 'hold'
        WHEN action IN ('join-group', 'leave-group') THEN 'group'
        WHEN action IN ('phase', 'health') THEN action
        WHEN action = 'condition' AND detail ->> 'type' = 'Ready' THEN 'ready'
        WHEN action = 'version' AND detail ->> 'component' = 'kubelet' THEN 'kubelet'
    END
$$;
"""

VIEWS = """
CREATE OR REPLACE VIEW cordons AS
SELECT t.cluster, t.name AS node, t.uid, t.at, t.actor, t.actor_kind, t.reason, t.operation_id,
       t.action <> 'cordon' OR t.detail @> '{"late": true}' AS is_late,
       lifted.at AS lifted_at, lifted.actor AS lifted_by, t.username, t.is_verified,
       lifted.actor_kind AS lifted_by_kind, lifted.username AS lifted_by_username,
       coalesce(lifted.is_verified, false) AS is_lift_verified, t.id
FROM transitions t
LEFT JOIN LATERAL (
    SELECT at, actor, actor_kind, username, is_verified FROM transitions
    WHERE uid = t.uid AND facet_of(action, detail) = 'cordon' AND action = 'uncordon' AND (at, id) > (t.at, t.id)
    ORDER BY at, id LIMIT 1
) lifted ON true
WHERE t.kind = 'Node'
  AND (t.action = 'cordon' OR t.action IN ('discover', 'join') AND t.detail -> 'facts' ? 'cordon');

CREATE OR REPLACE VIEW holds AS
SELECT n.cluster, n.name AS node, n.uid,
       substring(fact.key FROM '^annotation/([a-z]+)') AS request,
       coalesce(placed.actor, split_part(fact.key, '/', 3)) AS holder,
       coalesce(placed.reason, fact.value) AS reason,
       placed.at AS since, placed.username, coalesce(placed.is_verified, false) AS is_verified
FROM nodes n
CROSS JOIN jsonb_each_text(n.facts) fact
LEFT JOIN LATERAL (
    SELECT at, actor, reason, username, is_verified FROM transitions
    WHERE uid = n.uid AND facet_of(action, detail) = 'hold' AND action = 'hold'
      AND 'annotation/' || (detail ->> 'key') = fact.key
    ORDER BY at DESC, id DESC LIMIT 1
) placed ON true
WHERE fact.key ~ '^annotation/(drain|cordon)[.]nodelife[.]dev/';

CREATE OR REPLACE VIEW evictions AS
SELECT t.cluster, t.at, t.detail ->> 'pod' AS pod, t.detail ->> 'pod_uid' AS pod_uid, t.name AS node, t.action,
       t.actor, t.actor_kind, t.reason, t.operation_id, o.kind AS operation_kind,
       CASE WHEN o.id IS NOT NULL AND t.actor_kind = 'holder' THEN t.actor ELSE o.actor END AS requested_by,
       CASE WHEN o.id IS NOT NULL AND t.actor_kind = 'holder' THEN t.reason ELSE o.reason END AS requested_because,
       t.detail ->> 'workload' AS workload, t.detail ->> 'budget' AS budget,
       t.detail @> '{"unconfirmed": true}' AS is_unconfirmed,
       t.username, t.is_verified, o.actor AS started_by, t.id
FROM transitions t
LEFT JOIN operations o ON o.id = t.operation_id
WHERE t.action IN ('evict', 'delete-pod');

-- A wait that goes on counts up to now. Earlier releases charged a budget all of its workload's time.
CREATE OR REPLACE VIEW drain_costs AS
SELECT o.cluster, o.id AS operation_id, o.node_name AS node, o.node_group, o.started_at,
       cost.workload, nullif(cost.budget, '') AS budget,
       cost.seconds + greatest(date_part('epoch', coalesce(o.finished_at, now()) - cost.since), 0) AS seconds,
       CASE WHEN cost.budget <> '' THEN coalesce(cost.budget_seconds, cost.seconds)
           + greatest(date_part('epoch', coalesce(o.finished_at, now()) - cost.budget_since), 0) END AS budget_seconds
FROM operations o, jsonb_to_recordset(o.costs) AS cost (
    workload text, budget text, seconds float, budget_seconds float, since timestamptz, budget_since timestamptz
);
"""

FUNCTIONS = """
-- A drain waits for the workloads of one budget side by side, so only the slowest of them counts.
CREATE OR REPLACE FUNCTION costly_budgets(since timestamptz, until timestamptz DEFAULT 'infinity')
RETURNS TABLE (cluster text, budget text, drains bigint, seconds float, longest_seconds float)
LANGUAGE sql STABLE SET jit = off AS $$
    SELECT o.cluster, slowest.budget, count(*), sum(slowest.seconds), max(slowest.seconds)
    FROM operations o, LATERAL (
        SELECT budget, max(
            coalesce(budget_seconds, seconds)
            + greatest(date_part('epoch', coalesce(o.finished_at, now()) - budget_since), 0)
        ) AS seconds
        FROM jsonb_to_recordset(o.costs)
            AS cost (budget text, seconds float, budget_seconds float, budget_since timestamptz)
        WHERE budget <> '' GROUP BY budget
    ) slowest
    WHERE o.started_at >= since AND o.started_at < until
    GROUP BY o.cluster, slowest.budget
$$;

CREATE OR REPLACE FUNCTION nodes_at(moment timestamptz) RETURNS TABLE (
    cluster text, node text, uid text, node_group text, ready text, is_cordoned boolean, holders text[],
    health text, kubelet text, operation_id uuid, operation_kind text, step text
) LANGUAGE sql STABLE SET jit = off AS $$
    SELECT life.cluster, life.name, life.uid,
           CASE WHEN regrouped.id IS NULL
                THEN coalesce(phase.node_group, cordon.node_group, health.node_group, life.node_group)
                WHEN jsonb_array_length(regrouped.detail -> 'groups') = 1 THEN regrouped.detail -> 'groups' ->> 0 END,
           coalesce(ready.to_state, life.facts ->> 'condition/Ready', 'Unknown'),
           state.is_cordoned,
           CASE WHEN state.is_cordoned OR hold.action = 'hold' THEN holders_at(life.uid, life.facts, moment)
                ELSE '{}' END,
           health.to_state,
           coalesce(kubelet.to_state, life.facts ->> 'version/kubelet'),
           phase.operation_id, phase.detail ->> 'kind', phase.to_state
    FROM (
        SELECT DISTINCT ON (uid) cluster, name, uid, node_group, action, detail -> 'facts' AS facts FROM transitions
        WHERE action IN ('discover', 'join', 'delete') AND kind = 'Node' AND at <= moment
        ORDER BY uid, action = 'delete' DESC, at DESC, id DESC
    ) life
    LEFT JOIN last_of(life.uid, 'group', moment) regrouped ON true
    LEFT JOIN last_of(life.uid, 'ready', moment) ready ON true
    LEFT JOIN last_of(life.uid, 'cordon', moment) cordon ON true
    LEFT JOIN last_of(life.uid, 'hold', moment) hold ON true
    LEFT JOIN last_of(life.uid, 'health', moment) health ON true
    LEFT JOIN last_of(life.uid, 'kubelet', moment) kubelet ON true
    LEFT JOIN last_of(life.uid, 'phase', moment) phase ON phase.to_state NOT IN ('Succeeded', 'Cancelled', 'Failed')
    CROSS JOIN LATERAL (
        SELECT coalesce(cordon.action = 'cordon', life.facts ? 'cordon', false) AS is_cordoned
    ) state
    WHERE life.action <> 'delete'
$$;
"""


def upgrade() -> None:
    for statements in (TABLES, INDEXES, VIEWS, FUNCTIONS):
        op.execute(statements)
