"""The watcher's work on a batch of Pod events: a row for each eviction, and whom to wake."""

from collections.abc import Iterable

from msgspec.structs import replace

from lifecycle.model.audit import Action, Transition, field_manager
from lifecycle.model.groups import groups_of
from lifecycle.model.workloads import Pod
from lifecycle.reconcile.ports import Batch
from lifecycle.rules import wakes
from lifecycle.rules.drain.evictions import pod_row

DISRUPTION_TARGET = "DisruptionTarget"
BY_EVICTION = "EvictionByEvictionAPI"


def record_pods(batch: Batch, events: Iterable[tuple[Pod, bool]]) -> int:
    """Each event is a pod, and whether it was deleted. Returns how many rows that took."""
    disrupted: dict[str, Pod] = {}
    for pod, is_deleted in events:
        wakes.for_pod(batch.wakes, pod, is_deleted=is_deleted)
        # The condition alone is a plan that may yet be dropped.
        has_left = pod.spec.node_name and (is_deleted or pod.is_finished or pod.is_deleting)
        if has_left and pod.status.status_of(DISRUPTION_TARGET) == "True":
            disrupted.setdefault(pod.uid, pod)
    return _record(batch, disrupted) if disrupted else 0


def _record(batch: Batch, disrupted: dict[str, Pod]) -> int:
    """An eviction that a worker has declared is recorded as the worker describes it."""
    tx = batch.tx
    declared = [one for one in tx.pending_writes_about(disrupted) if one.pending.rows[0].action is Action.EVICT]
    ours = {one.pending.uid: one for one in declared if _reason(disrupted[one.pending.uid]) == BY_EVICTION}
    rows = [row for one in ours.values() for row in one.pending.rows]
    others = [disrupted[uid] for uid in tx.unrecorded_evictions(disrupted.keys() - ours.keys())]
    rows += _rows_for(batch, others) if others else []
    tx.record(rows, flag=batch.flag)
    tx.forget(one.id for one in ours.values())
    return len(rows)


def _rows_for(batch: Batch, pods: list[Pod]) -> list[Transition]:
    nodes, groups = batch.tx.views_by_name({pod.spec.node_name for pod in pods}), batch.tx.groups()
    rows = []
    for pod in pods:
        node = nodes.get(pod.spec.node_name)
        managers = pod.writers_of(DISRUPTION_TARGET)
        row = pod_row(pod, node.uid if node else "", Action.EVICT, field_manager(managers, _reason(pod)))
        matching = groups_of(node.labels, groups) if node else []
        rows.append(replace(row, node_group=matching[0].name) if len(matching) == 1 else row)
    return rows


def _reason(pod: Pod) -> str:
    return condition.reason if (condition := pod.status.condition(DISRUPTION_TARGET)) else ""
