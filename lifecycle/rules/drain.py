"""One look at a drain: what to evict now, and how each request stands."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.holds import DrainOptions
from lifecycle.model.marks import DrainState
from lifecycle.model.objects import Node
from lifecycle.model.operation import Clock, Cost, DrainMemory, Health, Kind, Operation, Refused, Wait
from lifecycle.model.policy import OnTimeout
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import Effect, Look, LookAtWorkloads, Removal, Withdraw, either, soonest
from lifecycle.model.text import count, duration, some, stamp
from lifecycle.model.workloads import Contents, Leftovers, Pod
from lifecycle.rules import evictions
from lifecycle.rules.fates import Fate, Treatment, budgets_of, fates_of, stop_waiting_at
from lifecycle.rules.hooks import hook_wait
from lifecycle.rules.pacing import Pacing
from lifecycle.rules.stalls import DEADLOCK, REPLACEMENT_FAILED
from lifecycle.rules.turns import wait_for_turn
from lifecycle.rules.verdicts import Request, Verdict, summary

STOP_MARGIN = timedelta(seconds=10)  # past a pod's grace period, before a broken kubelet is given up on


class Drain(Struct, frozen=True):
    memory: DrainMemory
    verdicts: tuple[Verdict, ...] = ()
    effect: Effect | None = None
    next: work.Next = work.Next()


def assess(snapshot: NodeSnapshot, node: Node, operation: Operation, requests: list[Request]) -> Drain:
    if snapshot.contents is None:
        return Drain(operation.drain, effect=Look.CONTENTS)
    not_begun = (request.options for request in requests if request.id not in operation.drain.clocks)
    if snapshot.peers is None and any(options and options.batch for options in not_begun):
        return Drain(operation.drain, effect=Look.PEERS)
    return _Assessment(snapshot, node, operation, snapshot.contents, requests).result()


def _came_before_the_cordon(fates: Iterable[Fate]) -> bool:
    """A pod that came later, such as a hook's, was sent for the maintenance, and would come again with the next try."""
    return any(not fate.pod.ignores_cordon for fate in fates)


def _finalizers(pod: Pod) -> str:
    return f"finalizer {some(pod.metadata.finalizers)}"


