"""An operation's first half: from its cordon, through the drain, to the point of no return."""

from datetime import datetime

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.groups import Group
from lifecycle.model.holds import options_from
from lifecycle.model.marks import DrainState, OperationMark
from lifecycle.model.objects import Node
from lifecycle.model.operation import Kind, Operation, Phase, Target, Wait
from lifecycle.model.policy import DrainPolicy, OnTimeout, Rollout
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import Look, LookAtWorkloads, Move, WriteNode, soonest
from lifecycle.model.text import duration, stamp
from lifecycle.model.workloads import Contents
from lifecycle.rules import dips, hooks, local_volumes
from lifecycle.rules.fates import fates_of
from lifecycle.rules.gates import NO_PROVIDER, closed_gate, control_plane_wait, provider_of
from lifecycle.rules.ownership import granted
from lifecycle.rules.phases import enter, halt, wait_for
from lifecycle.rules.recovery import put_back, with_ready_before
from lifecycle.rules.stalls import REPLACEMENT_FAILED
from lifecycle.rules.standing import Standing
from lifecycle.rules.triggers import holder_actor, mark_of, want_of
from lifecycle.rules.verdicts import OWN_REQUEST, Request, Verdict, most_pressing, summary
from lifecycle.rules.wishes import wishes_for

PHASES = (Phase.STARTING, Phase.PRE_DRAIN, Phase.DRAINING, Phase.DRAINED)
_MACHINE_ANNOTATIONS = "cluster.x-k8s.io/"


def drain_requests(standing: Standing, operation: Operation) -> list[Request]:
    """Holders' requests are served whichever operation the node is in."""
    requests = [
        Request(hold.key, hold.digest, holder_actor(hold), hold.options, hold.problem)
        for hold in standing.holds
        if hold.asks_for_drain
    ]
    # While the provider is still being asked, pods that slipped in must leave before each repeat.
    is_asking = operation.phase is Phase.ACTING and not has_rebooted(standing.node, operation)
    if operation.kind in (Kind.DRAIN, Kind.SURGE) or not (operation.phase in PHASES[1:] or is_asking):
        return requests
    spec = standing.group.spec if standing.group else None
    policy = replace(spec.drain, replacement_timeout=spec.replacement_timeout) if spec else DrainPolicy()
    if operation.kind is Kind.PRESERVE:
        policy = replace(policy, on_timeout=OnTimeout.WAIT)
    return [*requests, Request(OWN_REQUEST, operation.id, operation.actor, options_from(policy))]


def has_rebooted(node: Node, operation: Operation) -> bool:
    return operation.target is not None and node.boot_id != operation.target.boot_id


def is_emptied(operation: Operation, verdict: Verdict) -> bool:
    """Pods on a silent node may still run. Only ending its machine, or keeping it aside, can go on regardless."""
    return verdict.state is DrainState.DRAINED or (
        verdict.is_given_up and operation.kind in (Kind.TERMINATE, Kind.PRESERVE)
    )


def own_verdict(verdicts: tuple[Verdict, ...]) -> Verdict | None:
    return next((verdict for verdict in verdicts if verdict.request.key == OWN_REQUEST), None)


def advance(snapshot: NodeSnapshot, standing: Standing, operation: Operation, verdicts: tuple[Verdict, ...]) -> Move:
    now, mark = snapshot.now, mark_of(standing, operation)
    if mark and mark.acted_at:
        return _pass_the_mark(snapshot, standing, operation, mark, mark.acted_at)
    if operation.kind is Kind.SURGE:
        return _approach_the_mark(snapshot, standing, operation)
    if operation.phase is Phase.STARTING:
        is_hooked = hooks.hook_wait(standing.node, names.PRE_DRAIN_HOOK)
        return enter(operation, Phase.PRE_DRAIN if is_hooked else Phase.DRAINING, now)

    verdict = own_verdict(verdicts) or most_pressing(verdicts)
    is_hooked_still = verdict.wait.reason == hooks.REASONS[names.PRE_DRAIN_HOOK]
    phase = Phase.DRAINED if is_emptied(operation, verdict) else Phase.PRE_DRAIN if is_hooked_still else Phase.DRAINING
    if operation.kind is Kind.UPDATE and verdict.is_futile:
        # Pods that block are found again by each look at the node. A replacement can be judged only by trying.
        return put_back(operation, verdict.wait.message, now, needs_retry=verdict.wait.reason == REPLACEMENT_FAILED)
    if phase is not operation.phase:
        return enter(_timed(operation, now) if phase is Phase.DRAINED else operation, phase, now)
    if verdict.state is DrainState.TIMED_OUT and operation.kind is not Kind.DRAIN:
        return halt(operation, f"its drain aborted. {verdict.wait.message}", now)
    if operation.kind is Kind.PRESERVE and verdict.wait.is_stuck:  # it could hold up its group until its expiry
        operation = replace(operation, has_slot=False)
    if phase is not Phase.DRAINED:
        return wait_for(operation, verdict.wait, now)
    if operation.kind in (Kind.DRAIN, Kind.PRESERVE):
        return Move(replace(operation, has_slot=False))
    return _approach_the_mark(snapshot, standing, operation)


def _timed(operation: Operation, now: datetime) -> Operation:
    began = soonest(*(clock.started_at for clock in operation.drain.clocks.values()))
    if operation.drain_seconds is not None or began is None:
        return operation
    return replace(operation, drain_seconds=(now - began).total_seconds())


