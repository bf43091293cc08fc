"""The tables. A test holds this file and the migrations to the same result."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Float,
    Identity,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    Uuid,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

metadata = MetaData()
Time = DateTime(timezone=True)


def _required(name: str, kind: Any, default: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default=text(default) if default else None)


def _key(*names: str) -> list[Column[str]]:
    return [Column(name, Text, primary_key=True) for name in ("cluster", *names)]


_POD = "(detail ->> 'pod')"
# The migration also gives these the C collation, which Alembic does not read back.
_NAMESPACE, _POD_NAME = (f"split_part(detail ->> 'pod', '/', {part})" for part in (1, 2))
_OF_PODS = {
    "transitions_by_namespace": ("split_part(detail ->> 'pod', '/', 1)", "at"),
    "transitions_by_pod_name": ("CAST(timezone('UTC', at) AS date)", _POD_NAME, _NAMESPACE),
}
_WORKLOAD, _BUDGET = "split_part(detail ->> 'workload', ' ', 2)", "(detail ->> 'budget')"
_BY_WORKLOAD = (text(_WORKLOAD), "at", text("lower(split_part(detail ->> 'workload', ' ', 1))"))
_FACET = "facet_of(action, detail)"  # the migrations define this function, and the views
_OUTAGE = "kind = 'Node' AND action = 'condition' AND from_state = 'True' AND detail ->> 'type' = 'Ready'"

transitions = Table(
    "transitions",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    _required("at", Time, "clock_timestamp()"),
    _required("cluster", Text),
    _required("kind", Text),
    _required("name", Text),
    _required("uid", Text),
    Column("node_group", Text),
    Column("operation_id", Uuid),
    _required("action", Text),
    Column("from_state", Text),
    Column("to_state", Text),
    _required("actor", Text),
    _required("actor_kind", Text),
    _required("reason", Text),
    _required("detail", JSONB),
    # Ids are handed out before commit, so a reader that follows the table pages by transaction instead.
    _required("xid", BigInteger, "pg_current_xact_id()::text::bigint"),
    Column("dedupe", Text),
    Column("rollout_id", Uuid),
    Column("username", Text),
    _required("is_verified", Boolean, "false"),
    Column("request", Text),  # on the row of a signed request: its digest
    Column("resource_version", BigInteger),  # on a row of the watcher
    Index("transitions_by_request", "request", "id", postgresql_where=text("request IS NOT NULL")),
    Index("transitions_by_user", "username", "at", postgresql_where=text("username IS NOT NULL")),
    Index("transitions_by_rollout", "rollout_id", "at", postgresql_where=text("rollout_id IS NOT NULL")),
    *(Index(name, *map(text, keys), postgresql_where=text(f"{_POD} IS NOT NULL")) for name, keys in _OF_PODS.items()),
    Index("transitions_by_workload", *_BY_WORKLOAD, postgresql_where=text(f"{_WORKLOAD} IS NOT NULL")),
    Index("transitions_by_budget", text(_BUDGET), "at", postgresql_where=text(f"{_BUDGET} IS NOT NULL")),
    Index("transitions_once", "dedupe", unique=True, postgresql_where=text("dedupe IS NOT NULL")),
    Index("transitions_by_name", "name", "at"),
    Index("transitions_by_time", "at"),
    Index("transitions_by_xid", "xid", "id"),
    Index("transitions_by_operation", "operation_id", postgresql_where=text("operation_id IS NOT NULL")),
    Index("transitions_by_pod", text(_POD), "at", postgresql_where=text(f"{_POD} IS NOT NULL")),
    Index("transitions_by_facet", "uid", text(_FACET), "at", "id", postgresql_where=text(f"{_FACET} IS NOT NULL")),
    Index("transitions_by_action", "action", "at"),
    Index("transitions_by_actor", "actor", "at"),
    Index("transitions_by_group", "node_group", "at", postgresql_where=text("node_group IS NOT NULL")),
    Index("transitions_cordons", "name", "at", postgresql_where=text("action IN ('cordon', 'discover', 'join')")),
    Index("transitions_outages", "at", postgresql_include=["cluster", "name", "uid"], postgresql_where=text(_OUTAGE)),
)

# One row: the name by which a cluster's Lease knows this database.
identity = Table("identity", metadata, Column("id", Uuid, primary_key=True))

clusters = Table("clusters", metadata, *_key(), _required("server", Text))

work = Table(
    "work",
    metadata,
    *_key("kind", "name", "uid"),
    Column("due_at", Time),
    _required("is_urgent", Boolean, "true"),
    Column("published_at", Time),
    _required("topics", ARRAY(Text), "'{}'"),
    Column("lease", Uuid),
    Column("lease_until", Time),
    _required("attempts", Integer, "0"),
    Column("last_error", Text),
    Index("work_due", "cluster", "due_at", postgresql_where=text("due_at IS NOT NULL")),
    Index("work_by_topic", "topics", postgresql_using="gin", postgresql_with={"fastupdate": "off"}),
)

streams = Table(
    "streams",
    metadata,
    *_key("name"),
    Column("position", Text),  # NULL before the first list; empty while a list is under way
    Column("holder", Uuid),
    Column("lease_until", Time),
    Column("seen_at", Time),  # when it was last known to be current
    Column("seeing_since", Time),  # without a break
)

nodes = Table(
    "nodes",
    metadata,
    *_key("uid"),
    _required("name", Text),
    _required("created_at", Time),
    _required("first_seen_at", Time, "now()"),
    _required("labels", JSONB),
    _required("is_ready", Boolean),
    _required("is_cordoned", Boolean),
    _required("facts", JSONB),
    _required("batches", JSONB),
    Index("nodes_by_name", "name"),
    Index("nodes_by_label", "labels", postgresql_using="gin", postgresql_with={"fastupdate": "off"}),
)

# The watcher's last copy of each NodeGroup, Fleet, Lease and Hypervisor.
objects = Table("objects", metadata, *_key("kind", "name"), _required("body", JSONB))

members = Table(
    "members",
    metadata,
    *_key("uid"),
    _required("name", Text),
    _required("state", JSONB),
    Column("auto_preserve", Boolean),
)

groups = Table("groups", metadata, *_key("name"), _required("state", JSONB), Column("gates", JSONB))

# `state` is the whole operation. The other columns repeat parts of it, for constraints and for queries.
operations = Table(
    "operations",
    metadata,
    Column("id", Uuid, primary_key=True),
    _required("cluster", Text),
    _required("kind", Text),
    _required("node_name", Text),
    _required("node_uid", Text),
    _required("node_group", Text),
    _required("phase", Text),
    _required("actor", Text),
    _required("reason", Text),
    _required("started_at", Time),
    Column("finished_at", Time),
    Column("waiting_for", Text),
    Column("waiting_since", Time),
    _required("is_stuck", Boolean),
    Column("drain_seconds", Float),
    _required("costs", JSONB),
    Column("replacement_uid", Text),
    _required("state", JSONB),
    Column("rollout_id", Uuid),
    _required("slot_granted", Boolean, "false"),
    Index("operations_by_rollout", "rollout_id", postgresql_where=text("rollout_id IS NOT NULL")),
    Index("one_operation_a_node", "cluster", "node_uid", unique=True, postgresql_where=text("finished_at IS NULL")),
    Index("one_operation_a_replacement", "replacement_uid", unique=True),
    Index("operations_by_group", "node_group", "started_at"),
    Index("operations_by_node", "node_name", "started_at"),
    Index("operations_by_time", "started_at"),
    Index("operations_by_outcome", "cluster", "kind", "phase", postgresql_where=text("finished_at IS NOT NULL")),
)

rollouts = Table(
    "rollouts",
    metadata,
    Column("id", Uuid, primary_key=True),
    _required("cluster", Text),
    _required("node_group", Text),
    _required("actor", Text),
    _required("started_at", Time),
    Column("finished_at", Time),
)

intents = Table(
    "intents",
    metadata,
    Column("id", Uuid, primary_key=True),
    _required("cluster", Text),
    _required("owner", Text),  # the work whose next pass settles it
    _required("uid", Text),
    Column("dedupe", Text),
    # A settled write to a Node stays until the watcher has passed it, which then records it no second time.
    _required("is_settled", Boolean, "false"),
    _required("body", JSONB),
    _required("declared_at", Time, "now()"),
    Column("held_back", JSONB),  # a row of the watcher that must follow this write's
    Index("intents_by_owner", "owner"),
    Index("intents_by_uid", "uid"),
)

# The new pods of workloads that have just lost some, from which the page works out how long each took to recover.
replacements = Table(
    "replacements",
    metadata,
    *_key("pod_uid"),
    _required("workload", Text),  # as namespace/name
    _required("pod", Text),
    _required("created_at", Time),
    _required("ready_at", Time),
    Index("replacements_by_workload", "workload", "created_at"),
)

# The pods on the nodes that are next in line. No others are stored.
due_pods = Table(
    "due_pods", metadata, *_key("uid"), _required("node", Text), _required("workload", Text), _required("pod", Text)
)

# Evictions that race on one budget are retried by the API server half a second apart, so workers take turns.
budget_turns = Table(
    "budget_turns",
    metadata,
    *_key("budget"),
    _required("held_until", Time),
    _required("spent_version", Text, "''"),
)

# Every worker adds its counts to these, so the metrics are right for any number of workers.
pass_totals = Table("pass_totals", metadata, *_key("kind", "series"), _required("total", Float))

# Events and notifications that are still to be delivered.
announcements = Table(
    "announcements",
    metadata,
    *_key("channel"),
    Column("transition_id", BigInteger, primary_key=True),
    _required("queued_at", Time, "now()"),
    _required("due_at", Time, "now()"),
    _required("attempts", Integer, "0"),
)
