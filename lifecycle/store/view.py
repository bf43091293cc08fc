"""The watcher's record of the nodes."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

import msgspec

from lifecycle.model import names
from lifecycle.model.clocks import CLOCKS_AGREE_WITHIN
from lifecycle.model.view import NodeView
from lifecycle.store.database import Tx, to_json

ROLES = f"CAST('{{{','.join(sorted(names.CONTROL_PLANE_ROLES))}}}' AS text[])"  # those of the control plane

_decode_views = msgspec.json.Decoder(list[NodeView]).decode


def _views(tx: Tx, condition: str, **values: object) -> list[NodeView]:
    sql = f"SELECT CAST(json_agg(nodes) AS text) FROM nodes WHERE cluster = :cluster AND {condition}"
    return _decode_views(tx.run(sql, **values).scalar() or "[]")


def by_uid(tx: Tx, uids: Iterable[str]) -> dict[str, NodeView]:
    return {view.uid: view for view in _views(tx, "uid = ANY(:uids)", uids=list(uids))}


def by_name(tx: Tx, node_names: Iterable[str]) -> dict[str, NodeView]:
    return {view.name: view for view in _views(tx, "name = ANY(:names)", names=list(node_names))}


def in_batches(tx: Tx, batch_ids: Iterable[str]) -> list[NodeView]:
    return _views(tx, "batches ?| CAST(:ids AS text[])", ids=list(batch_ids))


def replacement_candidates(tx: Tx, match_labels: Mapping[str, str], since: datetime, skew: timedelta) -> list[NodeView]:
    """Nodes that joined after this instant and are nobody's replacement yet.

    The database's clock says when we first saw each, and the API server's when it was created, in whole seconds.
    """
    condition = """labels @> CAST(:labels AS jsonb) AND first_seen_at >= :seen_since
                   AND created_at >= :created_since
                   AND NOT EXISTS (SELECT FROM operations WHERE replacement_uid = nodes.uid)
                   AND NOT EXISTS (SELECT FROM members WHERE cluster = :cluster AND state->>'stand_in' = nodes.uid)"""
    created_since = since.replace(microsecond=0) - CLOCKS_AGREE_WITHIN
    seen_since = since - skew - (CLOCKS_AGREE_WITHIN if skew else timedelta())
    return _views(tx, condition, labels=to_json(match_labels), seen_since=seen_since, created_since=created_since)


def control_plane_roles(tx: Tx) -> dict[str, bool]:
    """Whether each control-plane node has the role etcd."""
    sql = f"SELECT name, labels ? '{names.ETCD_ROLE}' FROM nodes WHERE cluster = :cluster AND labels ?| {ROLES}"
    return {name: is_etcd for name, is_etcd in tx.run(sql)}


def labels_only(tx: Tx) -> list[NodeView]:
    """Of every node."""
    sql = """SELECT CAST(json_agg(brief ORDER BY name) AS text) FROM (
                 SELECT uid, name, created_at, labels, is_ready, is_cordoned FROM nodes WHERE cluster = :cluster
             ) AS brief"""
    return _decode_views(tx.run(sql).scalar() or "[]")


def all_uids(tx: Tx) -> set[str]:
    return set(tx.run("SELECT uid FROM nodes WHERE cluster = :cluster").scalars())


def save(tx: Tx, views: Iterable[NodeView]) -> None:
    if given := list(views):
        tx.run(
            """
            INSERT INTO nodes (cluster, uid, name, created_at, labels, is_ready, is_cordoned, facts, batches)
            SELECT :cluster, uid, name, created_at, labels, is_ready, is_cordoned, facts, batches
            FROM jsonb_populate_recordset(CAST(NULL AS nodes), CAST(:views AS jsonb))
            ON CONFLICT (cluster, uid) DO UPDATE SET labels = excluded.labels, is_ready = excluded.is_ready,
                is_cordoned = excluded.is_cordoned, facts = excluded.facts, batches = excluded.batches
            """,
            views=to_json(given),
        )


def remove(tx: Tx, uids: Iterable[str]) -> None:
    if listed := list(uids):
        tx.run("DELETE FROM nodes WHERE cluster = :cluster AND uid = ANY(:uids)", uids=listed)
