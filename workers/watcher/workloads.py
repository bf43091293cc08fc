"""The streams that drains wait on: pods, disruption budgets and volume attachments. No copy of them is kept."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.model import work
from lifecycle.model.audit import Action, Transition, field_manager
from lifecycle.model.groups import groups_of
from lifecycle.model.volumes import Attachment
from lifecycle.model.workloads import Budget, Pod
from lifecycle.rules.evictions import pod_row
from lifecycle.rules.shortage import fault_of
from lifecycle.store import objects, trail, view
from workers.watcher.stream import Batch, Change, Stream

DISRUPTION_TARGET = "DisruptionTarget"
BY_EVICTION = "EvictionByEvictionAPI"

_decode_pod = msgspec.json.Decoder(Pod).decode
_decode_budget = msgspec.json.Decoder(Budget).decode


class PodStream(Stream):
    name, path, keeps_copies = work.PODS, paths.PODS, False

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        disrupted: dict[str, Pod] = {}
        for change in changes:
            pod = _decode_pod(change.object)
            is_over = change.is_deleted or pod.is_finished
            if pod.is_detached or pod.is_serving or fault_of(pod):  # it makes room, or says why none comes
                batch.wakes.topics.add(work.workload(pod.workload))
            if not pod.spec.node_name:
                continue
            if pod.is_detached and not is_over and not pod.is_deleting:
                batch.wakes.add(work.Key(work.DETACHED_PODS, pod.spec.node_name), urgent=False)
            if is_over or not pod.is_deleting:  # a drain has nothing to do about a pod that only began to leave
                batch.wakes.topics.add(work.pods_on(pod.spec.node_name))
            # The condition alone is a plan that may yet be dropped.
            if pod.status.status_of(DISRUPTION_TARGET) == "True" and (is_over or pod.is_deleting):
                disrupted.setdefault(pod.uid, pod)
        return self._record(batch, disrupted) if disrupted else 0

    def _record(self, batch: Batch, disrupted: dict[str, Pod]) -> int:
        """An eviction that a worker has declared is recorded as the worker describes it."""
        tx = batch.tx
        declared = [one for one in trail.about(tx, disrupted) if one.intent.rows[0].action is Action.EVICT]
        ours = {one.intent.uid: one for one in declared if _reason(disrupted[one.intent.uid]) == BY_EVICTION}
        rows = [row for one in ours.values() for row in one.intent.rows]
        others = [disrupted[uid] for uid in trail.unrecorded_evictions(tx, disrupted.keys() - ours.keys())]
        rows += self._rows_for(batch, others) if others else []
        trail.record(tx, rows, flag=batch.flag)
        trail.forget(tx, (one.id for one in ours.values()))
        return len(rows)

    def _rows_for(self, batch: Batch, pods: list[Pod]) -> list[Transition]:
        nodes, groups = view.by_name(batch.tx, {pod.spec.node_name for pod in pods}), objects.groups(batch.tx)
        rows = []
        for pod in pods:
            node = nodes.get(pod.spec.node_name)
            managers = pod.metadata.managers_of("f:status", "f:conditions", f'k:{{"type":"{DISRUPTION_TARGET}"}}')
            row = pod_row(pod, node.uid if node else "", Action.EVICT, field_manager(managers, _reason(pod)))
            matching = groups_of(node.labels, groups) if node else []
            rows.append(replace(row, node_group=matching[0].name) if len(matching) == 1 else row)
        return rows


def _reason(pod: Pod) -> str:
    return condition.reason if (condition := pod.status.condition(DISRUPTION_TARGET)) else ""


class BudgetStream(Stream):
    name, path, keeps_copies, records = work.BUDGETS, paths.BUDGETS, False, False

    def __init__(self) -> None:
        self._gists: dict[str, object] = {}

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        """A budget's status changes several times for each pod that moves. Few of those changes let a drain go on."""
        for change in changes:
            budget = _decode_budget(change.object)
            status, before = budget.status, self._gists.pop(budget.key, None)
            is_healthy = status.current_healthy >= status.desired_healthy
            gist = budget.uid, budget.metadata.generation, budget.is_current, budget.never_allows, is_healthy
            if not change.is_deleted:
                self._gists[budget.key] = gist
            if change.is_deleted or budget.room > 0 or gist != before:
                batch.wakes.topics.add(work.budget(budget.key))
        return 0


class AttachmentStream(Stream):
    name, path, keeps_copies, records = work.ATTACHMENTS, paths.ATTACHMENTS, False, False

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        gone = (msgspec.json.decode(change.object, type=Attachment) for change in changes if change.is_deleted)
        batch.wakes.topics.update(work.volumes_on(one.spec.node_name) for one in gone)
        return 0