class _Assessment:
    def __init__(
        self, snapshot: NodeSnapshot, node: Node, operation: Operation, contents: Contents, requests: list[Request]
    ) -> None:
        self.snapshot, self.node, self.operation, self.contents = snapshot, node, operation, contents
        self.requests, self.now, self.memory = requests, snapshot.now, operation.drain
        self.clocks = {request.id: clock for request in requests if (clock := self.memory.clocks.get(request.id))}
        self.fates = {
            request.id: fates_of(node, request.options, contents, self.memory, self.now)
            for request in requests
            if request.options
        }
        self.pacing = Pacing(snapshot, node, operation, contents)
        self.claims = set(self.memory.claims)
        self.volumes_deadline = self.memory.volumes_deadline
        self.look_first: Effect | None = None  # no verdict holds without it
        self.other_steps: list[Effect] = []
        self.awaited: dict[str, Pod] = {}
        self.kept_detached: set[str] = set()  # by UID
        topics = frozenset({work.pods_on(node.name), work.hypervisor(node.name)})
        self.wakes = [work.Next(snapshot.evict_again_at, topics)]

    def result(self) -> Drain:
        verdicts, pacing = tuple(map(self._verdict, self.requests)), self.pacing
        if look := LookAtWorkloads(frozenset(pacing.unread)) if pacing.unread else self.look_first:
            return Drain(self.memory, effect=look)
        present = {pod.uid for pod in self.contents.pods}
        memory = replace(
            self.memory,
            clocks=self.clocks,
            evicted=self.memory.evicted & present,
            refusals={uid: refusal for uid, refusal in self.memory.refusals.items() if uid in present},
            claims=frozenset(self.claims),
            daemon_sets=self.contents.live_daemon_sets,
            volumes_deadline=self.volumes_deadline,
            queued_on=tuple(sorted(pacing.queued_on.values())),
            total=max(self.memory.total, *(verdict.left for verdict in verdicts)),
            costs=self._costs(),
            detach_refusals=pacing.stalls.detach_refusals,
            awaited_since=pacing.stalls.awaited_since,
            waits_for_others=pacing.stalls.waits_for_others,
        )
        if self.snapshot.has_evicted and any(removal.delete for removal in pacing.removals.values()):
            self.wakes.append(work.Next(self.now))  # no event follows the refusal that has just justified force
        return Drain(memory, verdicts, self._step(memory), either(*self.wakes, *pacing.wakes, *pacing.stalls.wakes))

    def _step(self, memory: DrainMemory) -> Effect | None:
        if self.other_steps:
            return self.other_steps[0]
        if self.snapshot.has_evicted:
            return None
        kept = (self.kept_detached - self.pacing.stalls.given_up_on) | self.pacing.leaving
        if unwanted := [
            pod for pod in self.contents.pods if pod.is_detached and not pod.is_deleting and pod.uid not in kept
        ]:
            return Withdraw(Leftovers(tuple(unwanted)), self.operation.actor, self.operation.id)
        throttled = [refusal for refusal in memory.refusals.values() if refusal.kind is Refused.THROTTLED]
        if any(self.now < one.retry_at for one in throttled):
            return None
        return self.pacing.effect(one_at_a_time=bool(throttled))

    def _wake_at(self, at: datetime | None) -> None:
        if at and at > self.now:
            self.wakes.append(work.Next(at))

    def _verdict(self, request: Request) -> Verdict:
        if (options := request.options) is None:
            return Verdict(request, DrainState.INVALID, Wait(DrainState.INVALID, request.problem, True))
        fates = [self._with_others_permission(fate) for fate in self.fates[request.id]]
        pending = [fate for fate in fates if fate.is_pending]
        if wait := self._gate(request, options, fates):
            return Verdict(request, DrainState.WAITING, wait, len(pending))
        # No virtual machine is moved for a drain that its pods would block anyway.
        if (guests := self.snapshot.guests) and not any(fate.treatment is Treatment.BLOCK for fate in fates):
            self.wakes.append(work.Next(topics=frozenset({work.POLICIES})))
            state = DrainState.BLOCKED if guests.is_stuck else DrainState.EVACUATING
            return Verdict(request, state, guests, len(pending))
        timeout, has_begun = duration(options.timeout), request.id in self.clocks
        clock = self.clocks.setdefault(request.id, Clock(self.now, self.now + timeout if timeout else None))
        self.awaited |= {fate.pod.uid: fate.pod for fate in pending}
        if pending:
            self._wake_at(clock.deadline)
            if self._has_aborted(request):
                headline = f"Timed out after {options.timeout} with {count(len(pending), 'pod')} left; still cordoned"
                wait = summary(headline, ((fate.pod, Wait("", "not gone")) for fate in pending))
                return Verdict(
                    request, DrainState.TIMED_OUT, Wait(DrainState.TIMED_OUT, wait.message, True), len(pending)
                )
        if blocked := [fate for fate in pending if fate.treatment is Treatment.BLOCK]:
            notes = ((fate.pod, Wait("PodsNeedPermission", fate.why, True)) for fate in blocked)
            # In a batch it gives its turn away. Time before evictions may begin counts only toward giving up.
            if options.batch or not (has_begun or options.on_timeout is OnTimeout.ABORT):
                del self.clocks[request.id]
            wait = summary(f"Not evicting while {count(len(blocked), 'pod')} would be lost", notes)
            return Verdict(request, DrainState.BLOCKED, wait, len(pending), is_futile=_came_before_the_cordon(blocked))
        for fate in fates:
            if fate.treatment is Treatment.CLEAR:
                self.pacing.removals[fate.pod.uid] = Removal(fate.pod, request.actor, delete=options.disable_eviction)
        return self._evicting(request, options, clock, pending) if pending else self._emptied(request, options, fates)

    def _has_aborted(self, request: Request) -> bool:
        clock = self.clocks.get(request.id)
        aborts = request.options is not None and request.options.on_timeout is OnTimeout.ABORT
        return aborts and clock is not None and clock.deadline is not None and clock.deadline <= self.now

    def _with_others_permission(self, fate: Fate) -> Fate:
        """A pod that another standing request may evict is no blocker."""
        if fate.treatment is Treatment.BLOCK:
            for request in self.requests:
                theirs = (other for other in self.fates.get(request.id, ()) if other.pod is fate.pod)
                if not self._has_aborted(request) and any(other.treatment is Treatment.EVICT for other in theirs):
                    return replace(fate, treatment=Treatment.EVICT, why="")
        return fate

    def _gate(self, request: Request, options: DrainOptions, fates: list[Fate]) -> Wait | None:
        if request.held_by:
            self.clocks.pop(request.id, None)
            return request.held_by
        has_begun = request.id in self.clocks
        if not has_begun and (wait := hook_wait(self.node, names.PRE_DRAIN_HOOK)):
            return wait
        is_blocked = any(fate.treatment is Treatment.BLOCK for fate in fates)
        if options.batch and not has_begun and not is_blocked:
            peers = self.snapshot.peers or ()
            if turn := wait_for_turn(options.batch, self.node.uid, peers, self.operation.started_at, self.now):
                self.wakes.append(turn[1])
                return turn[0]
        return None

    def _evicting(self, request: Request, options: DrainOptions, clock: Clock, pending: list[Fate]) -> Verdict:
        is_late = clock.deadline is not None and clock.deadline <= self.now
        forced_since = clock.deadline if is_late and options.on_timeout is OnTimeout.FORCE else None
        asker = evictions.Asker(request.actor, options, clock.started_at, clock.deadline, forced_since)
        holding_back = [fate for fate in pending if not self._will_not_stop(fate, options, clock)]
        wave = min((fate.order for fate in holding_back), default=0)
        # A detached pod's replacement has begun, so room does more good when it is spent on the others.
        in_turn = sorted(pending, key=lambda fate: fate.pod.is_detached)
        notes = [(fate.pod, self._handle(fate, wave, asker)) for fate in in_turn]
        self.kept_detached.update(fate.pod.uid for fate in pending if fate.may_surge)
        self.volumes_deadline = None
        left = f"{count(len(pending), 'pod')} left"
        overdue_at = STOP_MARGIN + max(self._due_by(fate.pod, options, clock) for fate in pending)
        if self.node.is_silent or forced_since or not holding_back:
            self._wake_at(overdue_at)
        if overdue_at <= self.now and (self.node.is_silent or not holding_back):
            trouble = "is silent" if self.node.is_silent else "cannot stop them"
            wait = summary(f"The kubelet {trouble}, so these pods may still be running: {left}", notes)
            unreachable = Wait(DrainState.UNREACHABLE, wait.message, bool(holding_back))
            is_given_up = not holding_back
            return Verdict(request, DrainState.UNREACHABLE, unreachable, len(pending), is_given_up, is_given_up)
        wait = summary(f"Past its timeout of {options.timeout}, with {left}" if is_late else left, notes)
        if reasons := {note.reason for _, note in notes} & {REPLACEMENT_FAILED, DEADLOCK}:
            failed = Wait(REPLACEMENT_FAILED if REPLACEMENT_FAILED in reasons else DEADLOCK, wait.message, True)
            return Verdict(request, DrainState.BLOCKED, failed, len(pending), is_futile=True)
        if is_late and (not forced_since or overdue_at <= self.now):
            wait = Wait("DeadlinePassed", wait.message, True)
        # Pods serve until they stop. Only where the user accepts downtime is that not waited for.
        is_vacated = options.allow_downtime and all(fate.treatment is Treatment.LEAVING for fate in pending)
        is_vacated = is_vacated and request.is_for_all_pods
        is_futile = _came_before_the_cordon(fate for fate in pending if fate.treatment is Treatment.WAIT)
        return Verdict(request, DrainState.DRAINING, wait, len(pending), is_vacated=is_vacated, is_futile=is_futile)

    def _will_not_stop(self, fate: Fate, options: DrainOptions, clock: Clock) -> bool:
        """Waiting for such a pod would keep later waves from ever beginning, and a broken machine from being ended."""
        if fate.treatment is not Treatment.LEAVING:
            return False
        is_broken = not self.node.is_ready or self.snapshot.member.health is Health.FAILED
        if self.node.is_silent or not (is_broken and self.operation.kind in (Kind.TERMINATE, Kind.PRESERVE)):
            return self.node.is_silent
        self._wake_at(overdue_at := STOP_MARGIN + self._due_by(fate.pod, options, clock))
        return overdue_at <= self.now

    def _due_by(self, pod: Pod, options: DrainOptions, clock: Clock) -> datetime:
        """When a live kubelet would have had the pod gone."""
        grace = options.grace_period_seconds
        seconds = pod.spec.termination_grace_period_seconds if grace is None else grace
        start = self.now if pod.uid in self.memory.evicted else clock.started_at
        return pod.metadata.deletion_timestamp or start + timedelta(seconds=seconds)

    def _handle(self, fate: Fate, wave: int, asker: evictions.Asker) -> Wait:
        pod = fate.pod
        self.claims.update(pod.claims)
        if fate.treatment is Treatment.LEAVING:
            self._wake_at(stop_waiting_at(pod, asker.options))
            return self._leaving(pod)
        if fate.treatment is Treatment.WAIT:
            return Wait("WaitCompleted", fate.why)
        if fate.order > wave:
            return Wait("LaterWave", "next, once the pods before them have gone")
        return self.pacing.handle(fate, asker)

    def _leaving(self, pod: Pod) -> Wait:
        held = f", and held by {_finalizers(pod)}" if pod.metadata.finalizers else ""
        overdue_at = STOP_MARGIN + (pod.metadata.deletion_timestamp or self.now)
        if self.now < overdue_at:
            self._wake_at(overdue_at)
            return Wait("PodsTerminating", f"shutting down{held}")
        if held:
            return Wait("Finalizer", f"past its grace period{held}; see why its controller does not remove that", True)
        return Wait("PodsOverdue", "past its grace period, and the kubelet has not reported that it stopped")

    def _emptied(self, request: Request, options: DrainOptions, fates: list[Fate]) -> Verdict:
        served = self._served_only_here() if request.is_for_all_pods else ()
        is_vacated = request.is_for_all_pods and not served
        in_use = {claim for fate in fates if not fate.pod.is_finished for claim in fate.pod.claims}
        attached = self._attached_claims(options) - in_use if self.claims - in_use else set()
        if attached and self.volumes_deadline and self.now < self.volumes_deadline:
            self.wakes.append(work.Next(self.volumes_deadline, frozenset({work.volumes_on(self.node.name)})))
            wait = Wait(
                "VolumeDetach", f"Waiting until {stamp(self.volumes_deadline)} for volumes to detach: {some(attached)}"
            )
            return Verdict(request, DrainState.DRAINING, wait, is_vacated=is_vacated)
        headline = "All pods have left" if request.is_for_all_pods else "The selected pods have left; others remain"
        if attached:
            headline += f"\n* Volumes still attached after {options.volume_detach_timeout}: {some(attached)}"
        if served:
            headline += f"\n* It stays in the load balancers, as no node in service has a pod of {some(served)}"
        notes = [
            (fate.pod, Wait("", f"left, as it {fate.why}")) for fate in fates if fate.treatment is Treatment.RETURNED
        ]
        stopped = (fate.pod for fate in fates if fate.pod.is_finished and fate.pod.is_deleting)
        notes += [
            (pod, Wait("", f"stopped, and held by {_finalizers(pod)}")) for pod in stopped if pod.metadata.finalizers
        ]
        return Verdict(request, DrainState.DRAINED, summary(headline, notes), is_vacated=is_vacated)

    def _served_only_here(self) -> tuple[str, ...]:
        """Pods that stay, such as an ingress DaemonSet's, go on serving unless the machine is to go down."""
        operation = self.operation
        goes_down = operation.kind in (Kind.UPDATE, Kind.TERMINATE) or self.node.is_silent
        if goes_down or operation.leaves_load_balancers or not any(pod.is_serving for pod in self.contents.pods):
            return ()
        if self.snapshot.load_balancers is None:
            self.look_first = Look.LOAD_BALANCERS
            return ()
        return self.snapshot.load_balancers.served_only_here

    def _attached_claims(self, options: DrainOptions) -> set[str]:
        if self.node.is_silent:  # only a kubelet can unmount
            return set()
        self.volumes_deadline = self.volumes_deadline or self.now + duration(options.volume_detach_timeout)
        if self.snapshot.attached_claims is None:
            self.other_steps.append(Look.VOLUMES)
            return set(self.claims)
        self.claims &= self.snapshot.attached_claims
        return set(self.claims)

    def _costs(self) -> tuple[Cost, ...]:
        started_at = soonest(*(clock.started_at for clock in self.clocks.values())) or self.now
        seconds = round((self.now - started_at).total_seconds(), 3)
        costs = {
            cost.workload: replace(cost, seconds=max(seconds, cost.seconds), is_waiting=False)
            if cost.is_waiting
            else cost
            for cost in self.memory.costs
        }
        for workload, pod in {pod.workload: pod for pod in self.awaited.values()}.items():
            known = costs[workload].budget if workload in costs else ""  # none are read for pods that are leaving
            budget = next((budget.key for budget in budgets_of(pod, self.contents)), known)
            costs[workload] = Cost(workload, budget, seconds, is_waiting=True)
        return tuple(costs.values())
