"""The moves that every operation shares, and the audit rows that they leave."""

from datetime import datetime

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.audit import Action, Actor, Transition, rule
from lifecycle.model.operation import Operation, Phase, Wait
from lifecycle.model.steps import Look, Move


def enter(operation: Operation, phase: Phase, now: datetime, why: str = "") -> Move:
    finished_at = now if phase.is_final else None
    moved = replace(operation, phase=phase, finished_at=finished_at, wait=None, waiting_since=None)
    return Move(moved, Look.AGAIN, why=why)


def wait_for(operation: Operation, wait: Wait, now: datetime, *topics: str, until: datetime | None = None) -> Move:
    is_same = operation.wait is not None and operation.wait.reason == wait.reason
    waiting = replace(operation, wait=wait, waiting_since=operation.waiting_since if is_same else now)
    return Move(waiting, next=work.Next(until, frozenset(topics), is_waiting=True))


def halt(operation: Operation, cause: str, now: datetime) -> Move:
    stopped = replace(operation, halt_cause=cause, halted_in=operation.phase, halt_is_posted=False)
    return enter(stopped, Phase.HALTED, now, cause)


def row_of(operation: Operation, row: Transition) -> Transition:
    return replace(row, node_group=operation.group or None, operation_id=operation.id)


def rows_for(before: Operation | None, after: Operation, why: str = "") -> list[Transition]:
    """A row for a new phase, and one for a new reason to wait."""

    def row(action: Action, actor: Actor, was: str | None, now: str) -> Transition:
        made = Transition(
            work.NODE, after.node_name, after.node_uid, action, actor, was, now, detail={"kind": after.kind}
        )
        return row_of(after, made)

    rows = []
    if before is None or before.phase is not after.phase:
        actor = replace(after.actor, reason=why or after.actor.reason)
        rows.append(row(Action.PHASE, actor, before.phase if before else None, after.phase))
    earlier = before.wait if before else None
    if (wait := after.wait) and (not earlier or (earlier.reason, earlier.is_stuck) != (wait.reason, wait.is_stuck)):
        action = Action.STUCK if wait.is_stuck else Action.WAIT
        rows.append(row(action, rule(after.kind, wait.message), earlier.reason if earlier else None, wait.reason))
    return rows
