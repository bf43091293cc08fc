"""One look at a drain: what to evict now, and how each request stands."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.effects import Effect, Fetch, FetchWorkloads, Removal, Withdraw, either
from lifecycle.model.holds import DrainOptions
from lifecycle.model.marks import DrainState
from lifecycle.model.objects import Node
from lifecycle.model.operation import Blocker, Clock, Cost, DrainMemory, Health, Operation, Refused
from lifecycle.model.policy import OnTimeout
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.text import count, duration, format_rfc3339, join_truncated
from lifecycle.model.workloads import Leftovers, NodeWorkloads, Pod
from lifecycle.rules.drain import deadline, evictions
from lifecycle.rules.drain.batch import wait_for_turn
from lifecycle.rules.drain.costs import tallied
from lifecycle.rules.drain.pacing import Pacing
from lifecycle.rules.drain.pod_filters import PodAction, PodDecision, decide_pods, stop_waiting_at
from lifecycle.rules.drain.stalls import DEADLOCK, REPLACEMENT_FAILED
from lifecycle.rules.drain.status import DrainRequest, DrainStatus, summary
from lifecycle.rules.operation.hooks import hook_blocker

STOP_MARGIN = timedelta(seconds=10)  # past a pod's grace period, before a broken kubelet is given up on


class Drain(Struct, frozen=True):
    memory: DrainMemory
    statuses: tuple[DrainStatus, ...] = ()
    effect: Effect | None = None
    requeue: work.Requeue = work.Requeue()


def evaluate(snapshot: NodeSnapshot, node: Node, operation: Operation, requests: list[DrainRequest]) -> Drain:
    if snapshot.node_workloads is None:
        return Drain(operation.drain, effect=Fetch.NODE_WORKLOADS)
    not_begun = (request.options for request in requests if request.id not in operation.drain.clocks)
    if snapshot.peers is None and any(options and options.batch for options in not_begun):
        return Drain(operation.drain, effect=Fetch.PEERS)
    return _Assessment(snapshot, node, operation, snapshot.node_workloads, requests).result()


def _came_before_the_cordon(decisions: Iterable[PodDecision]) -> bool:
    """A pod that came later, such as a hook's, was sent for the maintenance, and would come again with the next try."""
    return any(not decision.pod.ignores_cordon for decision in decisions)


def _finalizers(pod: Pod) -> str:
    return f"finalizer {join_truncated(pod.metadata.finalizers)}"


