"""A pod has no room to leave: what keeps that room from coming, and whether it is still worth waiting for."""

from collections.abc import Callable
from datetime import datetime, timedelta

from lifecycle.model import work
from lifecycle.model.controllers import BUDGET, Disruptor, Workload
from lifecycle.model.operation import Blocker, Operation, Phase, Refusal, Refused
from lifecycle.model.text import duration, join_truncated
from lifecycle.model.workloads import Pod, PodDisruptionBudget
from lifecycle.rules.drain.evictions import Asker
from lifecycle.rules.drain.shortage import Shortage, clock_of, shortage_of

WORKLOAD_LIMIT, REPLACING, NOT_STARTING = "WorkloadLimit", "Surge", "ReplacementNotStarting"
REPLACEMENT_FAILED, DEADLOCK = "ReplacementFailed", "Deadlock"
ALLOW_DOWNTIME = "accept the downtime with --allow-downtime (allowDowntime)"
DETACH_AGAIN_AFTER = timedelta(minutes=5)  # past the deadline, a pod is detached only for one try at a time
# How long a pod that may go all the same waits for a new one. An autoscaler looks at pending pods within 10 s.
COURTESY = timedelta(seconds=15)


def _counted_as_evicted(budget: PodDisruptionBudget, workload: Workload) -> list[str]:
    """An eviction spends the budget before it deletes the pod, and the API server may die between the two."""
    return [pod.key for pod in workload.pods if pod.name in budget.status.disrupted_pods and not pod.is_deleting]


class Stalls:
    def __init__(self, operation: Operation, now: datetime, read: Callable[[str], Workload | None]) -> None:
        self._operation, self._now, self._read = operation, now, read
        self._shortages: dict[str, Shortage] = {}
        self.awaited_since: dict[str, datetime] = {}
        self.detach_refusals = dict(operation.drain.detach_refusals)
        self.given_up_on: set[str] = set()  # detached pods, by UID
        self.waits_for_others = False
        self.wakes: list[work.Requeue] = []

    def within_courtesy(self, pods: list[Pod]) -> bool:
        known = self._operation.drain.awaited_since
        until = COURTESY + max(known.get(clock_of(pod), self._now) for pod in pods)
        if self._now < until:
            self.wakes.append(work.Requeue(until))
        return self._now < until

    def listen(self, pod: Pod, workload: Workload, asker: Asker) -> Shortage:
        if workload.name not in self._shortages:
            timeout, known = duration(asker.options.replacement_timeout), self._operation.drain.awaited_since
            found = self._shortages[workload.name] = shortage_of(
                workload, known, timeout, self._now, deadline=asker.deadline
            )
            topics = {work.workload(one.workload) for one in (pod, *workload.pods)}
            self.wakes.append(work.Requeue(found.again_at, frozenset(topics)))
        return self._shortages[workload.name]

    def explain(
        self, blocker: Blocker, pod: Pod, workload: Workload, shut: PodDisruptionBudget | None, asker: Asker
    ) -> Blocker:
        """`shut` is the pod's budget, if that has no room."""
        shortage = self.listen(pod, workload, asker)
        if nodes := [one.node for one in workload.disruptors if self._goes_first(one)]:
            self.waits_for_others = True
            self.wakes.append(work.Requeue(topics=frozenset(map(work.operation_on, nodes))))
            return Blocker(
                blocker.reason, f"{blocker.message}; its other pods are out for the work on {join_truncated(nodes)}"
            )
        self.awaited_since |= shortage.awaited_since
        cause, is_hopeless = shortage.message, shortage.is_hopeless
        if not cause and shortage.is_settled:
            if (refusal := self.detach_refusals.get(workload.name)) and not pod.is_detached:
                cause, is_hopeless = refusal.message, refusal.kind not in (Refused.THROTTLED, Refused.ERROR)
            elif shut and (counted := _counted_as_evicted(shut, workload)):
                listed = join_truncated(counted)
                cause = f"the budget counts {listed} as evicted, which Kubernetes corrects within 2 minutes"
                is_hopeless = False
            elif shut and workload.kind != BUDGET and (covered := self._read(f"{BUDGET} {shut.key}")):
                return self.explain(blocker, pod, covered, shut, asker)  # it may cover other workloads too
            else:
                cause = f"{workload.name} has no room, though none of its pods is lacking"
        if not is_hopeless:
            reason = NOT_STARTING if shortage.has_fault else blocker.reason
            return Blocker(reason, f"{blocker.message}; {cause}") if cause else blocker

        if pod.is_detached and asker.deadline and asker.deadline <= self._now:
            self.given_up_on.add(pod.uid)
            self.detach_refusals[pod.workload] = Refusal(
                Refused.DENIED, cause, self._now, self._now + DETACH_AGAIN_AFTER
            )
        remedy = f"Fix that, or {f'relax budget {shut.key}' if shut else ALLOW_DOWNTIME}"
        is_mutual = any(one.phase is Phase.DRAINING for one in workload.disruptors)
        return Blocker(DEADLOCK if is_mutual else REPLACEMENT_FAILED, f"keeps serving, as {cause}. {remedy}", True)

    def _goes_first(self, other: Disruptor) -> bool:
        """Whether its node may yet bring pods back. Of drains that wait for each other, the older gives way."""
        if other.phase is Phase.DRAINING and other.waits_for_others:
            return other.started_at < self._operation.started_at
        return other.phase is not Phase.RECOVERING
