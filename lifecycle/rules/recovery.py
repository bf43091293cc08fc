"""An operation's last step: the workloads that it took pods from have as many Ready as before."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.controllers import Workload
from lifecycle.model.objects import Node
from lifecycle.model.operation import DrainMemory, Kind, Operation, Phase, Wait
from lifecycle.model.policy import DrainPolicy, Rollout
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import LookAtWorkloads, Move, soonest
from lifecycle.model.text import duration, some
from lifecycle.model.volumes import LocalVolume
from lifecycle.model.workloads import Pod
from lifecycle.rules.phases import enter, halt, wait_for
from lifecycle.rules.replace_first import serving_before
from lifecycle.rules.shortage import shortage_of


def with_ready_before(
    operation: Operation, node: Node, taken: Iterable[tuple[Pod, Workload | None]], volumes: Iterable[LocalVolume] = ()
) -> Operation:
    """A pod is not expected back if it keeps to a node that goes for good, or if its volume goes with the machine."""
    memory, is_ended = operation.drain, operation.kind is Kind.TERMINATE
    lost_claims = {volume.claim for volume in volumes if is_ended}

    def is_expected(pod: Pod) -> bool:
        keeps_to_it = is_ended and not operation.replace and (pod.spec.is_pinned_to(node) or pod.ignores_cordon)
        return not keeps_to_it and lost_claims.isdisjoint(pod.claims)

    workloads = {pod.workload: workload for pod, workload in taken if workload and is_expected(pod)}
    before = {name: serving_before(one) for name, one in workloads.items() if name not in memory.ready_before}
    return replace(operation, drain=replace(memory, ready_before={**memory.ready_before, **before}))


def put_back(operation: Operation, why: str, now: datetime, *, needs_retry: bool) -> Move:
    """An update that cannot empty its node, or must not end its machine, gives both back."""
    given_up = replace(operation, skip_cause=why if needs_retry else "", drain=_without_waits(operation.drain))
    return enter(given_up, Phase.RECOVERING, now, f"putting the node back. {why}")


def _without_waits(memory: DrainMemory) -> DrainMemory:
    """A pod that can run only on this node has had no chance to start so far."""
    return replace(memory, awaited_since={})


def recover(snapshot: NodeSnapshot, operation: Operation, why: str = "") -> Move:
    now, before = snapshot.now, operation.drain.ready_before
    if unread := before.keys() - snapshot.workloads.keys():
        return Move(operation, LookAtWorkloads(frozenset(unread)))
    # The list may be older than our last eviction.
    read = ((name, snapshot.workloads[name]) for name in before)
    found = ((name, replace(one, serving=one.serving - operation.drain.evicted)) for name, one in read if one)
    short = {name: one for name, one in found if len(one.serving) < min(before[name], one.replicas)}
    if not short:
        was_put_back = operation.kind is Kind.UPDATE and operation.acted_at is None
        return enter(operation, Phase.CANCELLED if was_put_back else Phase.SUCCEEDED, now, why)
    # What another drain does to a workload that has recovered is not ours to wait for.
    operation = replace(operation, drain=replace(operation.drain, ready_before={name: before[name] for name in short}))
    if operation.phase not in (Phase.RECOVERING, Phase.HALTED):
        return enter(replace(operation, drain=_without_waits(operation.drain)), Phase.RECOVERING, now, why)
    return _await(snapshot, operation, short)


def _await(snapshot: NodeSnapshot, operation: Operation, short: dict[str, Workload]) -> Move:
    now, memory, group = snapshot.now, operation.drain, snapshot.group_named(operation.group)
    timeout = duration(group.spec.replacement_timeout if group else DrainPolicy().replacement_timeout)
    # For pods that keep being made anew, and so never use up their own time.
    overdue_at = (operation.waiting_since or now) + duration(
        (group.spec.rollout if group else Rollout()).return_timeout
    )
    lines, topics, times, is_hopeless = [], set(), [], False
    since: dict[str, datetime] = {}
    for name, workload in short.items():
        shortage = shortage_of(workload, memory.awaited_since, timeout, now)
        topics |= {work.workload(name), *(work.workload(pod.workload) for pod in workload.pods)}
        cause = shortage.message
        if busy := [one.node for one in workload.disruptors if one.phase is not Phase.RECOVERING]:
            cause += f", during the work on {some(busy)}"
        else:
            since |= shortage.awaited_since
            times += [shortage.again_at, overdue_at]
            is_hopeless |= shortage.is_hopeless or overdue_at <= now
        lines.append(
            f"{workload.name} has {len(workload.serving)} of {memory.ready_before[name]} pods Ready, as {cause}"
        )
    message = "; ".join(lines[:5]) + (f"; and {len(lines) - 5} more" if len(lines) > 5 else "")
    if is_hopeless and operation.phase is Phase.RECOVERING:
        return halt(operation, f"workloads did not recover. {message}", now)
    waiting = replace(operation, drain=replace(memory, awaited_since=since))
    until = soonest(*(at for at in times if at and at > now))
    return wait_for(
        waiting, Wait("Recovery", f"Waiting for workloads to recover: {message}"), now, *topics, until=until
    )
