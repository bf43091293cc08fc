"""Adding to the audit trail, directly or by way of pending writes, which the table `intents` holds."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from uuid import uuid4

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.audit import Action, PendingWrite, StoredWrite, Transition
from lifecycle.model.formats import UnreadableError
from lifecycle.store.database import Tx, to_json
from lifecycle.store.formats import opened

_POLICY_IS_IN_FORCE = f"""
    (SELECT count(*) = 2 FROM objects WHERE cluster = :cluster AND name = '{names.ADMISSION_POLICY}' AND (
         kind = '{work.ADMISSION_POLICY}'
         OR kind = '{work.ADMISSION_BINDING}' AND body->'spec'->'validationActions' ? 'Deny'))
"""
# The same value on another Node is another request. That of a group is for all of its nodes.
_REQUEST = f"(r->'actor'->>'request') || CASE WHEN r->>'kind' = '{work.NODE}' THEN r->>'uid' ELSE '' END"


def was_verified(actor: str, node_uid: str, cluster: str) -> str:
    """SQL for whether the admission policy has checked the request of an actor in JSON. NULL if that has no row."""
    return f"""(
        SELECT signed.is_verified FROM transitions signed
        WHERE signed.request IN ({actor}->>'request', ({actor}->>'request') || ({node_uid}))
          AND signed.cluster = {cluster} ORDER BY signed.id + 0 DESC LIMIT 1 -- not by walking the primary key
    )"""


# What follows from a request is as verified as that was when it was written, if the watcher has got that far.
_IS_VERIFIED = f"""
    CASE WHEN coalesce(r->'actor'->>'user', '') = '' THEN false
         WHEN r ? 'is_request' THEN {_POLICY_IS_IN_FORCE}
         ELSE coalesce({was_verified("r->'actor'", "r->>'uid'", ":cluster")}, {_POLICY_IS_IN_FORCE}) END
"""
# A worker reads an object itself, so it may have answered a change that the watcher has yet to see. That change is
# dated just before the first write that was based on it, though never before an earlier change.
_TIME_OF_A_SEEN_CHANGE = """
    coalesce((
        SELECT greatest(answered.at, (
            SELECT max(at) FROM transitions
            WHERE name = r->>'name' AND at >= answered.at AND uid = r->>'uid' AND resource_version IS NOT NULL))
        FROM (SELECT min(declared_at) AS at FROM intents
              WHERE uid = r->>'uid' AND body->'base_version' >= r->'version') AS answered
    ), statement_timestamp()) + row_number() OVER (PARTITION BY r->>'uid' ORDER BY place) * interval '1 microsecond'
"""
_GIVEN = "jsonb_array_elements(CAST(:rows AS jsonb)) WITH ORDINALITY AS given (r, place)"


def _insertion(source: str, at: str = "clock_timestamp()") -> str:
    """`source` has each row as `r`, with its `place`."""
    return f"""
        INSERT INTO transitions (at, cluster, kind, name, uid, node_group, operation_id, action, from_state, to_state,
                                 actor, actor_kind, reason, detail, dedupe, rollout_id,
                                 username, is_verified, request, resource_version)
        SELECT {at}, :cluster, r->>'kind', r->>'name', r->>'uid', r->>'node_group', CAST(r->>'operation_id' AS uuid),
               r->>'action', r->>'from_state', r->>'to_state',
               coalesce(r->'actor'->>'name', 'unknown'), coalesce(r->'actor'->>'kind', 'unknown'),
               coalesce(r->'actor'->>'reason', ''), coalesce(r->'detail', '{{}}'), r->>'dedupe',
               coalesce(CAST(r->>'rollout_id' AS uuid),
                        (SELECT rollout_id FROM operations WHERE id = CAST(r->>'operation_id' AS uuid))),
               nullif(r->'actor'->>'user', ''), {_IS_VERIFIED},
               CASE WHEN r ? 'is_request' THEN {_REQUEST} END, CAST(r->>'version' AS bigint)
        FROM {source} ORDER BY place
        ON CONFLICT (dedupe) WHERE dedupe IS NOT NULL DO NOTHING
        """


_RECORD = _insertion(_GIVEN)
_RECORD_SEEN = _insertion(_GIVEN, _TIME_OF_A_SEEN_CHANGE)
_SETTLED = _insertion(f"""(
    -- Rows that are deduplicated are safe to offer again, which a worker that was frozen mid-call needs.
    SELECT r, place FROM {_GIVEN}
    WHERE (CAST(:sources AS uuid[]))[place] IN (SELECT id FROM still_open) OR r ? 'dedupe'
    UNION ALL SELECT held_back, NULL FROM still_open WHERE held_back IS NOT NULL
) AS due""")


def _flagged(rows: Iterable[Transition], flag: str) -> list[Transition]:
    return [replace(row, detail={**row.detail, flag: True}) if flag else row for row in rows]


def record(tx: Tx, rows: Iterable[Transition], *, flag: str = "") -> None:
    """`flag` is set in each row's detail: `late` or `unconfirmed`."""
    if given := _flagged(rows, flag):
        tx.run(_RECORD_SEEN if any(row.version for row in given) else _RECORD, rows=to_json(given))


