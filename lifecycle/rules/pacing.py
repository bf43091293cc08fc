"""For each pod whose turn has come: evict it now, start its replacement first, or wait and say for what."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.controllers import BUDGET, Disruptor, Workload
from lifecycle.model.objects import Node
from lifecycle.model.operation import Kind, Operation, Phase, Refusal, Refused, Wait
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import Detachment, Evict, Removal
from lifecycle.model.text import duration, some
from lifecycle.model.workloads import Budget, Contents, Pod
from lifecycle.rules import evictions, replace_first
from lifecycle.rules.evictions import Asker, Choice
from lifecycle.rules.fates import Fate, budgets_of
from lifecycle.rules.shortage import Shortage, shortage_of
from lifecycle.rules.workload_limits import fewest_ready, may_leave, serves_a_workload

WORKLOAD_LIMIT, REPLACING, NOT_STARTING = "WorkloadLimit", "Surge", "ReplacementNotStarting"
REPLACEMENT_FAILED = "ReplacementFailed"
ALLOW_DOWNTIME = "accept the downtime with --allow-downtime (allowDowntime)"
DETACH_AGAIN_AFTER = timedelta(minutes=5)  # past the deadline, a pod is detached only for one try at a time
AUTOSCALER_ANSWER_TIME = timedelta(seconds=15)  # both look at pending pods within 10 s
_FOR_ROOM = (WORKLOAD_LIMIT, Refused.BUDGET, evictions.NEVER_ALLOWS)


class Pacing:
    """One for all of a node's requests, so that a pod is asked for once and each room is counted once."""

    def __init__(self, snapshot: NodeSnapshot, node: Node, operation: Operation, contents: Contents) -> None:
        self.snapshot, self.node, self.operation, self.contents = snapshot, node, operation, contents
        self.now, self.memory = snapshot.now, operation.drain
        self.room = {budget.key: budget.room for budget in contents.budgets}
        self.leaving = set(self.memory.evicted)
        self.unread: set[str] = set()  # workloads to look at before anything here holds
        self.removals: dict[str, Removal] = {}
        self.detachments: dict[str, Detachment] = {}
        self.standby: dict[str, Detachment] = {}  # for pods whose room another drain may take first
        self.given_up_on: set[str] = set()  # detached pods, by UID
        self.detach_refusals = dict(self.memory.detach_refusals)
        self.awaited_since: dict[str, datetime] = {}
        self.queued_on: dict[str, str] = {}  # by pod UID
        self.wakes: list[work.Next] = []
        self._shortages: dict[str, Shortage] = {}

    def step(self, *, one_at_a_time: bool) -> Evict | None:
        if not self.removals and not self.detachments:
            return None
        detachments = {**self.detachments, **self.standby}
        return Evict(tuple(self.removals.values()), one_at_a_time, tuple(detachments.values()))

    def handle(self, fate: Fate, asker: Asker) -> Wait:
        pod = fate.pod
        if pod.uid in self.removals:
            return evictions.EVICTING
        budgets = budgets_of(pod, self.contents)
        is_limited = not fate.allows_downtime and not asker.forced_since
        must_recover = self.operation.kind in (Kind.UPDATE, Kind.TERMINATE)
        matters = (is_limited or must_recover or bool(budgets)) and serves_a_workload(pod, self.node)
        workload = self._read(pod.workload) if matters else None
        if self.unread:
            return evictions.EVICTING
        can_replace = False
        if workload and not asker.forced_since and len(budgets) < 2:
            can_replace = not replace_first.obstacle(fate, self.node, workload, self.contents.budgets)
        fewest = 0
        if workload and is_limited and not (budgets and self._finds_no_node(workload)):
            fewest = fewest_ready(workload, is_budgeted=bool(budgets), can_replace=can_replace)

        choice = self._choose(pod, budgets, workload, fewest, asker)
        lacks_room = choice.wait.reason in _FOR_ROOM
        if choice.removal and not (lacks_room and can_replace):  # else it is only a probe of the budget
            self._evict(replace(choice.removal, workload=workload, fewest_ready=fewest))
        if workload and can_replace and (lacks_room or choice.removal):
            self._detach(pod, workload, asker, self.detachments if lacks_room else self.standby)
        if not lacks_room:
            return choice.wait
        if choice.wait.reason == evictions.NEVER_ALLOWS and not can_replace:
            return self._shut(choice.wait, pod, budgets[0], asker)
        if workload is None and budgets and not self.node.is_silent:
            workload = self._read(f"{BUDGET} {budgets[0].key}")
        return self._explained(choice.wait, pod, budgets, workload, asker) if workload else choice.wait

    def _read(self, name: str) -> Workload | None:
        if name not in self.snapshot.workloads:
            self.unread.add(name)
        return self.snapshot.workloads.get(name)

    def _finds_no_node(self, workload: Workload) -> bool:
        """Where a budget lets the last pod go, it is replaced first only if there is a node for that."""
        waiting = workload.unready if workload.detached else []
        if not waiting or any(not pod.is_unschedulable or pod.uid in workload.awaited_by_autoscaler for pod in waiting):
            return False
        given_up_at = AUTOSCALER_ANSWER_TIME + max(self.memory.awaited_since.get(pod.uid, self.now) for pod in waiting)
        if self.now < given_up_at:
            self.wakes.append(work.Next(given_up_at))
        return given_up_at <= self.now

    def _choose(
        self, pod: Pod, budgets: tuple[Budget, ...], workload: Workload | None, fewest: int, asker: Asker
    ) -> Choice:
        if workload and not may_leave(pod, workload, fewest, self.leaving, self.now):
            message = f"waiting, as {workload.name} must keep {fewest} of {workload.replicas} pods Ready"
            choice = Choice(Wait(WORKLOAD_LIMIT, message))
        else:
            # After a round of evictions, the room that we read is spent.
            room = self.room[budgets[0].key] if budgets and not self.snapshot.has_evicted else 0
            choice = evictions.choose(pod, budgets, room, self.memory.refusals.get(pod.uid), asker, self.now)
        self.wakes.append(work.Next(choice.again_at, frozenset(work.budget(budget.key) for budget in budgets)))
        if choice.queued_on:
            self.queued_on[pod.uid] = choice.queued_on
        return choice

    def _evict(self, removal: Removal) -> None:
        self.removals[removal.pod.uid] = removal
        self.leaving.add(removal.pod.uid)
        if removal.spends_budget:
            self.room[removal.budgets[0].key] -= 1

    def _detach(self, pod: Pod, workload: Workload, asker: Asker, among: dict[str, Detachment]) -> None:
        if (refusal := self.detach_refusals.get(workload.name)) and self.now < refusal.retry_at:
            self.wakes.append(work.Next(refusal.retry_at))
        elif not pod.is_detached and replace_first.surge_room(workload):
            among[pod.uid] = replace_first.detachment_of(pod, workload, asker.actor)

    def _shut(self, wait: Wait, pod: Pod, budget: Budget, asker: Asker) -> Wait:
        """An operator often opens its budget, or moves the pod itself, once it sees the cordon or an eviction."""
        until = asker.started_at + duration(asker.options.replacement_timeout)
        if (by_operator := evictions.operator_wait(pod, budget)) and self.now < until:
            self.wakes.append(work.Next(until))
            return by_operator
        return wait

    def _explained(self, wait: Wait, pod: Pod, budgets: tuple[Budget, ...], workload: Workload, asker: Asker) -> Wait:
        """The wait for room, with what keeps that room from coming."""
        shortage = self._shortage(pod, workload, asker)
        is_replaced = pod.is_detached or pod.uid in self.detachments
        if is_replaced or wait.reason == evictions.NEVER_ALLOWS:
            plain = Wait(REPLACING, "serving until a replacement is Ready")
        else:
            plain = wait
        if pod.uid in self.detachments or not workload.serving.isdisjoint(self.leaving):  # a new pod is on its way
            return plain
        if nodes := [one.node for one in workload.disruptors if self._goes_first(one)]:
            return Wait(plain.reason, f"{plain.message}; its other pods are out for the work on {some(nodes)}")
        self.awaited_since |= shortage.awaited_since

        cause, is_hopeless = shortage.message, shortage.is_hopeless
        if (refusal := self.detach_refusals.get(workload.name)) and not cause and not is_replaced:
            cause, is_hopeless = refusal.message, refusal.kind not in (Refused.THROTTLED, Refused.ERROR)
        if not is_hopeless:
            reason = NOT_STARTING if shortage.has_fault else plain.reason
            return Wait(reason, f"{plain.message}; {cause}") if cause else plain
        if pod.is_detached and asker.deadline and asker.deadline <= self.now:
            self.given_up_on.add(pod.uid)
            self.detach_refusals[workload.name] = Refusal(
                Refused.DENIED, cause, self.now, self.now + DETACH_AGAIN_AFTER
            )
        ways_out = [f"relax budget {budget.key}" for budget in budgets if not budget.room]
        ways_out += [ALLOW_DOWNTIME] if wait.reason == WORKLOAD_LIMIT else []
        remedy = f"Fix that, or {' and '.join(ways_out)}" if ways_out else "Fix that"
        return Wait(REPLACEMENT_FAILED, f"keeps serving, as {cause}. {remedy}", True)

    def _shortage(self, pod: Pod, workload: Workload, asker: Asker) -> Shortage:
        if workload.name not in self._shortages:
            timeout = duration(asker.options.replacement_timeout)
            found = shortage_of(workload, self.memory.awaited_since, timeout, self.now, deadline=asker.deadline)
            self._shortages[workload.name] = found
            topics = {work.workload(one.workload) for one in (pod, *workload.pods)}
            self.wakes.append(work.Next(found.again_at, frozenset(topics)))
        return self._shortages[workload.name]

    def _goes_first(self, other: Disruptor) -> bool:
        """Whether its node may yet bring pods back. Of two drains that wait for each other, the older gives up."""
        if other.phase is Phase.DRAINING:
            return other.started_at < self.operation.started_at
        return other.phase is not Phase.RECOVERING
