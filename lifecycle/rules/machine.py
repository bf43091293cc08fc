"""An operation's second half: the provider call, the node's return or replacement, and halts.

The node may be gone at any point here, so `node` may be None.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.groups import Group, Halt, halt_key, is_aborted
from lifecycle.model.objects import Node
from lifecycle.model.operation import Kind, Operation, Phase, Wait
from lifecycle.model.provider import Answer, Outcome, ProviderAction, ProviderRequest
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import CallProvider, Look, Move, PostHalt, RemoveNode, soonest
from lifecycle.model.text import duration, some, stamp
from lifecycle.model.workloads import Pod
from lifecycle.rules import freshness, health, node_return
from lifecycle.rules.emptying import await_load_balancers, has_rebooted, is_emptied, rollout_of
from lifecycle.rules.gates import closed_gate, provider_of
from lifecycle.rules.hooks import hook_wait
from lifecycle.rules.ownership import without_none
from lifecycle.rules.phases import enter, halt, wait_for
from lifecycle.rules.recovery import recover
from lifecycle.rules.triggers import want_of
from lifecycle.rules.verdicts import Verdict

LONGEST_POLL = 10
LONGEST_BACKOFF = 30
JOB_REPORT_TIME = timedelta(seconds=10)


def advance(snapshot: NodeSnapshot, operation: Operation, verdict: Verdict | None) -> Move:
    match operation.phase:
        case Phase.ACTING:
            return _acting(snapshot, operation, verdict)
        case Phase.RETURNING:
            return _returning(snapshot, operation)
        case Phase.POST_ACTION:
            return _post_action(snapshot, operation)
        case Phase.SETTLING:
            return _settling(snapshot, operation)
        case Phase.RECOVERING:
            return recover(snapshot, operation)
        case _:
            return _halted(snapshot, operation)


def action_of(operation: Operation) -> ProviderAction:
    if operation.kind is Kind.SURGE:
        return ProviderAction.SURGE
    # A node that a surge has already stood in for is only removed.
    return ProviderAction.UPDATE if operation.kind is Kind.UPDATE and operation.replace else ProviderAction.TERMINATE


def _is_overdue(snapshot: NodeSnapshot, operation: Operation) -> bool:
    """Not while we cannot see the nodes: it may well be back."""
    return snapshot.seeing_since is not None and operation.return_by is not None and operation.return_by <= snapshot.now


def _acting(snapshot: NodeSnapshot, operation: Operation, verdict: Verdict | None) -> Move:
    now, node, action = snapshot.now, snapshot.node, action_of(operation)
    if node and has_rebooted(node, operation) and action is not ProviderAction.SURGE:
        if operation.replace:
            return enter(operation, Phase.RETURNING, now, "the machine has booted anew")
        return halt(operation, "the machine booted anew before the provider confirmed that it is off", now)
    if node is None and action is ProviderAction.UPDATE:
        return enter(operation, Phase.RETURNING, now, "the Node is gone")
    if _is_overdue(snapshot, operation):
        cause = f"the provider did not finish within returnTimeout. {operation.provider_message}".strip()
        return halt(
            replace(operation, phase=Phase.RETURNING) if action is ProviderAction.UPDATE else operation, cause, now
        )
    provider = provider_of(snapshot.group_named(operation.group), want_of(operation))
    if provider is None or operation.target is None:
        wait = Wait("NoProvider", f"Group {operation.group} no longer has the provider that was being asked", True)
        return wait_for(operation, wait, now, work.POLICIES)
    if verdict and not is_emptied(operation, verdict):
        return wait_for(operation, verdict.wait, now)
    if snapshot.has_called or (operation.call_again_at and now < operation.call_again_at):
        wait = Wait(
            "Provider", f"Waiting for the provider to {action} the machine. {operation.provider_message}".strip()
        )
        return wait_for(operation, wait, now, until=operation.call_again_at)
    key = f"{operation.id}-{operation.attempt}" if operation.attempt else operation.id
    request = ProviderRequest(action, operation.replace, operation.id, operation.group, operation.target, key)
    return Move(operation, CallProvider(provider, request))


def answered(operation: Operation, answer: Answer, now: datetime, jitter: float) -> Move:
    """`jitter` is between 0 and 1."""
    operation = replace(operation, calls=operation.calls + 1, provider_message=answer.message[:500])
    if answer.outcome is Outcome.FAILED:
        return halt(replace(operation, attempt=operation.attempt + 1), f"the provider failed: {answer.message}", now)
    if answer.outcome is Outcome.DONE:
        is_gone = answer.machine_is_gone or action_of(operation) is ProviderAction.TERMINATE
        if is_gone and operation.kind is not Kind.SURGE:
            return enter(replace(operation, machine_is_gone=True), Phase.POST_ACTION, now, "the machine is gone")
        return enter(operation, Phase.RETURNING, now, "the provider is done")
    longest = LONGEST_POLL if answer.outcome is Outcome.WORKING else LONGEST_BACKOFF
    seconds = min(2 ** min(operation.calls - 1, 10), longest) * (0.5 + jitter / 2)
    return Move(replace(operation, call_again_at=now + timedelta(seconds=seconds)))


def _post_action(snapshot: NodeSnapshot, operation: Operation) -> Move:
    now, node = snapshot.now, snapshot.node
    if node is None:
        is_owed = operation.replace and operation.acted_at is not None and operation.replacement_uid is None
        why = "the Node is gone"
        return enter(operation, Phase.RETURNING, now, why) if is_owed else recover(snapshot, operation, why)
    if operation.machine_is_gone and has_rebooted(node, operation):
        adopted = replace(operation, machine_is_gone=False)
        return enter(adopted, Phase.RETURNING, now, "a new machine has taken over the Node")
    if wait := hook_wait(node, names.POST_ACTION_HOOK):
        return wait_for(operation, wait, now)
    if not operation.machine_is_gone and not node.is_deleting:
        return enter(operation, Phase.SETTLING, now)
    if not operation.is_cleared:
        return (
            Move(operation, RemoveNode())
            if operation.machine_is_gone
            else Move(replace(operation, is_cleared=True), Look.AGAIN)
        )
    return wait_for(operation, Wait("Finalizers", f"Waiting for finalizers: {some(node.metadata.finalizers)}"), now)


def _returning(snapshot: NodeSnapshot, operation: Operation) -> Move:
    move = _try_return(snapshot, operation)
    if move.step is None and move.operation.wait and _is_overdue(snapshot, operation):
        return halt(operation, f"not back within returnTimeout. {move.operation.wait.message}", snapshot.now)
    return move


def _try_return(snapshot: NodeSnapshot, operation: Operation) -> Move:
    now, node, group = snapshot.now, snapshot.node, snapshot.group_named(operation.group)
    until = operation.return_by if operation.return_by and operation.return_by > now else None
    if node is None or operation.kind is Kind.SURGE:
        return _try_replacement(snapshot, operation, group, until)
    if not has_rebooted(node, operation):
        return wait_for(operation, Wait("Reboot", "Waiting for a new boot, or for the Node to go"), now, until=until)
    if snapshot.contents is None:
        return Move(operation, Look.CONTENTS)
    if trouble := node_return.trouble(node, snapshot.contents.pods, group, operation.before, snapshot.daemon_sets):
        if isinstance(trouble, Look):
            return Move(operation, trouble)
        return wait_for(
            operation, Wait("NodeReady", f"Waiting for {trouble}"), now, work.pods_on(node.name), until=until
        )
    if move := _await_the_job(operation, node, snapshot.contents.pods, now):
        return move
    updated = without_none({**node.annotations, **freshness.annotations_after_update(node, operation)})
    if cause := _same_cause(replace(node, metadata=replace(node.metadata, annotations=updated)), operation, group, now):
        return halt(operation, f"still out of date on its return: {cause}", now)
    return enter(operation, Phase.POST_ACTION, now, "it is back")


def _await_the_job(operation: Operation, node: Node, pods: Iterable[Pod], now: datetime) -> Move | None:
    """A Job that has not finished is deleted before the uncordon, and its log with it, so the kubelet gets a moment."""
    name = node.annotations.get(names.LAST_JOB)
    if not name or all(pod.is_finished for pod in pods if pod.labels.get(names.JOB_NAME) == name):
        return None
    move = wait_for(operation, Wait("Job", f"Waiting for the kubelet to report how Job {name} ended"), now)
    until = (move.operation.waiting_since or now) + JOB_REPORT_TIME
    is_waiting = now < until and operation.phase is Phase.RETURNING
    return replace(move, next=work.Next(until, frozenset({work.pods_on(node.name)}))) if is_waiting else None


def _try_replacement(snapshot: NodeSnapshot, operation: Operation, group: Group | None, until: datetime | None) -> Move:
    now = snapshot.now
    if group is None:
        return enter(operation, Phase.FAILED, now, "its group was deleted before a replacement joined")
    if snapshot.newcomers is None:
        return Move(operation, Look.NEWCOMERS)
    troubles = []
    for newcomer in (one for one in snapshot.newcomers if one.node.is_control_plane or not operation.is_control_plane):
        trouble = node_return.trouble(newcomer.node, newcomer.pods, group, operation.before, snapshot.daemon_sets)
        if isinstance(trouble, Look):
            return Move(operation, trouble)
        if trouble:
            troubles.append(f"{newcomer.node.name} waits for {trouble}")
            continue
        claimed = replace(operation, replacement_uid=newcomer.node.uid)
        if cause := _same_cause(newcomer.node, operation, group, now):
            return halt(claimed, f"its replacement {newcomer.node.name} is out of date too: {cause}", now)
        return enter(claimed, Phase.SETTLING, now, f"{newcomer.node.name} has joined")
    wait = Wait("Replacement", "; ".join(["Waiting for a new member to be Ready", *troubles[:3]]))
    topics = [work.members_of(group.name), *(work.pods_on(newcomer.node.name) for newcomer in snapshot.newcomers)]
    return wait_for(operation, wait, now, *topics, until=until)


def _same_cause(node: Node, operation: Operation, group: Group | None, now: datetime) -> str:
    causes = freshness.causes_of(node, group, now) if group else {}
    return next((line for key, line in causes.items() if key in operation.causes), "")


def _settling(snapshot: NodeSnapshot, operation: Operation) -> Move:
    """The node's marks and conditions are put right before this is asked, so the uncordon has happened."""
    now = snapshot.now
    operation = replace(operation, settled_at=operation.settled_at or now)
    seconds = 0 if operation.kind is Kind.TERMINATE else rollout_of(snapshot, operation).min_ready_seconds
    returned = None if operation.kind is Kind.SURGE else snapshot.node
    group = snapshot.group_named(operation.group)
    if seconds and group:
        if returned is None and snapshot.newcomers is None:
            return Move(operation, Look.NEWCOMERS)
        node = returned or _replacement(snapshot, operation)
        if node is None and operation.replacement_uid:
            return halt(operation, "the new Node was deleted within minReadySeconds", now)
        if node and (ailing := health.ailments(node, group.spec.health)):
            return halt(operation, f"{node.name} did not stay healthy for minReadySeconds: {some(ailing)}", now)
    if now < (until := (operation.settled_at or now) + timedelta(seconds=seconds)):
        topics = [] if returned else [work.members_of(operation.group)]
        wait = Wait("MinReady", f"Waiting until {stamp(until)} for it to stay healthy")
        return wait_for(operation, wait, now, *topics, until=until)
    # Until it gets traffic, the next node must not leave the load balancers.
    delay = group and await_load_balancers(snapshot, operation, group, operation.settled_at or now, "take it in")
    return delay or recover(snapshot, operation)


