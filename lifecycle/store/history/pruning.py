"""Removing old rows, the one exception to append-only. Only the table's owner can lift the trigger."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from lifecycle.model.audit import Action, ActorKind
from lifecycle.model.errors import DatabaseError
from lifecycle.store.database import Store, to_json
from lifecycle.store.history import search
from lifecycle.store.history.search import Row, Where


def require_owner(store: Store) -> None:
    sql = """
        SELECT pg_get_userbyid(relowner) FROM pg_class
        WHERE oid = CAST('transitions' AS regclass) AND NOT pg_has_role(relowner, 'USAGE')
    """
    with store.transaction() as tx:
        owner = tx.run(sql).scalar()
    if owner:
        raise DatabaseError(f"this role may not prune the history. Point NODELIFE_DATABASE_URL at its owner, {owner}")


def prunable(store: Store, before: datetime) -> Iterator[list[Row]]:
    """Older rows, without those that answers about later times rest on."""
    kept = _still_needed(store, before)
    for page in search.pages(store, Where().also("at < :before AND action <> 'prune'", before=before)):
        if rows := [row for row in page if row.id not in kept]:
            yield rows


def _still_needed(store: Store, before: datetime) -> set[int]:
    """The state of each node that was there at the time, and the whole of each operation and rollout under way.

    Also the last signed request of each kind on each object that was there: rows that follow from one are as verified
    as it was. Holds are among a node's state.
    """
    sql = """
        SELECT last.id FROM nodes_at(CAST(:before AS timestamptz) - interval '1 microsecond') node, LATERAL (
            SELECT DISTINCT ON (facet_of(action, detail), detail ->> 'key') id FROM transitions
            WHERE uid = node.uid AND facet_of(action, detail) IS NOT NULL AND at < :before
            ORDER BY facet_of(action, detail), detail ->> 'key', at DESC, id DESC
        ) last
        UNION
        SELECT t.id FROM operations o JOIN transitions t ON t.operation_id = o.id
        WHERE o.started_at < :before AND coalesce(o.finished_at, 'infinity') >= :before AND t.at < :before
        UNION
        SELECT t.id FROM rollouts r JOIN transitions t ON t.rollout_id = r.id
        WHERE r.started_at < :before AND coalesce(r.finished_at, 'infinity') >= :before AND t.at < :before
        UNION
        SELECT id FROM (
            SELECT DISTINCT ON (uid, action, detail ->> 'key') id, uid FROM transitions
            WHERE request IS NOT NULL AND action <> 'hold' AND at < :before
            ORDER BY uid, action, detail ->> 'key', at DESC, id DESC
        ) signed WHERE NOT EXISTS (
            SELECT FROM transitions
            WHERE uid = signed.uid AND facet_of(action, detail) = 'life' AND action = 'delete' AND at < :before
        )
    """
    with store.transaction() as tx:
        return set(tx.run(sql, before=before).scalars())


def record(store: Store, reason: str, detail: Mapping[str, object]) -> None:
    """A row in the history of each cluster, or a single one if no cluster is known."""
    sql = """
        INSERT INTO transitions (cluster, kind, name, uid, action, actor, actor_kind, reason, detail)
        SELECT coalesce(cluster, ''), 'Table', 'transitions', '', :action, session_user, :actor_kind, :reason,
               CAST(:detail AS jsonb)
        FROM (SELECT) one LEFT JOIN clusters ON true
    """
    with store.transaction() as tx:
        tx.run(sql, action=Action.PRUNE.value, actor_kind=ActorKind.HOLDER.value, reason=reason, detail=to_json(detail))


def remove(store: Store, ids: Sequence[int]) -> None:
    """Lifting the trigger makes the service's inserts wait, so each batch is short. No one else sees it lifted."""
    with store.transaction() as tx:
        tx.run("SET LOCAL lock_timeout = '5s'")
        tx.run("ALTER TABLE transitions DISABLE TRIGGER append_only")
        tx.run("DELETE FROM transitions WHERE id = ANY(CAST(:ids AS bigint[]))", ids=list(ids))
        tx.run("ALTER TABLE transitions ENABLE ALWAYS TRIGGER append_only")
