"""For each pod whose turn has come: evict it now, start its replacement first, or wait and say for what."""

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.controllers import BUDGET, Workload
from lifecycle.model.effects import Detachment, Evict, Removal
from lifecycle.model.objects import Node
from lifecycle.model.operation import Blocker, Operation, Refused
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.text import duration
from lifecycle.model.workloads import NodeWorkloads, Pod, PodDisruptionBudget
from lifecycle.rules.drain import evictions, replace_first
from lifecycle.rules.drain.evictions import Asker, Choice
from lifecycle.rules.drain.pod_filters import PodDecision, budgets_of
from lifecycle.rules.drain.shortage import fault_of
from lifecycle.rules.drain.stalls import REPLACING, WORKLOAD_LIMIT, Stalls
from lifecycle.rules.drain.workload_limits import fewest_ready, may_leave, serves_a_workload

_FOR_ROOM = (WORKLOAD_LIMIT, Refused.BUDGET, evictions.NEVER_ALLOWS)


class Pacing:
    """One for all of a node's requests, so that a pod is asked for once and each room is counted once."""

    def __init__(self, snapshot: NodeSnapshot, node: Node, operation: Operation, node_workloads: NodeWorkloads) -> None:
        self.snapshot, self.node, self.operation, self.node_workloads = snapshot, node, operation, node_workloads
        self.now, self.memory = snapshot.now, operation.drain
        self.disruptions_allowed = {budget.key: budget.disruptions_allowed for budget in node_workloads.budgets}
        self.leaving = set(self.memory.evicted)
        self.unread: set[str] = set()  # workloads to look at before anything here holds
        self.removals: dict[str, Removal] = {}
        self.detachments: dict[str, Detachment] = {}
        self.standby: dict[str, Detachment] = {}  # for pods whose room another drain may take first
        self.stalls = Stalls(operation, self.now, self._read)
        self.queued_on: dict[str, str] = {}  # by pod UID
        self.short_of_room: dict[str, str] = {}  # by pod UID: the budget that keeps it here
        self.wakes: list[work.Requeue] = []

    def effect(self, *, one_at_a_time: bool) -> Evict | None:
        if not self.removals and not self.detachments:
            return None
        detachments = {**self.detachments, **self.standby}
        return Evict(tuple(self.removals.values()), one_at_a_time, tuple(detachments.values()))

    def handle(self, decision: PodDecision, asker: Asker) -> Blocker:
        pod = decision.pod
        if pod.uid in self.removals:
            return evictions.EVICTING
        budgets = budgets_of(pod, self.node_workloads)
        is_limited = not decision.allows_downtime and not asker.forced_since
        must_recover = self.operation.kind.ends_with_a_provider
        matters = (is_limited or must_recover or bool(budgets)) and serves_a_workload(pod, self.node)
        workload = self._read(pod.workload) if matters else None
        if self.unread:
            return evictions.EVICTING
        can_replace = False
        if workload and not asker.forced_since and len(budgets) < 2:
            can_replace = not replace_first.obstacle(decision, self.node, workload, self.node_workloads.budgets)
        fewest = self._fewest_ready(workload, budgets, can_replace) if workload and is_limited else 0
        choice = self._choose(pod, budgets, workload, fewest, asker)
        lacks_room = choice.blocker.reason in _FOR_ROOM
        if choice.removal and not (lacks_room and can_replace):  # else it is only a probe of the budget
            if_unchanged = is_limited and not budgets and not pod.is_serving
            self._evict(replace(choice.removal, workload=workload, fewest_ready=fewest, if_unchanged=if_unchanged))
        if workload and can_replace and (lacks_room or choice.removal):
            self._detach(pod, workload, asker, self.detachments if lacks_room else self.standby)
        if not lacks_room:
            return choice.blocker
        if choice.blocker.reason == evictions.NEVER_ALLOWS and not can_replace:
            return self._shut(choice.blocker, pod, budgets[0], asker)
        if workload is None and budgets and not self.node.is_silent:  # a pod last seen Pending has no budget yet
            workload = self._read(f"{BUDGET} {budgets[0].key}")
        return self._explained(choice.blocker, pod, budgets, workload, asker) if workload else choice.blocker

    def _explained(
        self, blocker: Blocker, pod: Pod, budgets: tuple[PodDisruptionBudget, ...], workload: Workload, asker: Asker
    ) -> Blocker:
        if pod.is_detached or pod.uid in self.detachments or blocker.reason == evictions.NEVER_ALLOWS:
            blocker = Blocker(REPLACING, "serving until a replacement is Ready")
        if pod.uid in self.detachments or not workload.serving.isdisjoint(self.leaving):  # a new pod is on its way
            self.stalls.listen(pod, workload, asker)
            return blocker
        if pod.is_detached and not workload.replicas:  # scaled to nothing, so its ReplicaSet will delete it
            self.stalls.given_up_on.add(pod.uid)
        return self.stalls.explain(
            blocker, pod, workload, next((one for one in budgets if not one.disruptions_allowed), None), asker
        )

    def _read(self, name: str) -> Workload | None:
        if name not in self.snapshot.workloads:
            self.unread.add(name)
        return self.snapshot.workloads.get(name)

    def _fewest_ready(self, workload: Workload, budgets: tuple[PodDisruptionBudget, ...], can_replace: bool) -> int:
        new = workload.unready
        # Where a budget lets the last pod go, it is replaced first only if there is a node for that.
        has_no_node = all(pod.is_unschedulable and pod.uid not in workload.awaited_by_autoscaler for pod in new)
        if budgets and workload.detached and new and has_no_node and not self.stalls.within_courtesy(new):
            return 0
        # A rollout that is under way may be about to replace it.
        if new and replace_first.is_rolling_out(workload) and not any(map(fault_of, new)):
            can_replace = self.stalls.within_courtesy(new)
        return fewest_ready(workload, is_budgeted=bool(budgets), can_replace=can_replace)

    def _choose(
        self, pod: Pod, budgets: tuple[PodDisruptionBudget, ...], workload: Workload | None, fewest: int, asker: Asker
    ) -> Choice:
        if workload and not may_leave(pod, workload, fewest, self.leaving, self.now):
            message = f"waiting, as {workload.name} must keep {fewest} of {workload.replicas} pods Ready"
            choice = Choice(Blocker(WORKLOAD_LIMIT, message))
        else:
            # After a round of evictions, the room that we read is spent.
            disruptions_allowed = (
                self.disruptions_allowed[budgets[0].key] if budgets and not self.snapshot.has_evicted else 0
            )
            choice = evictions.choose(
                pod, budgets, disruptions_allowed, self.memory.refusals.get(pod.uid), asker, self.now
            )
        self.wakes.append(work.Requeue(choice.again_at, frozenset(work.budget(budget.key) for budget in budgets)))
        if budgets and choice.blocker.reason in evictions.BY_A_BUDGET:
            self.short_of_room[pod.uid] = budgets[0].key
        if choice.queued_on:
            self.queued_on[pod.uid] = choice.queued_on
        return choice

    def _evict(self, removal: Removal) -> None:
        self.removals[removal.pod.uid] = removal
        self.leaving.add(removal.pod.uid)
        if removal.spends_budget:
            self.disruptions_allowed[removal.budgets[0].key] -= 1

    def _detach(self, pod: Pod, workload: Workload, asker: Asker, among: dict[str, Detachment]) -> None:
        if (refusal := self.memory.detach_refusals.get(workload.name)) and self.now < refusal.retry_at:
            self.wakes.append(work.Requeue(refusal.retry_at))
        elif not pod.is_detached and replace_first.surge_room(workload):
            among[pod.uid] = replace_first.detachment_of(pod, workload, asker.actor)

    def _shut(self, blocker: Blocker, pod: Pod, budget: PodDisruptionBudget, asker: Asker) -> Blocker:
        """An operator often opens its budget, or moves the pod itself, once it sees the cordon or an eviction."""
        until = asker.started_at + duration(asker.options.replacement_timeout)
        if (by_operator := evictions.operator_blocker(pod, budget)) and self.now < until:
            self.wakes.append(work.Requeue(until))
            return by_operator
        return blocker
