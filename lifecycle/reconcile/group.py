"""A group's pass: hand out slots from the database's view, then report on the NodeGroup."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError
from lifecycle.model import names, work
from lifecycle.model.groups import Group
from lifecycle.model.marks import as_annotation
from lifecycle.model.operation import Operation
from lifecycle.model.snapshot import GroupMemory, GroupSnapshot, RolloutRecord
from lifecycle.model.view import Seat
from lifecycle.model.work import Wakes
from lifecycle.reconcile.census import observe_group, server_version_for
from lifecycle.reconcile.passes import Pass
from lifecycle.reconcile.ports import Records
from lifecycle.rules import phases
from lifecycle.rules.group import PROVIDER_RECHECK, GroupDecision, decide, remembered
from lifecycle.rules.operation.cancel import cancel


def reconcile_group(this: Pass) -> work.Next:
    name = this.key.name
    group = next((group for group in this.situation.groups if group.name == name), None)
    if name and group is None:
        return _dissolve(this)
    with this.state.statements() as tx:
        stored = tx.group_memory(name)
    memory = _with_provider_checked(this, group, remembered(stored, group, this.situation.fleet, this.now()))
    server_version = server_version_for(this, group)
    with this.commit() as (tx, wakes):
        tx.lock_slots()
        snapshot = observe_group(this, tx, group, this.situation.groups, this.situation.fleet, memory)
        # After the nodes, so that a canary that has just left them is seen to have succeeded.
        if memory.canary and not memory.has_passed_canary:
            memory = replace(memory, has_passed_canary=tx.has_succeeded(memory.canary))
        decision = decide(replace(snapshot, memory=memory, server_version=server_version))
        _store_rollout(tx, name, stored.rollout, decision.memory.rollout)
        _store(tx, wakes, snapshot, decision)
        if decision.memory != stored:
            tx.save_group_memory(name, decision.memory)
        if decision.memory.revision != stored.revision:
            _wake_members(tx, wakes, name, snapshot.seats)
    if group:
        _report(this, group, decision)
    return decision.next


def _key(seat: Seat) -> work.Key:
    return work.Key(work.NODE, seat.name, seat.uid)


def _wake_members(tx: Records, wakes: Wakes, name: str, seats: Iterable[Seat]) -> None:
    """Those in an operation go first: the change may be an abort."""
    wakes.add_all({*map(_key, seats), *tx.last_known_members(name)})
    for seat in seats:
        if seat.operation:
            wakes.add(_key(seat))


def _dissolve(this: Pass) -> work.Next:
    name = this.key.name
    with this.commit() as (tx, wakes):
        seats, _ = tx.seats_and_crowds(None)
        busy = [seat for seat in seats if seat.operation and seat.operation.group == name]
        _store_rollout(tx, name, tx.group_memory(name).rollout, None)
        tx.save_group_memory(name, None)
        _wake_members(tx, wakes, name, busy)
    return work.Next()


def _with_provider_checked(this: Pass, group: Group | None, memory: GroupMemory) -> GroupMemory:
    checked_at = memory.provider_checked_at
    is_due = checked_at is None or (memory.provider_problem and checked_at + PROVIDER_RECHECK <= this.now())
    if group is None or group.problem or group.provider is None or not is_due:
        return memory
    problem = this.provider_for(group.provider).check(None)
    return replace(memory, provider_problem=problem, provider_checked_at=this.now())


def _store_rollout(tx: Records, group: str, before: RolloutRecord | None, after: RolloutRecord | None) -> None:
    if before and before != after:
        tx.end_rollout(before)
    if after and after != before:
        tx.begin_rollout(group, after)


def _store(tx: Records, wakes: Wakes, snapshot: GroupSnapshot, decision: GroupDecision) -> None:
    seats = {seat.uid: seat for seat in snapshot.seats}
    for operation in decision.schedule.starts:
        seat = seats[operation.node_uid]
        if seat.operation:
            _supersede(tx, seat.operation, snapshot.now)
        tx.save_operation(operation)
        tx.record(phases.rows_for(None, operation))
        wakes.add(_key(seat))
    for operation in decision.schedule.granted:
        tx.grant_slot(operation.id)
        wakes.add(_key(seats[operation.node_uid]))
    tx.save_verdicts(decision.schedule.auto_preserve)
    wakes.add_all(_key(seats[uid]) for uid in decision.schedule.auto_preserve)
    wakes.add_all(map(_key, decision.recount), urgent=False)


def _supersede(tx: Records, operation: Operation, now: datetime) -> None:
    move = cancel(operation, now, "its termination takes over")
    tx.save_operation(move.operation)
    tx.record(phases.rows_for(operation, move.operation, move.why))


def _report(this: Pass, group: Group, decision: GroupDecision) -> None:
    """The watcher records these writes when it sees them, and wakes this group again if its copy was behind."""
    resource = group.resource
    try:
        if decision.status and decision.status != resource.status:
            resource = this.cluster.write_status(paths.NODE_GROUPS, resource, decision.status)
        if decision.roll != group.roll:
            request = {names.ROLL: as_annotation(decision.roll) if decision.roll else None}
            this.cluster.annotate(paths.NODE_GROUPS, resource, request, if_unchanged=True)
    except ApiError as error:
        if error.code not in (404, 409):
            raise
