"""Operations, and what else a node's and a group's passes remember."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from uuid import UUID

from psycopg import IntegrityError

from lifecycle.model import names
from lifecycle.model.errors import OutdatedError
from lifecycle.model.formats import UnreadableError
from lifecycle.model.gates import GateAnswers
from lifecycle.model.neighbours import Activity
from lifecycle.model.operation import Kind, NodeRecord, Operation, Phase
from lifecycle.model.snapshot import GroupMemory, PastUpdate, RolloutRecord
from lifecycle.model.work import NODE, Key
from lifecycle.store.database import Tx, to_json
from lifecycle.store.formats import opened

_CHANGING = (
    "kind",  # a surge of format 1 becomes an update
    "phase",
    "finished_at",
    "waiting_for",
    "waiting_since",
    "is_stuck",
    "drain_seconds",
    "costs",
    "replacement_uid",
    "state",
)


def save(tx: Tx, operation: Operation) -> None:
    """The database refuses to change a finished operation, or to give a node or a replacement to two."""
    blocker = operation.blocker
    try:
        saved = tx.run(
            f"""
            INSERT INTO operations (id, cluster, rollout_id, node_name, node_uid, node_group, actor, reason, started_at,
                                    {", ".join(_CHANGING)})
            VALUES (:id, :cluster, :rollout_id, :node_name, :node_uid, :node_group, :actor, :reason, :started_at,
                    {", ".join(f":{column}" for column in _CHANGING)})
            ON CONFLICT (id) DO UPDATE SET {", ".join(f"{column} = excluded.{column}" for column in _CHANGING)}
            WHERE operations.finished_at IS NULL RETURNING 1
            """,
            id=operation.id,
            kind=operation.kind.value,
            rollout_id=operation.rollout_id,
            node_name=operation.node_name,
            node_uid=operation.node_uid,
            node_group=operation.group,
            actor=_text(operation.actor.name),
            reason=_text(operation.actor.reason),
            started_at=operation.started_at,
            phase=operation.phase.value,
            finished_at=operation.finished_at,
            waiting_for=_text(blocker.message) if blocker else None,
            waiting_since=operation.waiting_since,
            is_stuck=bool(blocker and blocker.is_stuck),
            drain_seconds=operation.drain_seconds,
            costs=to_json(operation.drain.costs),
            replacement_uid=operation.replacement_uid,
            state=to_json(operation),
        ).first()
    except IntegrityError as error:
        raise OutdatedError("another operation has the node or its replacement") from error
    if saved is None:
        raise OutdatedError("the operation has ended")


def _text(text: str) -> str:
    return text.replace("\0", "\ufffd")


def is_known(tx: Tx, operation_id: str) -> bool:
    return tx.run("SELECT 1 FROM operations WHERE id = :id", id=UUID(operation_id)).first() is not None


def previous_update(tx: Tx, node_name: str, node_uid: str) -> PastUpdate | None:
    """The last finished update of this node, or the one that it came from."""
    row = tx.run(
        """
        SELECT phase, started_at, finished_at, coalesce(state->'causes', '[]') FROM operations
        WHERE cluster = :cluster AND kind = :kind AND finished_at IS NOT NULL
          AND ((node_name = :name AND node_uid = :uid) OR replacement_uid = :uid)
        ORDER BY started_at DESC LIMIT 1
        """,
        kind=Kind.UPDATE.value,
        name=node_name,
        uid=node_uid,
    ).first()
    return (
        opened(dict(zip(("phase", "started_at", "finished_at", "drift_reasons"), row, strict=True)), PastUpdate)
        if row
        else None
    )


def has_succeeded(tx: Tx, operation_id: str) -> bool:
    sql = f"SELECT 1 FROM operations WHERE id = :id AND phase = '{Phase.SUCCEEDED}'"
    return tx.run(sql, id=UUID(operation_id)).first() is not None


def grant_slot(tx: Tx, operation_id: str) -> None:
    tx.run("UPDATE operations SET slot_granted = true WHERE id = :id", id=UUID(operation_id))


def scaled_down(tx: Tx, node_names: Iterable[str]) -> frozenset[str]:
    """Those whose last operation was a termination that a person asked for, with no replacement."""
    sql = f"""
        SELECT node_name FROM (
            SELECT DISTINCT ON (node_name) node_name, kind, state FROM operations
            WHERE cluster = :cluster AND node_name = ANY(:names) ORDER BY node_name, started_at DESC
        ) AS latest
        WHERE state->>'termination_reason' = '{names.SCALE_DOWN}'
          AND state ? 'drained_at' AND NOT state ? 'follows_deletion'
    """
    return frozenset(tx.run(sql, names=list(node_names)).scalars())


def begin_rollout(tx: Tx, group: str, rollout: RolloutRecord) -> None:
    tx.run(
        """INSERT INTO rollouts (id, cluster, node_group, actor, started_at)
           VALUES (:id, :cluster, :group, :actor, :started_at) ON CONFLICT (id) DO UPDATE SET finished_at = NULL""",
        id=UUID(rollout.id),
        group=group,
        actor=_text(rollout.actor),
        started_at=rollout.started_at,
    )


def end_rollout(tx: Tx, rollout: RolloutRecord) -> None:
    tx.run("UPDATE rollouts SET finished_at = clock_timestamp() WHERE id = :id", id=UUID(rollout.id))


def typical_update(tx: Tx, group: str) -> tuple[float | None, int]:
    """The median seconds of the group's latest updates, and how many there were."""
    row = tx.run(
        """
        SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY extract(epoch FROM finished_at - started_at)), count(*)
        FROM (SELECT started_at, finished_at FROM operations
              WHERE cluster = :cluster AND node_group = :group AND kind = :kind AND phase = :phase
              ORDER BY started_at DESC LIMIT 200) AS latest
        """,
        group=group,
        kind=Kind.UPDATE.value,
        phase=Phase.SUCCEEDED.value,
    ).one()
    return row[0], row[1]


