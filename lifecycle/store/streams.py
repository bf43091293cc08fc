"""Each stream is read by the one process that holds its lease, and its position commits with its rows."""

from datetime import datetime
from typing import NamedTuple

from lifecycle.model.errors import OutdatedError
from lifecycle.store.database import Tx

LEASE = "interval '6 seconds'"
IS_SEEING = f"seen_at > now() - {LEASE}"
LISTING = ""  # the position while a list is under way
ABSENT = "0"  # the position of a stream whose CRD is not installed
_THIS = "cluster = :cluster AND name = :name"


class Stream(NamedTuple):
    position: str | None  # None before the first list
    seen_at: datetime | None  # when it was last known to be current


def acquire(tx: Tx, name: str, holder: str) -> Stream | None:
    """Take or renew the lease. None if another process has it."""
    row = tx.run(
        f"""
        INSERT INTO streams (cluster, name, holder, lease_until) VALUES (:cluster, :name, :holder, now() + {LEASE})
        ON CONFLICT (cluster, name) DO UPDATE SET holder = excluded.holder, lease_until = excluded.lease_until
        WHERE streams.holder = excluded.holder OR streams.lease_until < now()
        RETURNING position, seen_at
        """,
        name=name,
        holder=holder,
    ).first()
    return Stream(*row) if row else None


def advance(tx: Tx, name: str, holder: str, position: str, *, since: str | None, is_current: bool = True) -> None:
    """Store the position and renew the lease. It must come first in its transaction, which it fences.

    `since` is the position that we stored last. A standby that has taken over may not have that commit.
    """
    row = tx.run(
        f"""
        UPDATE streams SET position = :position, lease_until = now() + {LEASE},
            seeing_since = CASE WHEN NOT :is_current THEN seeing_since
                                WHEN {IS_SEEING} THEN coalesce(seeing_since, now()) ELSE now() END,
            seen_at = CASE WHEN :is_current THEN now() ELSE seen_at END
        WHERE {_THIS} AND holder = :holder AND position IS NOT DISTINCT FROM :since RETURNING 1
        """,
        name=name,
        holder=holder,
        position=position,
        since=since,
        is_current=is_current,
    ).first()
    if row is None:
        raise OutdatedError(f"another watcher has taken over {name}, or the database has gone back")


def pause(tx: Tx, name: str) -> None:
    """Wait for that stream's batch to commit, and keep its next from beginning until this transaction ends."""
    tx.run(f"SELECT FROM streams WHERE {_THIS} FOR SHARE", name=name)


def go_blind(tx: Tx, name: str, holder: str) -> None:
    tx.run(f"UPDATE streams SET seeing_since = NULL WHERE {_THIS} AND holder = :holder", name=name, holder=holder)


def forget(tx: Tx, names: list[str]) -> None:
    tx.run("DELETE FROM streams WHERE cluster = :cluster AND name = ANY(:names)", names=names)


def release(tx: Tx, name: str, holder: str) -> None:
    """Let a standby take over at once."""
    sql = f"UPDATE streams SET lease_until = now(), seeing_since = NULL WHERE {_THIS} AND holder = :holder"
    tx.run(sql, name=name, holder=holder)
