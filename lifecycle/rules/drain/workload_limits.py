"""How many of a workload's pods must go on serving, whether or not it has a disruption budget."""

from collections.abc import Collection, Set
from datetime import datetime

from msgspec.structs import replace

from lifecycle.model import hypervisor as kvm
from lifecycle.model.controllers import DEPLOYMENT, REPLICA_SET, STATEFUL_SET, Workload, read_detached
from lifecycle.model.effects import Detachment, Evict, InFlight
from lifecycle.model.objects import Node
from lifecycle.model.workloads import Pod
from lifecycle.rules.drain.replace_first import max_surge


def serves_a_workload(pod: Pod, node: Node) -> bool:
    """A dead node's pods serve nobody, whatever their status still says. A hypervisor's signal is no service."""
    owner = pod.metadata.controller
    is_replicated = owner is not None and owner.kind in (DEPLOYMENT, REPLICA_SET, STATEFUL_SET)
    return is_replicated and pod.is_serving and not node.is_silent and kvm.SIGNAL_LABEL not in pod.labels


def fewest_ready(workload: Workload, *, is_budgeted: bool, can_replace: bool) -> int:
    """A budget has the say on how many, but the last pod is replaced first wherever that is possible."""
    if is_budgeted or workload.replicas < 2:
        return min(workload.replicas, int(can_replace or bool(workload.detached)))
    return workload.replicas - (1 if workload.kind == STATEFUL_SET else workload.replicas // 2)


def may_leave(pod: Pod, workload: Workload, fewest: int, leaving: Set[str], now: datetime) -> bool:
    """`leaving` has the UIDs of pods that are being evicted, though they may still look as if they serve."""
    if not fewest:
        return True
    warming_up = {uid for uid, available_at in workload.available_at.items() if now < available_at}
    others = workload.serving - leaving - warming_up - {pod.uid}
    surplus = max(0, workload.attached_serving - workload.replicas)  # its controller is about to delete these
    if len(others) - surplus >= fewest:
        return True
    # A workload that was short before we came loses nothing when a pod leaves after its own replacement is Ready.
    record = read_detached(pod) if pod.is_detached else None
    return record is not None and 0 < record.serving <= len(others.difference(record.unready)) - surplus


def limited(effect: Evict) -> dict[str, Workload]:
    """The workloads whose limits this effect draws on, by name."""
    evicting = (removal.workload for removal in effect.removals if removal.workload and removal.fewest_ready)
    return {workload.name: workload for workload in (*evicting, *(one.workload for one in effect.detachments))}


def within_limits(effect: Evict, budgets_won: Collection[str], in_flight: InFlight, now: datetime) -> Evict:
    """What is left of a effect once other drains have had their share. A pod that cannot go is replaced first."""
    leaving, removals = set(in_flight.leaving), []
    for removal in effect.removals:
        has_turn = not removal.spends_budget or removal.budgets[0].key in budgets_won
        pod, workload = removal.pod, removal.workload
        if has_turn and (workload is None or may_leave(pod, workload, removal.fewest_ready, leaving, now)):
            leaving.add(pod.uid)
            removals.append(removal)
    detached = set(in_flight.detached)
    detachments: list[Detachment] = []
    for one in effect.detachments:
        extra = sum(not pod.is_deleting and (pod.is_detached or pod.uid in detached) for pod in one.workload.pods)
        if extra < max_surge(one.workload) and one.pod.uid not in leaving and one.pod.uid not in detached:
            detached.add(one.pod.uid)
            detachments.append(one)
    return replace(effect, removals=tuple(removals), detachments=tuple(detachments))