class _Assessment:
    def __init__(
        self,
        snapshot: NodeSnapshot,
        node: Node,
        operation: Operation,
        node_workloads: NodeWorkloads,
        requests: list[DrainRequest],
    ) -> None:
        self.snapshot, self.node, self.operation, self.node_workloads = snapshot, node, operation, node_workloads
        self.requests, self.now, self.memory = requests, snapshot.now, operation.drain
        self.clocks = {request.id: clock for request in requests if (clock := self.memory.clocks.get(request.id))}
        self.decisions = {
            request.id: decide_pods(node, request.options, node_workloads, self.memory, self.now)
            for request in requests
            if request.options
        }
        self.pacing = Pacing(snapshot, node, operation, node_workloads)
        self.claims = set(self.memory.claims)
        self.volumes_deadline = self.memory.volumes_deadline
        self.fetch_first: Effect | None = None  # no status holds without it
        self.other_effects: list[Effect] = []
        self.awaited: dict[str, Pod] = {}
        self.kept_detached: set[str] = set()  # by UID
        topics = frozenset({work.pods_on(node.name), work.hypervisor(node.name)})
        self.wakes = [work.Requeue(snapshot.evict_again_at, topics)]

    def result(self) -> Drain:
        by_key = {request.key: self._status_of(request) for request in sorted(self.requests, key=self._rank)}
        statuses, pacing = tuple(by_key[request.key] for request in self.requests), self.pacing
        if fetch := FetchWorkloads(frozenset(pacing.unread)) if pacing.unread else self.fetch_first:
            return Drain(self.memory, effect=fetch)
        present = {pod.uid for pod in self.node_workloads.pods}
        memory = replace(
            self.memory,
            clocks=self.clocks,
            evicted=self.memory.evicted & present,
            refusals={uid: refusal for uid, refusal in self.memory.refusals.items() if uid in present},
            claims=frozenset(self.claims),
            daemon_sets=self.node_workloads.live_daemon_sets,
            volumes_deadline=self.volumes_deadline,
            queued_on=tuple(sorted(pacing.queued_on.values())),
            total=max(self.memory.total, *(status.left for status in statuses)),
            costs=self._costs(),
            detach_refusals=pacing.stalls.detach_refusals,
            awaited_since=pacing.stalls.awaited_since,
            waits_for_others=pacing.stalls.waits_for_others,
        )
        if self.snapshot.has_evicted and any(removal.delete for removal in pacing.removals.values()):
            self.wakes.append(work.Requeue(self.now))  # no event follows the refusal that has just justified force
        return Drain(memory, statuses, self._effect(memory), either(*self.wakes, *pacing.wakes, *pacing.stalls.wakes))

    def _effect(self, memory: DrainMemory) -> Effect | None:
        if self.other_effects:
            return self.other_effects[0]
        if self.snapshot.has_evicted:
            return None
        kept = (self.kept_detached - self.pacing.stalls.given_up_on) | self.pacing.leaving
        if unwanted := [
            pod for pod in self.node_workloads.pods if pod.is_detached and not pod.is_deleting and pod.uid not in kept
        ]:
            return Withdraw(Leftovers(tuple(unwanted)), self.operation.actor, self.operation.id)
        throttled = [refusal for refusal in memory.refusals.values() if refusal.kind is Refused.THROTTLED]
        if any(self.now < one.retry_at for one in throttled):
            return None
        return self.pacing.effect(one_at_a_time=bool(throttled))

    def _wake_at(self, at: datetime | None) -> None:
        if at and at > self.now:
            self.wakes.append(work.Requeue(at))

    def _status_of(self, request: DrainRequest) -> DrainStatus:
        if (options := request.options) is None:
            return DrainStatus(request, DrainState.INVALID, Blocker(DrainState.INVALID, request.problem, True))
        decisions = [self._with_others_permission(decision) for decision in self.decisions[request.id]]
        pending = [decision for decision in decisions if decision.is_pending]
        if blocker := self._gate(request, options, decisions):
            return DrainStatus(request, DrainState.WAITING, blocker, len(pending))
        # No virtual machine is moved for a drain that its pods would block anyway.
        guests = None if request.deadline else self.snapshot.guests
        if guests and not any(decision.action is PodAction.BLOCK for decision in decisions):
            self.wakes.append(work.Requeue(topics=frozenset({work.POLICIES})))
            state = DrainState.BLOCKED if guests.is_stuck else DrainState.EVACUATING
            return DrainStatus(request, state, guests, len(pending))
        timeout, has_begun = duration(options.timeout), request.id in self.clocks
        clock = self.clocks.setdefault(request.id, Clock(self.now, self.now + timeout if timeout else None))
        if pending:
            self._wake_at(clock.deadline)
            stay_behind = (self._will_not_stop(decision, options, clock) for decision in pending)
            if self._has_aborted(request) and not (self.operation.can_leave_pods_behind and all(stay_behind)):
                headline = f"Timed out after {options.timeout} with {count(len(pending), 'pod')} left; still cordoned"
                blocker = summary(headline, ((decision.pod, Blocker("", "not gone")) for decision in pending))
                return DrainStatus(
                    request, DrainState.TIMED_OUT, Blocker(DrainState.TIMED_OUT, blocker.message, True), len(pending)
                )
        if blocked := [decision for decision in pending if decision.action is PodAction.BLOCK]:
            self.awaited |= {decision.pod.uid: decision.pod for decision in blocked}
            notes = ((decision.pod, Blocker("PodsNeedPermission", decision.why, True)) for decision in blocked)
            # In a batch it gives its turn away. Time before evictions may begin counts only toward giving up.
            if options.batch or not (has_begun or options.on_timeout is OnTimeout.ABORT):
                del self.clocks[request.id]
            blocker = summary(f"Not evicting while {count(len(blocked), 'pod')} would be lost", notes)
            return DrainStatus(
                request, DrainState.BLOCKED, blocker, len(pending), is_futile=_came_before_the_cordon(blocked)
            )
        for decision in decisions:
            if decision.action is PodAction.CLEAR:
                clearing = Removal(decision.pod, request.actor, delete=options.disable_eviction)
                self.pacing.removals.setdefault(decision.pod.uid, clearing)
        return (
            self._evicting(request, options, clock, pending) if pending else self._emptied(request, options, decisions)
        )

    def _has_aborted(self, request: DrainRequest) -> bool:
        clock = self.clocks.get(request.id)
        aborts = request.options is not None and request.options.on_timeout is OnTimeout.ABORT
        return aborts and clock is not None and clock.deadline is not None and clock.deadline <= self.now

    def _rank(self, request: DrainRequest) -> tuple[bool, bool]:
        """One that is blocked but for another's permission goes last, so each pod is asked for by one that may."""
        is_blocked = any(decision.action is PodAction.BLOCK for decision in self.decisions.get(request.id, ()))
        return request.deadline is None, is_blocked

    def _with_others_permission(self, decision: PodDecision) -> PodDecision:
        """A pod that another request may evict is no blocker."""
        if decision.action is PodAction.BLOCK:
            for request in self.requests:
                theirs = (other for other in self.decisions.get(request.id, ()) if other.pod is decision.pod)
                if not self._has_aborted(request) and any(other.action is PodAction.EVICT for other in theirs):
                    return replace(decision, action=PodAction.EVICT, why="", allowed_by=request.actor)
        return decision

    def _gate(self, request: DrainRequest, options: DrainOptions, decisions: list[PodDecision]) -> Blocker | None:
        if request.held_by:
            self.clocks.pop(request.id, None)
            return request.held_by
        has_begun = request.id in self.clocks or request.deadline is not None
        if not has_begun and (blocker := hook_blocker(self.node, names.PRE_DRAIN_HOOK)):
            return blocker
        is_blocked = any(decision.action is PodAction.BLOCK for decision in decisions)
        if options.batch and not has_begun and not is_blocked:
            peers = self.snapshot.peers or ()
            if turn := wait_for_turn(options.batch, self.node.uid, peers, self.operation.started_at, self.now):
                self.wakes.append(turn[1])
                return turn[0]
        return None

    def _evicting(
        self, request: DrainRequest, options: DrainOptions, clock: Clock, pending: list[PodDecision]
    ) -> DrainStatus:
        is_late = clock.deadline is not None and clock.deadline <= self.now
        forced_since = clock.deadline if is_late and options.on_timeout is OnTimeout.FORCE else None
        asker = evictions.Asker(request.actor, options, clock.started_at, clock.deadline, forced_since)
        holding_back = [decision for decision in pending if not self._will_not_stop(decision, options, clock)]
        wave = min((decision.order for decision in holding_back), default=0)
        # A detached pod's replacement has begun, so room does more good when it is spent on the others.
        in_turn = sorted(pending, key=lambda decision: decision.pod.is_detached)
        if request.deadline:
            notes = list(deadline.handled(in_turn, asker, request.deadline, self.now, self._handle))
            for decision in pending:
                self._wake_at(deadline.last_moment(decision.pod, request.deadline))
        else:
            notes = [(decision.pod, self._handle(decision, wave, asker)) for decision in in_turn]
        self.awaited |= {decision.pod.uid: decision.pod for decision in pending if decision.order <= wave}
        self.kept_detached.update(decision.pod.uid for decision in pending if decision.may_surge)
        self.volumes_deadline = None
        left = f"{count(len(pending), 'pod')} left"
        overdue_at = STOP_MARGIN + max(self._due_by(decision.pod, options, clock) for decision in pending)
        if self.node.is_silent or forced_since or not holding_back:
            self._wake_at(overdue_at)
        if overdue_at <= self.now and (self.node.is_silent or not holding_back):
            trouble = "is silent" if self.node.is_silent else "cannot stop them"
            blocker = summary(f"The kubelet {trouble}, so these pods may still be running: {left}", notes)
            is_given_up = not holding_back
            goes_on = is_given_up and self.operation.can_leave_pods_behind
            unreachable = Blocker(DrainState.UNREACHABLE, blocker.message, not goes_on)
            return DrainStatus(request, DrainState.UNREACHABLE, unreachable, len(pending), is_given_up, is_given_up)
        blocker = summary(f"Past its timeout of {options.timeout}, with {left}" if is_late else left, notes)
        if request.deadline:  # whatever is in the way needs no person, as it will be passed
            headline = f"Its machine goes at {format_rfc3339(request.deadline)}. {blocker.message}"
            blocker = Blocker(blocker.reason, headline, blocker.is_stuck and request.deadline <= self.now)
        elif reasons := {note.reason for _, note in notes} & {REPLACEMENT_FAILED, DEADLOCK}:
            failed = Blocker(REPLACEMENT_FAILED if REPLACEMENT_FAILED in reasons else DEADLOCK, blocker.message, True)
            return DrainStatus(request, DrainState.BLOCKED, failed, len(pending), is_futile=True)
        if is_late and (not forced_since or overdue_at <= self.now):
            blocker = Blocker("DeadlinePassed", blocker.message, True)
        # Pods serve until they stop. Only where the user accepts downtime is that not waited for.
        is_vacated = options.allow_downtime and all(decision.action is PodAction.LEAVING for decision in pending)
        is_vacated = is_vacated and request.is_for_all_pods
        is_futile = _came_before_the_cordon(decision for decision in pending if decision.action is PodAction.WAIT)
        return DrainStatus(
            request, DrainState.DRAINING, blocker, len(pending), is_vacated=is_vacated, is_futile=is_futile
        )

    def _will_not_stop(self, decision: PodDecision, options: DrainOptions, clock: Clock) -> bool:
        """Waiting for such a pod would keep later waves from ever beginning, and a broken machine from being ended."""
        if decision.action is not PodAction.LEAVING:
            return False
        is_broken = not self.node.is_ready or self.snapshot.record.health is Health.FAILED
        if self.node.is_silent or not (is_broken and self.operation.can_leave_pods_behind):
            return self.node.is_silent
        self._wake_at(overdue_at := STOP_MARGIN + self._due_by(decision.pod, options, clock))
        return overdue_at <= self.now

    def _due_by(self, pod: Pod, options: DrainOptions, clock: Clock) -> datetime:
        """When a live kubelet would have had the pod gone."""
        grace = options.grace_period_seconds
        seconds = pod.spec.termination_grace_period_seconds if grace is None else grace
        start = self.now if pod.uid in self.memory.evicted else clock.started_at
        return pod.metadata.deletion_timestamp or start + timedelta(seconds=seconds)

    def _handle(self, decision: PodDecision, wave: int, asker: evictions.Asker) -> Blocker:
        pod = decision.pod
        self.claims.update(pod.claims)
        if decision.action is PodAction.LEAVING:
            self._wake_at(stop_waiting_at(pod, asker.options))
            return self._leaving(pod)
        if decision.action is PodAction.WAIT:
            return Blocker("WaitCompleted", decision.why)
        if decision.order > wave:
            return Blocker("LaterWave", "next, once the pods before them have gone")
        if decision.allowed_by and not (asker.options.disable_eviction or asker.forced_since):  # which weighs more
            asker = replace(asker, actor=decision.allowed_by)
        return self.pacing.handle(decision, asker)

    def _leaving(self, pod: Pod) -> Blocker:
        held = f", and held by {_finalizers(pod)}" if pod.metadata.finalizers else ""
        overdue_at = STOP_MARGIN + (pod.metadata.deletion_timestamp or self.now)
        if self.now < overdue_at:
            self._wake_at(overdue_at)
            return Blocker("PodsTerminating", f"shutting down{held}")
        if held:
            return Blocker(
                "Finalizer", f"past its grace period{held}; see why its controller does not remove that", True
            )
        return Blocker("PodsOverdue", "past its grace period, and the kubelet has not reported that it stopped")

    def _emptied(self, request: DrainRequest, options: DrainOptions, decisions: list[PodDecision]) -> DrainStatus:
        served = self._served_only_here() if request.is_for_all_pods else ()
        is_vacated = request.is_for_all_pods and not served
        in_use = {claim for decision in decisions if not decision.pod.is_finished for claim in decision.pod.claims}
        attached = self._attached_claims(options) - in_use if self.claims - in_use else set()
        if attached and self.volumes_deadline and self.now < self.volumes_deadline:
            self.wakes.append(work.Requeue(self.volumes_deadline, frozenset({work.volumes_on(self.node.name)})))
            until = format_rfc3339(self.volumes_deadline)
            blocker = Blocker(
                "VolumeDetach", f"Waiting until {until} for volumes to detach: {join_truncated(attached)}"
            )
            return DrainStatus(request, DrainState.DRAINING, blocker, is_vacated=is_vacated)
        headline = "All pods have left" if request.is_for_all_pods else "The selected pods have left; others remain"
        if attached:
            headline += f"\n* Volumes still attached after {options.volume_detach_timeout}: {join_truncated(attached)}"
        if served:
            headline += (
                f"\n* It stays in the load balancers, as no node in service has a pod of {join_truncated(served)}"
            )
        notes = [
            (decision.pod, Blocker("", f"left, as it {decision.why}"))
            for decision in decisions
            if decision.action is PodAction.RETURNED
        ]
        stopped = (decision.pod for decision in decisions if decision.pod.is_finished and decision.pod.is_deleting)
        notes += [
            (pod, Blocker("", f"stopped, and held by {_finalizers(pod)}")) for pod in stopped if pod.metadata.finalizers
        ]
        return DrainStatus(request, DrainState.DRAINED, summary(headline, notes), is_vacated=is_vacated)

    def _served_only_here(self) -> tuple[str, ...]:
        """Pods that stay, such as an ingress DaemonSet's, go on serving unless the machine is to go down."""
        operation = self.operation
        goes_down = operation.kind.ends_with_a_provider or self.node.is_silent
        if goes_down or operation.leaves_load_balancers or not any(pod.is_serving for pod in self.node_workloads.pods):
            return ()
        if self.snapshot.load_balancers is None:
            self.fetch_first = Fetch.LOAD_BALANCERS
            return ()
        return self.snapshot.load_balancers.served_only_here

    def _attached_claims(self, options: DrainOptions) -> set[str]:
        if self.node.is_silent:  # only a kubelet can unmount
            return set()
        self.volumes_deadline = self.volumes_deadline or self.now + duration(options.volume_detach_timeout)
        if self.snapshot.attached_claims is None:
            self.other_effects.append(Fetch.VOLUMES)
            return set(self.claims)
        self.claims &= self.snapshot.attached_claims
        return set(self.claims)

    def _costs(self) -> tuple[Cost, ...]:
        awaited: dict[str, str] = {}
        for pod in self.awaited.values():
            awaited[pod.workload] = self.pacing.short_of_room.get(pod.uid) or awaited.get(pod.workload, "")
        return tallied(self.memory.costs, awaited, self.now)
