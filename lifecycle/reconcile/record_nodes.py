"""The watcher's work on a batch of Node events: the audit rows, the stored view, and whom to wake."""

from collections import defaultdict

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.audit import Action, StoredWrite, Transition
from lifecycle.model.groups import groups_of
from lifecycle.model.objects import Node
from lifecycle.model.view import NodeView
from lifecycle.reconcile.ports import Batch
from lifecycle.rules import wakes
from lifecycle.rules.audit import node_diff
from lifecycle.rules.audit.removals import remover
from lifecycle.rules.neighbours.table import signs_on


class NodeRecorder:
    """Compares each Node with the stored view of it, leaving out what a worker has written and recorded itself."""

    def __init__(self, batch: Batch, uids: set[str]) -> None:
        self.batch = batch
        self.stored = batch.tx.views_by_uid(uids)
        self.views = dict(self.stored)
        self.groups = batch.tx.groups()
        self.pending_writes: dict[str, list[StoredWrite]] = defaultdict(list)
        for one in sorted(
            batch.tx.pending_writes_about(uids), key=lambda one: (one.pending.base_version, not one.is_settled)
        ):
            self.pending_writes[one.pending.uid].append(one)
        self.last_seen: dict[str, Node] = {}
        self.rows: list[Transition] = []
        self.passed: list[str] = []
        self.members_changed: set[work.Key] = set()

    def see(self, node: Node) -> None:
        before, after = self.views.get(node.uid), node_diff.view_of(node)
        self.views[node.uid], self.last_seen[node.uid] = after, node
        if before is None:
            self._add(after, [node_diff.arrival(node, Action.DISCOVER if self.batch.is_first_look else Action.JOIN)])
            self._wake(None, after, is_others_doing=True)
            return
        known = self._with_own_writes(before, node)
        self._add(after, [self._credited(row) for row in node_diff.describe(known, node)])
        if before != after:
            self._wake(before, after, is_others_doing=known != after.facts or before.labels != after.labels)

    def _with_own_writes(self, before: NodeView, node: Node) -> dict[str, str]:
        known, spent_versions = dict(before.facts), set()
        for one in list(self.pending_writes[node.uid]):
            pending = one.pending
            if pending.facts is None or pending.base_version >= node.version:
                continue
            self.pending_writes[node.uid].remove(one)
            self.passed.append(one.id)
            is_shown = pending.base_version not in spent_versions and node_diff.shows(
                node_diff.audited_fields_of(node), pending.facts
            )
            if one.is_settled or is_shown:
                known = node_diff.applied(known, pending.facts)
                spent_versions.add(pending.base_version)
                self.rows += () if one.is_settled else pending.rows
        return known

    def see_gone(self, uid: str) -> None:
        if (before := self.views.pop(uid, None)) is None:
            return
        pending_writes = self.pending_writes.pop(uid, [])
        self.passed += [one.id for one in pending_writes if one.is_settled or one.pending.removes]
        ours = [row for one in pending_writes if one.pending.removes for row in one.pending.rows]
        self.rows += ours[:1]
        self._add(before, [] if ours else [self._credited(node_diff.departure(before.name, uid))])
        self._wake(before, None, is_others_doing=True)

    def _credited(self, row: Transition) -> Transition:
        if row.action not in (Action.DELETING, Action.DELETE):
            return row
        recorded = self.batch.tx.neighbour_on(row.uid)
        return replace(row, actor=remover(self.last_seen.get(row.uid), recorded, is_over=row.action is Action.DELETE))

    def _add(self, seen: NodeView, rows: list[Transition]) -> None:
        groups = groups_of(seen.labels, self.groups) if rows else []
        self.rows += [replace(row, node_group=groups[0].name) for row in rows] if len(groups) == 1 else rows

    def _wake(self, before: NodeView | None, after: NodeView | None, *, is_others_doing: bool) -> None:
        has_signs = after is not None and is_others_doing and bool(signs_on(self.last_seen[after.uid]))
        wakes.for_node(
            self.batch.wakes,
            self.members_changed,
            before,
            after,
            self.groups,
            is_others_doing=is_others_doing,
            has_signs=has_signs,
        )

    def store(self) -> int:
        tx = self.batch.tx
        tx.record(self.rows, flag=self.batch.flag)
        tx.forget(self.passed)
        tx.save_views((one for uid, one in self.views.items() if one != self.stored.get(uid)))
        tx.remove_views(self.stored.keys() - self.views.keys())
        self.batch.wakes.add_all(self.members_changed)
        return len(self.rows)
