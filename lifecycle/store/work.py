"""Due work and its leases. A message in the broker is only a hint that a row here is due."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from uuid import uuid4

from lifecycle.model.errors import OutdatedError
from lifecycle.model.work import MOST_URGENT, RECHECK, Due, Key, Requeue, Wakes, WorkLease
from lifecycle.store.database import Store, Tx

LEASE = "interval '8 seconds'"
REPUBLISH_AFTER = "interval '3 seconds'"
LONGEST_BACKOFF = 8

_THIS = "cluster = :cluster AND kind = :kind AND name = :name AND uid = :uid"
_IS_FREE = "(work.lease_until IS NULL OR work.lease_until < now())"
# While a pass runs, due_at is the end of its lease. An earlier one therefore means that it was woken meanwhile.
_WOKEN_AT = "CASE WHEN due_at < lease_until THEN due_at END"

# If a crash of Postgres loses such a commit, the work is only done again. Any later durable commit covers it.
_NO_FSYNC = "set_config('synchronous_commit', 'off', true)"


Publish = Callable[[Iterable[Due]], None]


@contextmanager
def waking(store: Store, publish: Publish) -> Iterator[tuple[Tx, Wakes]]:
    """A transaction whose wake-ups commit with it."""
    wakes = Wakes()
    with store.transaction() as tx:
        yield tx, wakes
        due = wake(tx, wakes.keys)
    publish(due)
    if wakes.topics:  # only after the commit: whoever subscribes too late for this will see the change itself
        with store.statements() as tx:
            due = wake_listeners(tx, wakes.topics)
        publish(due)


def _dues(rows: Iterable[Sequence[Any]]) -> list[Due]:
    return [Due(Key(kind, name, uid), is_urgent) for kind, name, uid, is_urgent in rows]


def _make_due(tx: Tx, source: str, **values: object) -> list[Due]:
    """Rows are always locked in key order, so that two wakers cannot deadlock."""
    rows = tx.run(
        f"""
        WITH woken AS (
            INSERT INTO work (cluster, kind, name, uid, due_at, is_urgent, published_at)
            SELECT :cluster, kind, name, uid, now(), is_urgent, CASE WHEN is_urgent THEN now() END
            FROM {source} ORDER BY kind, name, uid
            ON CONFLICT (cluster, kind, name, uid) DO UPDATE SET
                due_at = least(work.due_at, now()),
                is_urgent = excluded.is_urgent OR coalesce(work.is_urgent AND work.due_at <= now(), false),
                published_at = CASE
                    WHEN excluded.is_urgent AND {_IS_FREE} AND (work.published_at IS NULL OR NOT work.is_urgent)
                    THEN now() ELSE work.published_at END
            RETURNING kind, name, uid, is_urgent, published_at
        )
        SELECT kind, name, uid, is_urgent FROM woken WHERE published_at = now()
        """,
        **values,
    )
    return _dues(rows)


def wake(tx: Tx, keys: dict[Key, bool]) -> list[Due]:
    """Make each key due, urgently or not. Returns what to publish once this has committed."""
    if not keys:
        return []
    kinds, names, uids = map(list, zip(*keys, strict=True))
    source = """unnest(CAST(:kinds AS text[]), CAST(:names AS text[]), CAST(:uids AS text[]), CAST(:urgent AS bool[]))
                AS given (kind, name, uid, is_urgent)"""
    return _make_due(tx, source, kinds=kinds, names=names, uids=uids, urgent=list(keys.values()))


def _listeners(condition: str) -> str:
    return f"""(SELECT kind, name, uid, count(*) OVER () <= {MOST_URGENT} AS is_urgent
                FROM work WHERE cluster = :cluster AND {condition}) AS listeners"""


def wake_listeners(tx: Tx, topics: Iterable[str]) -> list[Due]:
    return _make_due(tx, _listeners("topics && CAST(:topics AS text[])"), topics=list(topics))


def has_listeners(tx: Tx, topics: Iterable[str]) -> bool:
    sql = "SELECT count(*) FROM work WHERE cluster = :cluster AND topics && CAST(:topics AS text[])"
    return bool(tx.run(sql, topics=list(topics)).scalar())


def wake_all_listeners(tx: Tx) -> list[Due]:
    """For when events may have been missed."""
    return _make_due(tx, _listeners("topics <> '{}'"))


def sweep(tx: Tx, most: int) -> list[Due]:
    """Whatever is due and has no live message: timers, retries, routine work, and what a crash or a flush lost."""
    rows = tx.run(
        f"""
        WITH chosen AS MATERIALIZED ( -- as a subquery it could run again for each row, and pass its limit
            SELECT cluster, kind, name, uid FROM work
            WHERE cluster = :cluster AND due_at <= now() AND {_IS_FREE}
              AND (published_at IS NULL OR published_at < now() - {REPUBLISH_AFTER})
            ORDER BY is_urgent DESC, due_at LIMIT :most FOR NO KEY UPDATE SKIP LOCKED)
        UPDATE work SET published_at = now() WHERE (cluster, kind, name, uid) IN (SELECT * FROM chosen)
        RETURNING kind, name, uid, is_urgent
        """,
        most=most,
    )
    return _dues(rows)


def claim(tx: Tx, key: Key) -> WorkLease | None:
    """None if the key is not due, or another worker has it. Any late or repeated message ends here."""
    lease = str(uuid4())
    row = tx.run(
        f"""
        WITH before AS (SELECT due_at FROM work WHERE {_THIS} AND due_at <= now() AND {_IS_FREE} FOR UPDATE)
        UPDATE work SET lease = :lease, lease_until = now() + {LEASE}, due_at = now() + {LEASE}, published_at = NULL
        FROM before WHERE {_THIS}
        RETURNING is_urgent, topics, extract(epoch FROM now() - before.due_at), attempts, {_NO_FSYNC}
        """,
        **key._asdict(),
        lease=lease,
    ).first()
    return WorkLease(key, lease, row[0], frozenset(row[1]), float(row[2]), row[3]) if row else None


def fence(tx: Tx, held: WorkLease) -> None:
    """Keep the lease from being taken until this transaction ends. The weak lock still lets others wake the key."""
    if not tx.run(f"SELECT 1 FROM work WHERE {_THIS} AND lease = :lease FOR KEY SHARE", **held.where()).first():
        raise OutdatedError("another worker has taken over this pass")


def prove_writable(tx: Tx) -> None:
    tx.run("UPDATE work SET lease = NULL WHERE false")


def renew(tx: Tx, held: WorkLease) -> None:
    tx.run(
        f"""UPDATE work SET due_at = coalesce({_WOKEN_AT}, now() + {LEASE}), lease_until = now() + {LEASE}
            WHERE {_THIS} AND lease = :lease""",
        **held.where(),
    )


def finish(tx: Tx, held: WorkLease, after: Requeue) -> bool:
    """Store when to look again, and say whether that is now.

    A pass that waits on a new topic is due again at once: the event may have come before it was listening.
    """
    removal = f"DELETE FROM work WHERE {_THIS} AND lease = :lease AND {_WOKEN_AT} IS NULL RETURNING {_NO_FSYNC}"
    if after == Requeue() and tx.run(removal, **held.where()).first():
        return False
    row = tx.run(
        f"""
        UPDATE work SET
            due_at = least({_WOKEN_AT}, CAST(:at AS timestamptz), now() + CAST(:within AS interval)),
            is_urgent = :is_waiting OR (is_urgent AND due_at < lease_until),
            topics = :topics, lease = NULL, lease_until = NULL, attempts = 0, last_error = NULL
        WHERE {_THIS} AND lease = :lease RETURNING due_at <= now(), {_NO_FSYNC}
        """,
        **held.where(),
        at=after.at,
        topics=sorted(after.topics),
        within=timedelta() if not after.topics <= held.topics else RECHECK if after.is_waiting else None,
        is_waiting=bool(after.topics),
    ).first()
    return bool(row and row[0])


def defer(tx: Tx, held: WorkLease) -> bool:
    """It is woken when its turn comes, unless its worker dies first. Says whether it is due again already."""
    row = tx.run(
        f"""UPDATE work SET lease = NULL, lease_until = NULL, is_urgent = is_urgent AND due_at < lease_until,
                due_at = least({_WOKEN_AT}, now() + {LONGEST_BACKOFF} * (0.5 + random() / 2) * interval '1 second')
            WHERE {_THIS} AND lease = :lease RETURNING due_at <= now(), {_NO_FSYNC}""",
        **held.where(),
    ).first()
    return bool(row and row[0])


def fail(tx: Tx, held: WorkLease, error: str) -> None:
    """Try again after an exponential backoff with jitter, or at the next event. Work is never dropped."""
    tx.run(
        f"""
        UPDATE work SET
            due_at = now() + least(0.25 * 2 ^ least(attempts, 20), {LONGEST_BACKOFF}) * (0.5 + random() / 2)
                             * interval '1 second',
            lease = NULL, lease_until = NULL, attempts = attempts + 1, last_error = :error
        WHERE {_THIS} AND lease = :lease
        """,
        **held.where(),
        error=error[:1000].replace("\0", ""),
    )
