"""The queue of Events and notifications. A row stays in it until it is delivered, or too old to matter."""

from collections.abc import Iterable
from datetime import timedelta

from lifecycle.store.database import Store, Tx
from lifecycle.store.history import search
from lifecycle.store.history.reading import fetch
from lifecycle.store.history.search import Row, Where

CLAIM = "interval '2 minutes'"  # after which another process assumes that the sender died
LONGEST_BACKOFF = 300
_THESE = "cluster = :cluster AND channel = :channel AND transition_id = ANY(CAST(:ids AS bigint[]))"


def add(tx: Tx, channel: str, ids: Iterable[int]) -> None:
    sql = """
        INSERT INTO announcements (cluster, channel, transition_id)
        SELECT :cluster, :channel, unnest(CAST(:ids AS bigint[])) ON CONFLICT DO NOTHING
    """
    tx.run(sql, channel=channel, ids=list(ids))


def due_channels(tx: Tx) -> set[str]:
    sql = "SELECT DISTINCT channel FROM announcements WHERE cluster = :cluster AND due_at <= now()"
    return set(tx.run(sql).scalars())


def claim(store: Store, channel: str, most: int, *, with_retries: bool = False) -> list[Row]:
    """Oldest first. `with_retries` adds the rows that have failed, however long their backoff still is."""
    is_due = "(due_at <= now() OR attempts > 0)" if with_retries else "due_at <= now()"
    sql = f"""
        WITH chosen AS MATERIALIZED ( -- as a subquery it could run again for each row, and pass its limit
            SELECT transition_id FROM announcements WHERE cluster = :cluster AND channel = :channel AND {is_due}
            ORDER BY transition_id LIMIT :most FOR UPDATE SKIP LOCKED)
        UPDATE announcements SET due_at = now() + {CLAIM}
        WHERE cluster = :cluster AND channel = :channel AND transition_id IN (SELECT transition_id FROM chosen)
        RETURNING transition_id
    """
    if not (ids := fetch(store, int, sql, channel=channel, most=most)):
        return []
    return search.newest(store, Where().also("id = ANY(CAST(:ids AS bigint[]))", ids=ids), most)[::-1]


def remove(tx: Tx, channel: str, ids: Iterable[int]) -> None:
    tx.run(f"DELETE FROM announcements WHERE {_THESE}", channel=channel, ids=list(ids))


def retry(tx: Tx, channel: str, ids: Iterable[int]) -> None:
    sql = f"""
        UPDATE announcements SET attempts = attempts + 1,
            due_at = now() + least(2 ^ least(attempts, 20), {LONGEST_BACKOFF}) * interval '1 second'
        WHERE {_THESE}
    """
    tx.run(sql, channel=channel, ids=list(ids))


def expire(tx: Tx, age: timedelta) -> int:
    sql = "DELETE FROM announcements WHERE cluster = :cluster AND queued_at < now() - :age"
    return tx.run(sql, age=age).changed
