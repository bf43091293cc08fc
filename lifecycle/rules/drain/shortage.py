"""Why a workload lacks Ready pods, from their own status, and how long it is worth waiting for them."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from lifecycle.model.controllers import BUDGET, STATEFUL_SET, Workload
from lifecycle.model.effects import soonest
from lifecycle.model.text import join_truncated
from lifecycle.model.workloads import ContainerStatus, Pod

# Enough for an autoscaler to say that it is adding a node, and for a kubelet to try a pull or a start twice more.
FAULT_PATIENCE = timedelta(minutes=1)
SETTLING_TIME = timedelta(seconds=3)  # for a budget or a controller to catch up with a pod that has turned Ready
RECHECK = timedelta(seconds=1)  # no pod's event tells of a controller that is behind, or cannot create a pod
LONGEST_CAUSE = 300
_STARTING = ("", "ContainerCreating", "PodInitializing")


class Shortage(Struct, frozen=True):
    message: str  # empty if no pod is lacking
    has_fault: bool  # something is wrong, and not only slow
    is_settled: bool  # no pod has come or gone for a moment
    is_hopeless: bool  # every pod that is lacking has had its time
    awaited_since: Mapping[str, datetime]
    again_at: datetime | None


class _Awaited(NamedTuple):
    key: str
    message: str
    patience: timedelta
    fault_patience: timedelta | None = None  # if it has a fault, from when that was first seen


def fault_of(pod: Pod) -> str:
    """What keeps a pod from starting, or the empty string if it may only be slow."""
    if (scheduled := pod.status.condition("PodScheduled")) and scheduled.status == "False":
        return _cause(scheduled.reason or "Unschedulable", scheduled.message)
    containers = (*pod.status.init_containers, *pod.status.containers)
    return next(filter(None, map(_container_fault, containers)), "")


def _container_fault(container: ContainerStatus) -> str:
    waiting, ended = container.state.waiting, container.state.terminated or container.last_state.terminated
    if container.ready:
        return ""
    # A container that keeps crashing is in back-off only between its runs. One that a reboot ended is Unknown.
    if ended and ended.exit_code and ended.reason != "Unknown" and container.restart_count > 1:
        return _cause(
            "CrashLoopBackOff", f"container {container.name} ended with code {ended.exit_code} {ended.reason}"
        )
    return _cause(waiting.reason, waiting.message) if waiting and waiting.reason not in _STARTING else ""


def _cause(reason: str, message: str) -> str:
    return ": ".join(filter(None, [reason, " ".join(message.split())[:LONGEST_CAUSE].rstrip(".")]))


def describe_unready(pod: Pod) -> str:
    if fault := fault_of(pod):
        return f"{pod.key} cannot start ({fault})"
    return f"{pod.key} is {'starting' if pod.status.phase == 'Pending' else 'running but not Ready'}"


def clock_of(pod: Pod) -> str:
    """A pod's time begins anew once it has a node."""
    return f"{pod.uid} {pod.spec.node_name}"


def _awaited(workload: Workload, timeout: timedelta) -> Iterator[_Awaited]:
    brief = min(FAULT_PATIENCE, timeout)
    for pod in workload.unready:
        message = describe_unready(pod)
        if pod.is_unschedulable and pod.uid in workload.awaited_by_autoscaler:
            yield _Awaited(clock_of(pod), f"{message}, and an autoscaler is adding a node for it", timeout, timeout)
        else:
            yield _Awaited(clock_of(pod), message, timeout, brief if fault_of(pod) else None)
    if len(workload.attached) >= workload.replicas:
        return
    # These start a pod only once the one with its name has gone, and often only once the others are Ready.
    goes_in_turn = workload.kind in (STATEFUL_SET, BUDGET)
    if goes_in_turn and (leaving := next((pod for pod in workload.pods if pod.is_deleting), None)):
        grace = timedelta(seconds=min(leaving.spec.termination_grace_period_seconds, 86400))
        yield _Awaited(leaving.uid, f"{leaving.key} is still shutting down", timeout + grace)
    elif (failure := workload.controller.status.condition("ReplicaFailure")) and failure.is_true:
        message = f"{workload.name} cannot create a pod ({_cause(failure.reason, failure.message)})"
        yield _Awaited(workload.name, message, brief, brief)
    elif not (goes_in_turn and workload.unready):
        patience = timeout if workload.kind == BUDGET else brief  # an operator may have much to do first
        yield _Awaited(workload.name, f"{workload.name} lacks a pod that is yet to be created", patience)


def shortage_of(
    workload: Workload,
    awaited_since: Mapping[str, datetime],
    timeout: timedelta,
    now: datetime,
    *,
    deadline: datetime | None = None,
) -> Shortage:
    """Time counts from when we began to wait for each pod. A fault gets none past a deadline that came meanwhile."""
    clocks: dict[str, datetime] = {}

    def since(key: str) -> datetime:
        return clocks.setdefault(key, awaited_since.get(key, now))

    def given_up_at(one: _Awaited) -> datetime:
        at = since(one.key) + one.patience
        if one.fault_patience is None:
            return at
        failing_since = since(f"{one.key} failing")
        return min(at, failing_since + one.fault_patience, deadline if deadline and failing_since < deadline else at)

    awaited = list(_awaited(workload, timeout))
    unchanged_since = since(f"{workload.name} serves {len(workload.serving)}")
    settled_at = unchanged_since + min(SETTLING_TIME, timeout)
    warm_at = soonest(*(at for at in workload.available_at.values() if at > now))
    times = list(map(given_up_at, awaited)) or [unchanged_since + min(FAULT_PATIENCE, timeout)]
    last = max(*times, settled_at, warm_at or settled_at)
    is_unexplained = not awaited or workload.name in clocks
    recheck_at = now + max(RECHECK, now - clocks.get(workload.name, unchanged_since)) if is_unexplained else None
    faults = [one.message for one in awaited if one.fault_patience is not None]
    warming_up = ["a new pod has yet to be Ready for minReadySeconds"] if warm_at else []
    return Shortage(
        join_truncated(warming_up or faults or [one.message for one in awaited]),
        bool(faults) and not warm_at,
        settled_at <= now,
        last <= now,
        clocks,
        soonest(last if last > now else None, warm_at or recheck_at),
    )
