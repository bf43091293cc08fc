"""Postgres as passes and the watcher use it, in dictionaries. `test_models` holds it against the real one."""

import itertools
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.audit import Action, StoredWrite
from lifecycle.model.controllers import Disruptor
from lifecycle.model.effects import InFlight
from lifecycle.model.errors import OutdatedError
from lifecycle.model.groups import Fleet
from lifecycle.model.objects import has_control_plane_role
from lifecycle.model.operation import Health, Kind, NodeRecord, Phase, Slot
from lifecycle.model.reconcile_state import ReconcileState
from lifecycle.model.snapshot import GroupMemory, PastUpdate
from lifecycle.model.view import GroupNode
from lifecycle.rules.audit.node_diff import SAFETY_FIELDS

POSITIONS = {work.NODE_GROUP: "1", work.FLEET: "1"}
DATABASE_ID = "simulated"


class Database:
    def __init__(self, clock, queue):
        self.clock, self.queue, self.on_save = clock, queue, lambda before, after: None
        self.operations, self.active = {}, {}  # by id, and the unfinished ones by node UID
        self.granted, self.rollouts = set(), {}
        self.records, self.auto_preserve, self.memories, self.answers = {}, {}, {}, {}
        self.views, self.first_seen, self.group_copies, self.fleet = {}, {}, {}, Fleet()
        self.rows, self.deduped, self.pending_writes, self.turns = [], set(), {}, {}
        self.positions, self.seeing_since = POSITIONS, clock.now()
        self._pod_rows, self._ids = [], itertools.count()
        self._rows_at_begin = 0
        self._declared_at, self._held_back = {}, {}  # by pending write

    def statements(self):
        return nullcontext(self)

    @contextmanager
    def commit(self, claim):
        if not self.queue.holds(claim):
            raise OutdatedError("another worker has taken over this pass")
        self._rows_at_begin = len(self.rows)
        wakes, before = work.Wakes(), (dict(self.operations), dict(self.active))
        try:
            yield self, wakes
        except OutdatedError:  # only saving an operation can fail, and that comes first
            self.operations, self.active = before
            raise
        self.queue.wake(wakes)

    def read_reconcile_state(self, key):
        owner = work.owner_of(key)
        return ReconcileState(
            self.clock.now(),
            tuple(self.groups()),
            self.fleet,
            DATABASE_ID,
            self.positions,
            self.seeing_since,
            any(whose == owner and not one.is_settled for whose, one in self.pending_writes.values()),
            self.records.get(key.uid, (None, None))[1],
            self.auto_preserve.get(key.uid),
            self.active.get(key.uid),
        )

    # Operations.

    def save_operation(self, operation):
        if operation.id in self.granted:
            operation = replace(operation, slot=Slot.HELD)
        stored, other = self.operations.get(operation.id), self.active.get(operation.node_uid)
        if stored and stored.finished_at:
            raise OutdatedError("the operation has ended")
        is_taken = operation.replacement_uid and any(
            one.replacement_uid == operation.replacement_uid and one is not stored for one in self.operations.values()
        )
        if is_taken or (other and other is not stored and not operation.finished_at):
            raise OutdatedError("another operation has the node or its replacement")
        self.operations[operation.id] = operation
        if not operation.finished_at:
            self.active[operation.node_uid] = operation
        elif other is stored:
            self.active.pop(operation.node_uid, None)
        self.on_save(stored, operation)

    def is_known(self, operation_id):
        return operation_id in self.operations

    def previous_update(self, node_name, node_uid):
        updates = (one for one in self.operations.values() if one.kind is Kind.UPDATE and one.finished_at)
        own = (one for one in updates if node_uid in (one.node_uid, one.replacement_uid))
        last = max(own, key=lambda one: one.started_at, default=None)
        return last and PastUpdate(last.phase, last.started_at, last.finished_at, last.drift_reasons)

    def has_succeeded(self, operation_id):
        return self.operations[operation_id].phase is Phase.SUCCEEDED

    def grant_slot(self, operation_id):
        self.granted.add(operation_id)
        if not (operation := self.operations[operation_id]).finished_at:
            self.save_operation(operation)

    def scaled_down(self, node_names):
        latest = {one.node_name: one for one in sorted(self.operations.values(), key=lambda one: one.started_at)}
        asked = (
            one for one in latest.values() if one.termination_reason == names.SCALE_DOWN and not one.follows_deletion
        )
        return frozenset(one.node_name for one in asked if one.drained_at and one.node_name in node_names)

    def begin_rollout(self, group, rollout):
        self.rollouts[rollout.id] = "under way"

    def end_rollout(self, rollout):
        self.rollouts[rollout.id] = "finished"

    # Members and groups.

    def save_record(self, key, record):
        if record is None:
            self.records.pop(key.uid, None)
            self.auto_preserve.pop(key.uid, None)
        else:
            self.records[key.uid] = key, record

    def neighbour_on(self, node_uid):
        return self.records[node_uid][1].neighbour if node_uid in self.records else None

    def save_auto_preserve(self, auto_preserve):
        self.auto_preserve |= {uid: is_chosen for uid, is_chosen in auto_preserve.items() if uid in self.records}

    def last_known_members(self, group):
        return [key for key, record in self.records.values() if group in record.groups]

    def group_memory(self, group):
        return self.memories.get(group) or GroupMemory()

    def save_group_memory(self, group, memory):
        self.memories[group] = memory
        if memory is None:
            self.answers.pop(group, None)

    def gate_answers(self, group):
        return self.answers.get(group)

    def save_gate_answers(self, group, answers):
        if self.memories.get(group):
            self.answers[group] = answers

    def lock_slots(self):
        """No pass is overtaken within a transaction."""

    def group_nodes(self, group, revision="", skew=None):
        """The groups are too small for crowds."""
        labels, members = group.spec.selector.match_labels.items() if group else None, []
        for uid, view in self.views.items():
            record = self.records[uid][1] if uid in self.records else NodeRecord()
            known = view.labels, view.created_at, view.is_ready, view.is_cordoned
            deleting, *facts = (view.facts.get(key, "") for key in SAFETY_FIELDS)
            member = GroupNode(
                uid,
                view.name,
                *known,
                record,
                self.auto_preserve.get(uid),
                self.active.get(uid),
                bool(deleting),
                *facts,
            )
            is_out = not member.is_ready or member.is_cordoned or record.health in (Health.UNKNOWN, Health.FAILED)
            is_special = member.operation or member.is_control_plane or (record.action and not record.groups)
            if is_out or is_special or record.neighbour or (labels is not None and labels <= view.labels.items()):
                members.append(member)
        gone = (one for uid, one in self.active.items() if uid not in self.views)
        return [*members, *(GroupNode(one.node_uid, one.node_name, operation=one) for one in gone)], []

    def fleet_size(self):
        return sum(bool(record.groups) for _, record in self.records.values())

    # The watcher's copies.

    def groups(self):
        return [self.group_copies[name] for name in sorted(self.group_copies)]

    def views_by_uid(self, uids):
        return {uid: self.views[uid] for uid in uids if uid in self.views}

    def views_by_name(self, node_names):
        return {view.name: view for view in self.views.values() if view.name in node_names}

    def replacement_candidates(self, match_labels, since, skew):
        taken = {one.replacement_uid for one in self.operations.values()}
        taken |= {record.surge_node for _, record in self.records.values()}
        return [
            view
            for uid, view in self.views.items()
            if match_labels.items() <= view.labels.items() and uid not in taken
            if self.first_seen[uid] >= since and view.created_at >= since.replace(microsecond=0)
        ]

    def control_plane_roles(self):
        found = (view for view in self.views.values() if has_control_plane_role(view.labels))
        return {view.name: names.ETCD_ROLE in view.labels for view in found}

    def save_views(self, views):
        for view in views:
            self.views[view.uid] = view
            self.first_seen.setdefault(view.uid, self.clock.now())

    def remove_views(self, uids):
        for uid in uids:
            del self.views[uid]

    # What drains share.

    def take_turns(self, operation, versions):
        def rank(one):
            return one.kind is not Kind.DRAIN, one.started_at, one.id

        ahead = (one for one in self.active.values() if rank(one) < rank(operation))
        live = (one for one in ahead if not self.queue.is_failing(work.Key(work.NODE, one.node_name, one.node_uid)))
        won, now = set(), self.clock.now()
        for budget in versions.keys() - {budget for one in live for budget in one.drain.queued_on}:
            held_until, spent = self.turns.get(budget, (now, ""))
            if held_until <= now and spent != versions[budget]:
                self.turns[budget] = now + timedelta(seconds=5), spent
                won.add(budget)
        return won

    def give_back_turns(self, spent):
        self.turns |= {budget: (self.clock.now(), version) for budget, version in spent.items()}

    def lock_workloads(self, workloads):
        pods = {pod.uid: pod for workload in workloads for pod in workload.pods if pod.is_serving}
        keys, since = {pod.key for pod in pods.values()}, self.clock.now() - timedelta(minutes=2)
        rows = [row for at, row in self._pod_rows if at > since and row.detail["pod"] in keys]
        rows += [one.pending.rows[0] for _, one in self.pending_writes.values() if one.pending.uid in pods]
        leaving = (row.detail["pod_uid"] for row in rows if row.action in (Action.EVICT, Action.DELETE_POD))
        detached = (
            pod.uid
            for row in rows
            if row.action is Action.DETACH and (pod := pods.get(row.detail["pod_uid"]))
            if pod.version <= int(row.detail["resource_version"])
        )
        return InFlight(frozenset(leaving), frozenset(detached))

    def disruptors(self, workloads, node_uid, since):
        found = []
        for one in self.operations.values():
            is_recent = one.finished_at is None or one.finished_at >= since
            is_moving = one.phase is not Phase.HALTED and not (one.blocker and one.blocker.is_stuck)
            disrupts = one.kind.ends_with_a_provider or one.phase is Phase.DRAINING
            if one.node_uid != node_uid and is_recent and is_moving and disrupts:
                phase = Phase.RECOVERING if one.finished_at else one.phase
                disruptor = Disruptor(one.node_name, phase, one.started_at, one.drain.waits_for_others)
                found += [(name, disruptor) for name in workloads if name in one.drain.ready_before]
        return found

    # The audit log.

    def record(self, rows, *, flag=""):
        for row in rows:
            if row.dedupe is None or row.dedupe not in self.deduped:
                self.deduped.add(row.dedupe)
                place = self._place_of(row)
                self.rows.insert(place, replace(row, detail={**row.detail, flag: True}) if flag else row)
                if row.version:
                    self._declared_at = {write: at + (at >= place) for write, at in self._declared_at.items()}
                if "pod" in row.detail:
                    self._pod_rows.append((self.clock.now(), row))

    def _place_of(self, row):
        """`rows` is in the order of the column `at`, and a time is a place in it."""
        writes = (one for _, one in self.pending_writes.values() if one.pending.uid == row.uid and row.version)
        answers = (self._declared_at[one.id] for one in writes if one.pending.base_version >= row.version)
        return min(answers, default=len(self.rows))

    def record_after(self, rows, *, flag=""):
        self._held_back |= rows

    def declare(self, owner, pending_writes):
        return self._keep(owner, [StoredWrite(str(next(self._ids)), pending) for pending in pending_writes])

    def _keep(self, owner, declared):
        self.pending_writes |= {one.id: (owner, one) for one in declared}
        self._declared_at = {one: self._declared_at.get(one, self._rows_at_begin) for one in self.pending_writes}
        return declared

    def settle(self, happened, failed=(), *, flag=""):
        held_back = [self._held_back[one.id] for one in (*happened, *failed) if one.id in self._held_back]
        for one in (*happened, *failed):
            owner, stored = self.pending_writes.get(one.id, (None, None))
            is_open, has_happened = stored and not stored.is_settled, any(one is other for other in happened)
            if has_happened:
                self.record((row for row in one.pending.rows if is_open or row.dedupe), flag=flag)
            if is_open and has_happened and one.pending.awaits_the_watcher and one.id not in self._held_back:
                self.pending_writes[one.id] = owner, stored._replace(is_settled=True)
            elif is_open:
                del self.pending_writes[one.id]
        self.record(held_back)

    def left_open_by(self, owner):
        return [one for whose, one in self.pending_writes.values() if whose == owner and not one.is_settled]

    def pending_writes_about(self, uids):
        wanted = set(uids)
        return [one for _, one in self.pending_writes.values() if one.pending.uid in wanted]

    def forget(self, ids):
        for one in ids:
            self.pending_writes.pop(one, None)

    def unrecorded_evictions(self, pod_uids):
        return sorted(uid for uid in pod_uids if f"{Action.EVICT}:{uid}" not in self.deduped)