def _replacement(snapshot: NodeSnapshot, operation: Operation) -> Node | None:
    return next((one.node for one in snapshot.newcomers or () if one.node.uid == operation.replacement_uid), None)


def _halted(snapshot: NodeSnapshot, operation: Operation) -> Move:
    now, group = snapshot.now, snapshot.group_named(operation.group)
    if group and not operation.halt_is_posted:
        return Move(operation, PostHalt(group, Halt(operation.node_name, operation.halt_cause[:1000], operation.id)))
    if operation.acted_at is None and operation.kind is not Kind.TERMINATE:
        return enter(operation, Phase.FAILED, now, operation.halt_cause)
    if group is None or halt_key(operation.node_name) not in group.resource.annotations:
        return _retried(snapshot, operation) if snapshot.policies_are_fresh else Move(operation, Look.POLICIES)

    wait = Wait("Halted", f"{operation.halt_cause}. `nodelife retry {operation.node_name}` goes on", True)
    # A late return or recovery still ends the operation, though not the halt.
    if operation.halted_in is Phase.RECOVERING:
        late = recover(snapshot, operation)
    elif operation.halted_in is Phase.RETURNING and not operation.replacement_uid:
        late = _try_return(snapshot, operation)
    else:
        return wait_for(operation, wait, now, work.POLICIES)
    if late.operation.phase is not Phase.HALTED or (late.step and late.step is not Look.AGAIN):
        return late
    return wait_for(operation, wait, now, work.POLICIES, *late.next.topics, until=soonest(late.next.at))


