"""The watcher's work on a batch of Node events: the audit rows, the stored view, and whom to wake."""

from collections import defaultdict

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.audit import Action, StoredWrite, Transition, field_manager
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
        self.held_back: dict[str, Transition] = {}  # by the pending write that each must follow
        self.passed: list[str] = []
        self.members_changed: set[work.Key] = set()

    def see(self, node: Node) -> None:
        before, after, first_row = self.views.get(node.uid), node_diff.view_of(node), len(self.rows)
        self.views[node.uid], self.last_seen[node.uid] = after, node
        if before is None:
            self._add(after, [node_diff.arrival(node, Action.DISCOVER if self.batch.is_first_look else Action.JOIN)])
            self._wake(None, after, is_others_doing=True)
        else:
            known = self._with_own_writes(before, node)
            self._add(after, [self._credited(row) for row in node_diff.describe(known, node)])
            self.rows += self._regrouping(before, after, node) if before.labels != after.labels else ()
            if before != after:
                self._wake(before, after, is_others_doing=known != after.facts or before.labels != after.labels)
        self.rows[first_row:] = [replace(row, version=node.version) for row in self.rows[first_row:]]

    def _regrouping(self, before: NodeView, after: NodeView, node: Node) -> list[Transition]:
        was, now = ([group.name for group in groups_of(side.labels, self.groups)] for side in (before, after))
        if was == now:
            return []
        changed = node_diff.difference(before.labels, after.labels)
        deciding = [key for key in changed if any(group.spec.selector.uses(key) for group in self.groups)]
        managers = [one for key in deciding for one in node.metadata.managers_of("f:metadata", "f:labels", f"f:{key}")]
        why = ", ".join(f"label {key} is {'gone' if changed[key] is None else changed[key]}" for key in deciding)
        return node_diff.regrouping(after, was, now, field_manager(managers, why))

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

    def see_deleted(self, node: Node) -> None:
        """Such an event has the Node as it was before, also if a write that removed its last finalizer caused it."""
        if node.uid not in self.views:
            self.see(node)
        self.last_seen[node.uid] = node
        self.see_gone(node.uid)

    def see_gone(self, uid: str) -> None:
        if (before := self.views.pop(uid, None)) is None:
            return
        pending_writes = self.pending_writes.pop(uid, [])
        self.passed += [one.id for one in pending_writes if one.is_settled]
        (row,) = self._in_its_group(before, [self._credited(node_diff.departure(before.name, uid))])
        # Only the answer to an open write tells whether that was what deleted the Node.
        if open_writes := [one.id for one in pending_writes if not one.is_settled]:
            self.held_back |= dict.fromkeys(open_writes, row)
        else:
            self.rows.append(row)
        self._wake(before, None, is_others_doing=True)

    def _credited(self, row: Transition) -> Transition:
        if row.action not in (Action.DELETING, Action.DELETE):
            return row
        recorded = self.batch.tx.neighbour_on(row.uid)
        return replace(row, actor=remover(self.last_seen.get(row.uid), recorded, is_over=row.action is Action.DELETE))

    def _in_its_group(self, seen: NodeView, rows: list[Transition]) -> list[Transition]:
        groups = groups_of(seen.labels, self.groups) if rows else []
        return [replace(row, node_group=groups[0].name) for row in rows] if len(groups) == 1 else rows

    def _add(self, seen: NodeView, rows: list[Transition]) -> None:
        self.rows += self._in_its_group(seen, rows)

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
        tx.record_after(self.held_back, flag=self.batch.flag)
        tx.forget(self.passed)
        tx.save_views((one for uid, one in self.views.items() if one != self.stored.get(uid)))
        tx.remove_views(self.stored.keys() - self.views.keys())
        self.batch.wakes.add_all(self.members_changed)
        return len(self.rows)
