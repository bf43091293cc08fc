"""Postgres as passes and the watcher use it: the queries of this package, bound to one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager

from lifecycle.model.work import Claim, Wakes
from lifecycle.store import disruptions, objects, operations, seats, situation, trail, turns, view, work
from lifecycle.store.database import Store, Tx


class SqlRecords(Tx):
    read_situation = situation.read_situation
    save_operation = operations.save
    is_known = operations.is_known
    previous_update = operations.previous_update
    has_succeeded = operations.has_succeeded
    grant_slot = operations.grant_slot
    scaled_down = operations.scaled_down
    begin_rollout = operations.begin_rollout
    end_rollout = operations.end_rollout
    control_plane_names = view.control_plane_names
    save_member = operations.save_member
    save_verdicts = operations.save_verdicts
    last_known_members = operations.last_known_members
    group_memory = operations.group_memory
    save_group_memory = operations.save_group_memory
    lock_slots = seats.lock_slots
    seats_and_crowds = seats.seats_and_crowds
    fleet_size = seats.fleet_size
    groups = objects.groups
    views_by_uid = view.by_uid
    views_by_name = view.by_name
    views_in_batches = view.in_batches
    newcomers = view.newcomers
    save_views = view.save
    remove_views = view.remove
    take_turns = turns.take
    give_back_turns = turns.give_back
    lock_workloads = disruptions.lock_and_read
    disruptors = disruptions.disruptors
    record = trail.record
    declare = trail.declare
    settle = trail.settle
    left_open_by = trail.left_open_by
    declared_about = trail.about
    forget = trail.forget
    unrecorded_evictions = trail.unrecorded_evictions


class SqlState:
    def __init__(self, store: Store, publish: work.Publish) -> None:
        self._store, self._publish = store, publish

    @contextmanager
    def statements(self) -> Iterator[SqlRecords]:
        with self._store.statements() as tx:
            yield SqlRecords(tx.connection, tx.cluster)

    @contextmanager
    def waking(self) -> Iterator[tuple[SqlRecords, Wakes]]:
        with work.waking(self._store, self._publish) as (tx, wakes):
            yield SqlRecords(tx.connection, tx.cluster), wakes

    @contextmanager
    def commit(self, claim: Claim) -> Iterator[tuple[SqlRecords, Wakes]]:
        with self.waking() as (tx, wakes):
            work.fence(tx, claim)
            yield tx, wakes
