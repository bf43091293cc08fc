"""What a node's pass has concluded. It is stored before each outside write, and when the pass ends."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import structlog
from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.audit import PendingWrite, StoredWrite, Transition
from lifecycle.model.operation import Health, NodeRecord, Operation, Phase, RequestedAction, Slot
from lifecycle.model.work import Wakes
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.reconcile.ports import Records

log = structlog.get_logger()


def _as_its_group_sees(record: NodeRecord) -> NodeRecord:
    return replace(record, ailing_seconds=0, ailing_checked_at=None, machine=None)


def _is_worth_keeping(record: NodeRecord) -> bool:
    return any((record.groups, record.action, record.problems, record.neighbour, record.machine, record.kept_for))


def _as_reported(operation: Operation | None) -> object:
    """The parts of an operation that its group's decisions and status depend on."""
    if operation is None:
        return None
    blocker = operation.blocker if operation.blocker and operation.blocker.is_standstill else None
    return (
        operation.id,
        operation.phase is Phase.HALTED,
        operation.committed_at,
        operation.replacement_uid,
        operation.slot,
        blocker,
    )


def _as_safety_checks_see(record: NodeRecord, operation: Operation | None) -> object:
    """The parts that may end another operation's wait, or make it give way."""
    is_down = record.health in (Health.UNKNOWN, Health.FAILED)
    is_in_line = record.action if record.action is not RequestedAction.UPDATE or record.surge_node else None
    return (
        is_down,
        record.is_flagged,
        record.is_preserved,
        record.neighbour and record.neighbour.doing,
        is_in_line,
        record.surge_node,
        operation is not None and operation.slot is Slot.AWAITED,
    )


class Journal:
    def __init__(self, ctx: ReconcileContext) -> None:
        self._ctx = ctx
        self.record = self._stored_record = ctx.stored.record or NodeRecord()
        self.operation = self._stored_operation = ctx.stored.operation
        self._ended: list[Operation] = []
        self._rows: list[Transition] = []
        self.operation_ids = {self.operation.id} if self.operation else set()

    @property
    def current(self) -> Operation:
        assert self.operation is not None, "this step belongs to an operation"
        return self.operation

    def note(
        self, operation: Operation | None, rows: Iterable[Transition] = (), record: NodeRecord | None = None
    ) -> None:
        self.record = record or self.record
        self._rows += rows
        if operation is None:
            return
        structlog.contextvars.bind_contextvars(operation=operation.id)
        self.operation_ids.add(operation.id)
        self.operation = None if operation.finished_at else operation
        if operation.finished_at:
            self._ended.append(operation)

    def save(self) -> None:
        is_stored = (self.record, self.operation) == (self._stored_record, self._stored_operation)
        if not is_stored or self._rows or self._ended:
            self.declare()

    def declare(self, *pending_writes: PendingWrite) -> list[StoredWrite]:
        with self.commit() as (tx, _):
            return tx.declare(self._ctx.owner, pending_writes)

    @contextmanager
    def commit(self) -> Iterator[tuple[Records, Wakes]]:
        with self._ctx.commit() as (tx, wakes):
            # Also when it is unchanged, as that fails if its group has ended it meanwhile.
            for operation in filter(None, (*self._ended, self.operation)):
                tx.save_operation(operation)
            if self.record != self._stored_record:
                tx.save_record(self._ctx.key, self.record if _is_worth_keeping(self.record) else None)
            tx.record(self._rows)
            self._wake_others(wakes)
            yield tx, wakes
        _log(self._rows)
        self._stored_record, self._stored_operation, self._rows, self._ended = self.record, self.operation, [], []

    def _wake_others(self, wakes: Wakes) -> None:
        before, after = self._stored_operation, self.operation
        records = (self._stored_record, self.record)
        groups = {name for record in records for name in record.groups or ([""] if record.action else [])}
        frees_slot = bool(
            self._ended or (before and after and before.slot is Slot.HELD and after.slot is not Slot.HELD)
        )
        awaits_slot = after is not None and after.slot is Slot.AWAITED
        is_news = _as_its_group_sees(records[0]) != _as_its_group_sees(records[1])
        if frees_slot or is_news or _as_reported(before) != _as_reported(after):
            groups |= {operation.group for operation in (*self._ended, after) if operation and operation.group}
            for name in groups:
                wakes.add(
                    work.group_key(name), urgent=frees_slot or awaits_slot or (is_news and self._ctx.claim.is_urgent)
                )
        if frees_slot or _as_safety_checks_see(records[0], before) != _as_safety_checks_see(records[1], after):
            wakes.topics.add(work.SLOTS)
        if before and before.drain.ready_before and _as_other_drains_see(before) != _as_other_drains_see(after):
            wakes.topics.add(work.operation_on(before.node_name))
        given_up = set(before.drain.queued_on if before else ()) - set(after.drain.queued_on if after else ())
        wakes.topics.update(map(work.budget, given_up))


def _as_other_drains_see(operation: Operation | None) -> object:
    return operation and (operation.id, operation.phase, operation.blocker is not None and operation.blocker.is_stuck)


def _log(rows: Sequence[Transition]) -> None:
    for row in rows:
        log.info(row.action.value, to=row.to_state, reason=row.actor.reason, operation=row.operation_id)
