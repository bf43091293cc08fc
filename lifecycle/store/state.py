"""Postgres as passes and the watcher use it: the queries of this package, bound to one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager

from lifecycle.model.work import Wakes, WorkLease
from lifecycle.store import audit_log, disruptions, group_nodes, objects, operations, reconcile_state, turns, view, work
from lifecycle.store.database import Store, Tx


class SqlRecords(Tx):
    read_reconcile_state = reconcile_state.read_reconcile_state
    save_operation = operations.save
    is_known = operations.is_known
    previous_update = operations.previous_update
    has_succeeded = operations.has_succeeded
    grant_slot = operations.grant_slot
    scaled_down = operations.scaled_down
    begin_rollout = operations.begin_rollout
    end_rollout = operations.end_rollout
    control_plane_roles = view.control_plane_roles
    save_record = operations.save_record
    neighbour_on = operations.neighbour_on
    save_auto_preserve = operations.save_auto_preserve
    last_known_members = operations.last_known_members
    group_memory = operations.group_memory
    save_group_memory = operations.save_group_memory
    gate_answers = operations.gate_answers
    save_gate_answers = operations.save_gate_answers
    lock_slots = group_nodes.lock_slots
    fleet_size = group_nodes.fleet_size
    group_nodes = group_nodes.group_nodes
    groups = objects.groups
    views_by_uid = view.by_uid
    views_by_name = view.by_name
    views_in_batches = view.in_batches
    replacement_candidates = view.replacement_candidates
    save_views = view.save
    remove_views = view.remove
    take_turns = turns.take
    give_back_turns = turns.give_back
    lock_workloads = disruptions.lock_and_read
    disruptors = disruptions.disruptors
    record = audit_log.record
    record_after = audit_log.record_after
    declare = audit_log.declare
    settle = audit_log.settle
    left_open_by = audit_log.left_open_by
    pending_writes_about = audit_log.about
    forget = audit_log.forget
    unrecorded_evictions = audit_log.unrecorded_evictions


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
    def commit(self, claim: WorkLease) -> Iterator[tuple[SqlRecords, Wakes]]:
        with self.waking() as (tx, wakes):
            work.fence(tx, claim)
            yield tx, wakes
