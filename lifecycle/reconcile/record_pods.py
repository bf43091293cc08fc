"""The watcher's work on a batch of Pod events: a row for each eviction, and whom to wake."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from lifecycle.model.audit import Action, Transition, field_manager
from lifecycle.model.groups import groups_of
from lifecycle.model.workloads import Pod
from lifecycle.reconcile.ports import Batch
from lifecycle.rules import wakes
from lifecycle.rules.drain.evictions import BY_EVICTION, DISRUPTION_TARGET, pod_row


def record_pods(batch: Batch, events: Sequence[tuple[Pod, bool]]) -> int:
    """Each event is a pod, and whether it was deleted. Returns how many rows that took."""
    for pod, is_deleted in events:
        wakes.for_pod(batch.wakes, pod, is_deleted=is_deleted)
    return _record(batch, disrupted) if (disrupted := disrupted_in(events)) else 0


def disrupted_in(events: Iterable[tuple[Pod, bool]]) -> dict[str, Pod]:
    disrupted: dict[str, Pod] = {}
    for pod, is_deleted in events:
        # The condition alone is a plan that may yet be dropped.
        has_left = pod.spec.node_name and (is_deleted or pod.is_finished or pod.is_deleting)
        # Evicting a pod that has finished disrupts nothing, and any other was seen leaving before it finished.
        is_cleared = pod.is_finished and _reason(pod) == BY_EVICTION
        if has_left and not is_cleared and pod.status.status_of(DISRUPTION_TARGET) == "True":
            disrupted.setdefault(pod.uid, pod)
    return disrupted


def _record(batch: Batch, disrupted: dict[str, Pod]) -> int:
    """A pod does not say who has evicted it. If a worker has asked too, the answer that it gets will tell."""
    tx = batch.tx
    declared = [one for one in tx.pending_writes_about(disrupted) if one.pending.rows[0].action is Action.EVICT]
    unrecorded = tx.unrecorded_evictions(disrupted)
    rows = dict(zip(unrecorded, _rows_for(batch, [disrupted[uid] for uid in unrecorded]), strict=True))
    in_doubt = {one.id: uid for one in declared if (uid := one.pending.uid) in rows}
    in_doubt = {write: uid for write, uid in in_doubt.items() if _reason(disrupted[uid]) == BY_EVICTION}
    tx.record_after({write: rows[uid] for write, uid in in_doubt.items()}, flag=batch.flag)
    tx.record([row for uid, row in rows.items() if uid not in in_doubt.values()], flag=batch.flag)
    return len(rows)


def _rows_for(batch: Batch, pods: list[Pod]) -> list[Transition]:
    if not pods:
        return []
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
