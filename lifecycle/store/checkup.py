"""What `nodelife doctor` and `--local` ask of the database."""

from collections.abc import Sequence

from lifecycle.model import work
from lifecycle.model.work import Key
from lifecycle.store.database import Tx
from lifecycle.store.streams import IS_SEEING

STREAMS = {work.NODES, work.PODS, work.BUDGETS, work.LEASE, work.NODE_GROUP, work.FLEET}
_THIS = "cluster = :cluster AND kind = :kind AND name = :name AND uid = :uid"


def role(tx: Tx) -> tuple[str, bool]:
    """Its name, and whether it could switch off the trigger that guards the history."""
    sql = "SELECT current_user, pg_has_role(relowner, 'MEMBER') FROM pg_class WHERE oid = 'transitions'::regclass"
    name, is_owner = tx.run(sql).one()
    return name, is_owner


def current_streams(tx: Tx) -> set[str]:
    sql = f"SELECT name FROM streams WHERE cluster = :cluster AND seeing_since IS NOT NULL AND {IS_SEEING}"
    return set(tx.run(sql).scalars())


def is_done_with(tx: Tx, nodes: Sequence[str], version: int) -> bool:
    """Whether the watcher has seen Nodes up to this version, and no pass for these is due or running."""
    sql = f"""SELECT EXISTS (SELECT FROM streams WHERE cluster = :cluster AND name = '{work.NODES}'
                            AND CAST(nullif(position, '') AS numeric) >= :version)
              AND NOT EXISTS (SELECT FROM work WHERE cluster = :cluster AND name = ANY(:nodes)
                              AND (due_at <= now() OR lease IS NOT NULL))"""
    return bool(tx.run(sql, nodes=list(nodes), version=version).scalar())


def has_announced(tx: Tx) -> bool:
    """Whether each Event and notification so far has been tried."""
    sql = """SELECT NOT EXISTS (SELECT FROM announcements WHERE cluster = :cluster AND attempts = 0) AND EXISTS (
                 SELECT FROM streams WHERE cluster = :cluster AND name = 'announcements' AND seen_at > (
                     SELECT coalesce(max(at), '-infinity') FROM transitions WHERE cluster = :cluster))"""
    return bool(tx.run(sql).scalar())


def failing(tx: Tx) -> list[tuple[str, str]]:
    """Each object whose last three passes failed, with the last error. The longest failing comes first."""
    sql = """SELECT kind || ' ' || name, last_error FROM work WHERE cluster = :cluster AND attempts >= 3
             ORDER BY attempts DESC, kind, name"""
    return list(tx.run(sql))


def is_stored(tx: Tx, key: Key) -> bool:
    return tx.run(f"SELECT 1 FROM work WHERE {_THIS}", **key._asdict()).first() is not None


def forget(tx: Tx, key: Key) -> None:
    tx.run(f"DELETE FROM work WHERE {_THIS}", **key._asdict())