def _approach_the_mark(snapshot: NodeSnapshot, standing: Standing, operation: Operation) -> Move:
    now, node, group = snapshot.now, standing.node, standing.group
    is_surge = operation.kind is Kind.SURGE
    if not is_surge and operation.left_load_balancers_at is None:
        operation = replace(operation, left_load_balancers_at=now)
    if not is_surge and (wait := hooks.hook_wait(node, names.PRE_ACTION_HOOK)):
        return wait_for(operation, wait, now)
    provider = provider_of(group, want_of(operation))
    if provider is None and node.is_deleting:
        return enter(operation, Phase.POST_ACTION, now, "no provider ends the machine; letting the deletion go on")
    if provider is None:
        return wait_for(operation, NO_PROVIDER, now, work.POLICIES)
    if gate := closed_gate(want_of(operation), group, snapshot.fleet, now):
        return wait_for(operation, gate.wait, now, work.POLICIES, until=gate.opens_at)
    left_at = None if node.is_silent else operation.left_load_balancers_at
    if group and left_at and (delay := await_load_balancers(snapshot, operation, group, left_at, "let go of it")):
        return delay
    if not snapshot.policies_are_fresh:
        return Move(operation, Look.POLICIES)
    if node.is_control_plane:
        others = ((other.name, other.is_ready) for other in snapshot.control_plane if not other.is_deleting)
        ends_machine = operation.kind is Kind.TERMINATE or provider.updates_by_replacing
        if wait := control_plane_wait(others, ends_machine=ends_machine):
            return wait_for(operation, wait, now, work.SLOTS)
    if group and local_volumes.are_at_stake(node, group, want := want_of(operation)):
        if snapshot.local_volumes is None:
            return Move(operation, Look.LOCAL_VOLUMES)
        if loss := local_volumes.loss_of(snapshot.local_volumes, group, want):
            if operation.kind is Kind.UPDATE:
                return put_back(operation, loss.message, now, needs_retry=False)
            return wait_for(operation, loss, now, work.POLICIES)
    if snapshot.contents is None or not (snapshot.is_confirmed or is_surge):
        return Move(operation, Look.CONTENTS if is_surge else Look.CONFIRMATION)
    if group and not is_surge and (move := _mind_the_pods_that_stay(snapshot, node, group, operation)):
        return move
    return Move(operation, WriteNode(granted(node, wishes_for(snapshot, standing, operation, acts_now=True))))


def _mind_the_pods_that_stay(snapshot: NodeSnapshot, node: Node, group: Group, operation: Operation) -> Move | None:
    """Pods that were skipped, or came back as they tolerate the cordon, go down with the machine."""
    now, contents = snapshot.now, snapshot.contents or Contents()
    left = dips.staying(node, fates_of(node, options_from(group.spec.drain), contents, operation.drain, now), contents)
    if unread := left.keys() - snapshot.workloads.keys():
        return Move(operation, LookAtWorkloads(frozenset(unread)))
    if outages := dips.outages(left, snapshot.workloads):
        wait = summary("Pods that stay on it would go down together", outages)
        if operation.kind is Kind.UPDATE:
            return put_back(operation, wait.message, now, needs_retry=True)
        return wait_for(operation, wait, now, work.POLICIES, *map(work.workload, left))
    counted = with_ready_before(operation, node, ((pods[0], snapshot.workloads[name]) for name, pods in left.items()))
    return Move(counted, Look.AGAIN) if counted != operation else None


def await_load_balancers(
    snapshot: NodeSnapshot, operation: Operation, group: Group, since: datetime, to_do: str
) -> Move | None:
    """A cloud takes a while to act on a node that has left its load balancers, or has joined them."""
    if (until := since + duration(group.spec.drain.load_balancer_delay)) <= snapshot.now:
        return None
    if snapshot.load_balancers is None:
        return Move(operation, Look.LOAD_BALANCERS)
    wait = Wait("LoadBalancers", f"Waiting until {stamp(until)} for load balancers to {to_do} (loadBalancerDelay)")
    return (
        wait_for(operation, wait, snapshot.now, work.POLICIES, until=until) if snapshot.load_balancers.exist else None
    )


def _pass_the_mark(
    snapshot: NodeSnapshot, standing: Standing, operation: Operation, mark: OperationMark, acted_at: datetime
) -> Move:
    is_nominated = operation.kind is Kind.UPDATE and names.NEEDS_UPDATE in standing.causes  # perhaps during its drain
    acting = replace(
        operation,
        causes=tuple(dict.fromkeys((*operation.causes, names.NEEDS_UPDATE))) if is_nominated else operation.causes,
        acted_at=acted_at,
        before=mark.before,
        drain=replace(operation.drain, ready_before=mark.before.ready) if mark.before else operation.drain,
        return_by=snapshot.now + duration(rollout_of(snapshot, operation).return_timeout),
        target=target_of(standing.node, mark.boot_id),
    )
    return enter(acting, Phase.ACTING, snapshot.now)


def target_of(node: Node, boot_id: str) -> Target:
    annotations = {key: value for key, value in node.annotations.items() if key.startswith(_MACHINE_ANNOTATIONS)}
    return Target(node.name, node.uid, node.spec.provider_id, boot_id, node.labels, annotations)


def rollout_of(snapshot: NodeSnapshot, operation: Operation) -> Rollout:
    group = snapshot.group_named(operation.group)
    return group.spec.rollout if group else Rollout()
