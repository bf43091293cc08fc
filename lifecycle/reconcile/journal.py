"""What a node's pass has concluded. It is stored before each outside write, and when the pass ends."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import structlog
from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.audit import Declared, Intent, Transition
from lifecycle.model.operation import Health, Member, Operation, Phase, Slot, Want
from lifecycle.model.work import Wakes
from lifecycle.reconcile.passes import Pass
from lifecycle.reconcile.ports import Records

log = structlog.get_logger()


def _as_its_group_sees(member: Member) -> Member:
    return replace(member, ailing_seconds=0, ailing_checked_at=None)


def _as_reported(operation: Operation | None) -> object:
    """The parts of an operation that its group's decisions and status depend on."""
    if operation is None:
        return None
    wait = operation.wait if operation.wait and operation.wait.is_standstill else None
    return (
        operation.id,
        operation.phase is Phase.HALTED,
        operation.acted_at,
        operation.replacement_uid,
        operation.slot,
        wait,
    )


def _as_safety_checks_see(member: Member, operation: Operation | None) -> object:
    """The parts that may end another operation's wait, or make it give way."""
    is_down = member.health in (Health.UNKNOWN, Health.FAILED)
    is_in_line = member.want if member.want is not Want.UPDATE or member.stand_in else None
    return (
        is_down,
        member.is_preserved,
        is_in_line,
        member.stand_in,
        operation is not None and operation.slot is Slot.AWAITED,
    )


class Journal:
    def __init__(self, this: Pass) -> None:
        self._this = this
        self.member = self._stored_member = this.situation.member or Member()
        self.operation = self._stored_operation = this.situation.operation
        self._ended: list[Operation] = []
        self._rows: list[Transition] = []
        self.operation_ids = {self.operation.id} if self.operation else set()

    @property
    def current(self) -> Operation:
        assert self.operation is not None, "this step belongs to an operation"
        return self.operation

    def note(self, operation: Operation | None, rows: Iterable[Transition] = (), member: Member | None = None) -> None:
        self.member = member or self.member
        self._rows += rows
        if operation is None:
            return
        structlog.contextvars.bind_contextvars(operation=operation.id)
        self.operation_ids.add(operation.id)
        self.operation = None if operation.finished_at else operation
        if operation.finished_at:
            self._ended.append(operation)

    def save(self) -> None:
        is_stored = (self.member, self.operation) == (self._stored_member, self._stored_operation)
        if not is_stored or self._rows or self._ended:
            self.declare()

    def declare(self, *intents: Intent) -> list[Declared]:
        with self.commit() as (tx, _):
            return tx.declare(self._this.owner, intents)

    @contextmanager
    def commit(self) -> Iterator[tuple[Records, Wakes]]:
        with self._this.commit() as (tx, wakes):
            # Also when it is unchanged, as that fails if its group has ended it meanwhile.
            for operation in filter(None, (*self._ended, self.operation)):
                tx.save_operation(operation)
            if self.member != self._stored_member:
                is_needed = self.member.groups or self.member.want or self.member.problems
                tx.save_member(self._this.key, self.member if is_needed else None)
            tx.record(self._rows)
            self._wake_others(wakes)
            yield tx, wakes
        _log(self._rows)
        self._stored_member, self._stored_operation, self._rows, self._ended = self.member, self.operation, [], []

    def _wake_others(self, wakes: Wakes) -> None:
        before, after = self._stored_operation, self.operation
        members = (self._stored_member, self.member)
        groups = {name for member in members for name in member.groups or ([""] if member.want else [])}
        frees_slot = bool(
            self._ended or (before and after and before.slot is Slot.HELD and after.slot is not Slot.HELD)
        )
        awaits_slot = after is not None and after.slot is Slot.AWAITED
        is_news = _as_its_group_sees(members[0]) != _as_its_group_sees(members[1])
        if frees_slot or is_news or _as_reported(before) != _as_reported(after):
            groups |= {operation.group for operation in (*self._ended, after) if operation and operation.group}
            for name in groups:
                wakes.add(
                    work.group_key(name), urgent=frees_slot or awaits_slot or (is_news and self._this.claim.is_urgent)
                )
        if frees_slot or _as_safety_checks_see(members[0], before) != _as_safety_checks_see(members[1], after):
            wakes.topics.add(work.SLOTS)
        given_up = set(before.drain.queued_on if before else ()) - set(after.drain.queued_on if after else ())
        wakes.topics.update(map(work.budget, given_up))


def _log(rows: Sequence[Transition]) -> None:
    for row in rows:
        log.info(row.action.value, to=row.to_state, reason=row.actor.reason, operation=row.operation_id)