def record_after(tx: Tx, rows: Mapping[str, Transition], *, flag: str = "") -> None:
    """Each row is recorded when that pending write is settled, unless the write's own row has the same `dedupe`."""
    if rows:
        sql = """UPDATE intents SET held_back = CAST(:rows AS jsonb)->CAST(id AS text)
                 WHERE id = ANY(CAST(:ids AS uuid[]))"""
        tx.run(sql, ids=list(rows), rows=to_json(dict(zip(rows, _flagged(rows.values(), flag), strict=True))))


def declare(tx: Tx, owner: str, pending_writes: Sequence[PendingWrite]) -> list[StoredWrite]:
    stored = [StoredWrite(str(uuid4()), pending) for pending in pending_writes]
    if stored:
        tx.run(
            """
            INSERT INTO intents (id, cluster, owner, uid, dedupe, body)
            SELECT CAST(one->>0 AS uuid), :cluster, :owner, coalesce(one->1->>'uid', ''),
                   one->1->'rows'->0->>'dedupe', one->1
            FROM jsonb_array_elements(CAST(:stored AS jsonb)) AS one
            """,
            owner=owner,
            stored=to_json(stored),
        )
    return stored


def _lock(tx: Tx, condition: str, **values: object) -> list[StoredWrite]:
    """In one order for everyone. Whoever holds a pending write's lock is the one who records its rows."""
    rows = tx.run(
        f"""SELECT CAST(id AS text), body, is_settled FROM intents
            WHERE cluster = :cluster AND {condition} ORDER BY id FOR UPDATE""",
        **values,
    )
    declared = []
    for one, body, is_settled in rows:
        with suppress(UnreadableError):  # it stays for the release that wrote it
            declared.append(StoredWrite(one, opened(body, PendingWrite), is_settled))
    return declared


def left_open_by(tx: Tx, owner: str) -> list[StoredWrite]:
    return _lock(tx, "owner = :owner AND NOT is_settled", owner=owner)


def about(tx: Tx, uids: Iterable[str]) -> list[StoredWrite]:
    return _lock(tx, "uid = ANY(:uids)", uids=list(uids))


def forget(tx: Tx, ids: Iterable[str]) -> None:
    if listed := list(ids):
        tx.run("DELETE FROM intents WHERE id = ANY(CAST(:ids AS uuid[]))", ids=listed)


def settle(tx: Tx, happened: Sequence[StoredWrite], failed: Sequence[StoredWrite] = (), *, flag: str = "") -> None:
    """Record the writes that happened, unless a watcher or a later pass has been quicker. It is one statement."""
    if not happened and not failed:
        return
    rows = [(one.id, row) for one in happened for row in _flagged(one.pending.rows, flag)]
    tx.run(
        f"""
        WITH still_open AS MATERIALIZED (
            SELECT id, held_back, id = ANY(CAST(:kept AS uuid[])) AND held_back IS NULL AS is_kept FROM intents
            WHERE id = ANY(CAST(:ids AS uuid[])) AND NOT is_settled ORDER BY id FOR UPDATE
        ), kept AS (UPDATE intents SET is_settled = true WHERE id IN (SELECT id FROM still_open WHERE is_kept)
        ), forgotten AS (DELETE FROM intents WHERE id IN (SELECT id FROM still_open WHERE NOT is_kept))
        {_SETTLED}
        """,
        ids=[one.id for one in (*happened, *failed)],
        kept=[one.id for one in happened if one.pending.awaits_the_watcher],
        sources=[source for source, _ in rows],
        rows=to_json([row for _, row in rows]),
    )


_UNRECORDED_EVICTIONS = f"""
    SELECT uid FROM unnest(CAST(:uids AS text[])) AS given (uid)
    WHERE NOT EXISTS (SELECT FROM transitions WHERE dedupe = '{Action.EVICT}:' || given.uid)
"""


def unrecorded_evictions(tx: Tx, pod_uids: Iterable[str]) -> list[str]:
    return list(tx.run(f"{_UNRECORDED_EVICTIONS} ORDER BY uid", uids=list(pod_uids)).scalars())


def any_unheard_of(tx: Tx, pod_uids: Iterable[str]) -> bool:
    """Whether one of these evictions has neither a row nor a pending write, and so is another tool's."""
    sql = f"{_UNRECORDED_EVICTIONS} AND NOT EXISTS (SELECT FROM intents WHERE intents.uid = given.uid)"
    return bool(tx.run(sql, uids=list(pod_uids)))