def save_record(tx: Tx, key: Key, record: NodeRecord | None) -> None:
    if record is None:
        tx.run("DELETE FROM members WHERE cluster = :cluster AND uid = :uid", uid=key.uid)
        return
    tx.run(
        """INSERT INTO members (cluster, uid, name, state) VALUES (:cluster, :uid, :name, :state)
           ON CONFLICT (cluster, uid) DO UPDATE SET state = excluded.state""",
        uid=key.uid,
        name=key.name,
        state=to_json(record),
    )


def neighbour_on(tx: Tx, node_uid: str) -> Activity | None:
    """As the node's last pass found it. What a later release has stored must not stop the watcher."""
    sql = "SELECT state->'neighbour' FROM members WHERE cluster = :cluster AND uid = :uid"
    with suppress(UnreadableError):
        return opened(stored, Activity) if (stored := tx.run(sql, uid=node_uid).scalar()) else None
    return None


def save_auto_preserve(tx: Tx, auto_preserve: Mapping[str, bool | None]) -> None:
    for uid, is_chosen in sorted(auto_preserve.items()):
        tx.run(
            "UPDATE members SET auto_preserve = :is_chosen WHERE cluster = :cluster AND uid = :uid",
            uid=uid,
            is_chosen=is_chosen,
        )


def last_known_members(tx: Tx, group: str) -> list[Key]:
    rows = tx.run("SELECT name, uid FROM members WHERE cluster = :cluster AND state->'groups' ? :group", group=group)
    return [Key(NODE, name, uid) for name, uid in rows]


def group_memory(tx: Tx, group: str) -> GroupMemory:
    state = tx.run("SELECT state FROM groups WHERE cluster = :cluster AND name = :name", name=group).scalar()
    return opened(state or {}, GroupMemory)


def save_group_memory(tx: Tx, group: str, memory: GroupMemory | None) -> None:
    if memory is None:
        tx.run("DELETE FROM groups WHERE cluster = :cluster AND name = :name", name=group)
        return
    tx.run(
        """INSERT INTO groups (cluster, name, state) VALUES (:cluster, :name, :state)
           ON CONFLICT (cluster, name) DO UPDATE SET state = excluded.state""",
        name=group,
        state=to_json(memory),
    )


def gate_answers(tx: Tx, group: str) -> GateAnswers | None:
    stored = tx.run("SELECT gates FROM groups WHERE cluster = :cluster AND name = :name", name=group).scalar()
    return opened(stored, GateAnswers) if stored else None


def save_gate_answers(tx: Tx, group: str, answers: GateAnswers) -> None:
    sql = "UPDATE groups SET gates = :answers WHERE cluster = :cluster AND name = :name"
    tx.run(sql, name=group, answers=to_json(answers))