def _retried(snapshot: NodeSnapshot, operation: Operation) -> Move:
    now, node = snapshot.now, snapshot.node
    is_removal = action_of(operation) is ProviderAction.TERMINATE
    has_returned = operation.halted_in in (Phase.RETURNING, Phase.SETTLING, Phase.RECOVERING)
    return_by = now + duration(rollout_of(snapshot, operation).return_timeout)
    if not is_removal or has_returned or (node is None and operation.acted_at is None):
        if _is_quorum_at_stake(snapshot, operation):
            if snapshot.newcomers is None:
                return Move(operation, Look.NEWCOMERS)
            if _replacement(snapshot, operation) is None:
                waiting = replace(operation, return_by=return_by, replacement_uid=None, settled_at=None)
                return enter(waiting, Phase.RETURNING, now, "retried")
        return enter(operation, Phase.FAILED, now, operation.halt_cause)
    if node and has_rebooted(node, operation):
        return enter(operation, Phase.SETTLING, now, "retried; the machine runs, so it goes back into service")
    drain = replace(operation.drain, clocks={})
    again = replace(operation, calls=0, call_again_at=None, return_by=return_by, drain=drain)
    group = snapshot.group_named(operation.group)
    if operation.acted_at and group is None:
        return enter(operation, Phase.FAILED, now, "its group was deleted")
    if operation.acted_at and (gate := closed_gate(want_of(operation), group, snapshot.fleet, now)):
        return wait_for(operation, gate.wait, now, work.POLICIES, until=gate.opens_at)
    return enter(again, Phase.ACTING if operation.acted_at else Phase.DRAINING, now, "retried")


def _is_quorum_at_stake(snapshot: NodeSnapshot, operation: Operation) -> bool:
    """Only its operation shows that a control-plane node is missing, and keeps the next from being taken out too."""
    group = snapshot.group_named(operation.group)
    is_removed = snapshot.node is None and operation.replace and operation.acted_at is not None
    return is_removed and operation.is_control_plane and group is not None and not is_aborted(group, snapshot.fleet)
