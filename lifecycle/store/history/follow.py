"""Following the audit trail as it grows.

Ids are handed out before commit, so `id > last` would skip a row that commits late. A position is a Postgres snapshot
instead: the rows after it are those of the transactions that it could not see. A long transaction delays only itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from lifecycle.store.database import Store
from lifecycle.store.history.reading import fetch
from lifecycle.store.history.search import COLUMNS, PAGE, Row, Where


@dataclass(frozen=True)
class Position:
    snapshot: str  # as Postgres prints it: oldest running transaction, first unfinished one, and those running between
    restored: int = 0  # rows up to this id came from a dump, and carry the transaction ids of another server

    @property
    def next_xid(self) -> int:
        return int(self.snapshot.split(":")[1])

    @property
    def running(self) -> list[int]:
        return [int(xid) for xid in self.snapshot.split(":")[2].split(",") if xid]

    def __str__(self) -> str:
        return f"{self.snapshot} {self.restored}"

    @classmethod
    def read(cls, text: str) -> Position:
        snapshot, restored = text.split()
        return cls(snapshot, int(restored))


def present(store: Store, earlier: Position | None = None) -> Position:
    if earlier:
        sql = "SELECT CAST(pg_current_snapshot() AS text), :restored"
        now = fetch(store, Position, sql, restored=earlier.restored)[0]
        if now.next_xid >= earlier.next_xid:
            return now
    # `id + 0` keeps Postgres from looking for the answer by walking the whole primary key.
    sql = """
        SELECT CAST(pg_current_snapshot() AS text), coalesce(max(id + 0), 0) FROM transitions
        WHERE xid >= pg_snapshot_xmax(pg_current_snapshot())::text::bigint
    """
    return fetch(store, Position, sql)[0]


def up_to(where: Where, end: Position) -> Where:
    sql = "id <= :restored OR xid < :end_xid AND xid <> ALL(CAST(:end_running AS bigint[]))"
    return where.also(sql, restored=end.restored, end_xid=end.next_xid, end_running=end.running)


def between(store: Store, where: Where, start: Position, end: Position) -> Iterator[list[Row]]:
    """The matches that were committed after one position and by the other. Each page is in order of time."""
    if start == end:
        return
    # Materialized, so that the planner starts from the few new transactions whatever the filter is.
    sql = f"""
        WITH fresh AS MATERIALIZED (
            SELECT * FROM transitions
            WHERE (xid >= :start_xid AND xid < :end_xid OR xid = ANY(CAST(:start_running AS bigint[])))
              AND xid <> ALL(CAST(:end_running AS bigint[]))
        )
        SELECT {COLUMNS} FROM fresh WHERE id > :past AND {where.sql} ORDER BY id LIMIT {PAGE}
    """
    xids = {"start_xid": start.next_xid, "end_xid": end.next_xid}
    running = {"start_running": start.running, "end_running": end.running}
    past = end.restored
    while page := fetch(store, Row, sql, past=past, **xids, **running, **where.values):
        yield sorted(page, key=lambda row: (row.at, row.id))
        if len(page) < PAGE:
            return
        past = page[-1].id
