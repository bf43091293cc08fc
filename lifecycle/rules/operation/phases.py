"""The moves that every operation shares, and the audit rows that they leave."""

from datetime import datetime
from uuid import NAMESPACE_URL, uuid5

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.audit import Action, Actor, Transition, rule
from lifecycle.model.effects import Fetch, StepResult
from lifecycle.model.operation import Blocker, Operation, Phase
from lifecycle.rules.drain.costs import tallied


def new_id(subject: str, kind: str, now: datetime) -> str:
    return str(uuid5(NAMESPACE_URL, f"nodelife:{subject}:{kind}:{now}"))


def without_drain(operation: Operation, now: datetime) -> Operation:
    """Nobody asks for its drain any more, so it waits for no pod and no budget."""
    memory = replace(operation.drain, queued_on=(), costs=tallied(operation.drain.costs, {}, now))
    return replace(operation, drain=memory)


def end(operation: Operation, outcome: Phase, now: datetime, why: str = "") -> StepResult:
    ended = replace(
        without_drain(operation, now), phase=outcome, finished_at=now, blocker=None, waiting_since=None, provider=None
    )
    return StepResult(ended, Fetch.AGAIN, why=why)


def waiting_since(operation: Operation, blocker: Blocker, now: datetime) -> datetime:
    is_same = operation.blocker is not None and operation.blocker.reason == blocker.reason
    return operation.waiting_since if is_same and operation.waiting_since else now


def wait_for(
    operation: Operation, blocker: Blocker, now: datetime, *topics: str, until: datetime | None = None
) -> StepResult:
    waiting = replace(operation, blocker=blocker, waiting_since=waiting_since(operation, blocker, now))
    return StepResult(waiting, requeue=work.Requeue(until, frozenset(topics), is_waiting=True))


def row_of(operation: Operation, row: Transition) -> Transition:
    return replace(row, node_group=operation.group or None, operation_id=operation.id)


def rows_for(before: Operation | None, after: Operation, why: str = "") -> list[Transition]:
    """A row for a new phase, one for a new reason to wait, and one if it needs a person no longer."""

    def row(action: Action, actor: Actor, was: str | None, now: str) -> Transition:
        made = Transition(
            work.NODE, after.node_name, after.node_uid, action, actor, was, now, detail={"kind": after.kind}
        )
        return row_of(after, made)

    rows = []
    if before is None or before.phase is not after.phase:
        actor = replace(after.actor, reason=why or after.actor.reason)
        rows.append(row(Action.PHASE, actor, before.phase if before else None, after.phase))
    earlier = before.blocker if before else None
    is_stuck = after.phase is Phase.HALTED or (after.blocker is not None and after.blocker.is_stuck)
    if earlier and earlier.is_stuck and not is_stuck:
        rows.append(row(Action.RESOLVED, rule(after.kind, why), earlier.reason, after.phase))
    if (blocker := after.blocker) and (
        not earlier or (earlier.reason, earlier.is_stuck) != (blocker.reason, blocker.is_stuck)
    ):
        action = Action.STUCK if blocker.is_stuck else Action.WAIT
        rows.append(row(action, rule(after.kind, blocker.message), earlier.reason if earlier else None, blocker.reason))
    return rows
