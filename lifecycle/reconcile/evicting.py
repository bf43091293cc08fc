"""One round of evictions and detachments: take turns at the budgets and limits, declare, ask, and remember."""

from datetime import timedelta

from msgspec.structs import replace

from lifecycle.kube.evictions import pod_path
from lifecycle.model import names, work
from lifecycle.model.audit import Action, PendingWrite
from lifecycle.model.effects import Detachment, Evict, Removal
from lifecycle.model.errors import NodelifeError
from lifecycle.model.operation import Kind, Operation, Refused
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.text import count
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.reconcile.journal import Journal
from lifecycle.rules.drain.evictions import pod_row, remember, remember_detachments
from lifecycle.rules.drain.workload_limits import limited, within_limits
from lifecycle.rules.operation.phases import row_of
from lifecycle.rules.operation.recovery import with_ready_before

LOST_TURN_RECHECK = timedelta(seconds=1)  # in case the drain that has the turn dies, and so wakes nobody
# A pass is short, however slow the server. A worker that was frozen for longer may have lost its lease and its room.
TIME_BOX_SECONDS = 5


def evict(ctx: ReconcileContext, journal: Journal, snapshot: NodeSnapshot, asked: Evict) -> NodeSnapshot:
    operation = _counted(ctx, snapshot, journal.current, asked)
    journal.note(operation)
    spenders = [removal.budgets[0] for removal in asked.removals if removal.spends_budget]
    versions = {budget.key: budget.metadata.resource_version for budget in spenders}
    stop_at = ctx.clock.monotonic() + TIME_BOX_SECONDS
    with journal.commit() as (tx, _):
        won = tx.take_turns(operation, versions)
        effect = within_limits(asked, won, tx.lock_workloads(limited(asked).values()), ctx.now())
        pending_writes = [_pending_write(operation, one) for one in effect.removals]
        declared = tx.declare(
            ctx.owner, pending_writes + [_pending_detachment(operation, one) for one in effect.detachments]
        )
    snapshot = replace(snapshot, has_evicted=True, is_confirmed=False)
    if len(effect.removals) < len(asked.removals) or not declared:
        snapshot = replace(snapshot, evict_again_at=ctx.now() + LOST_TURN_RECHECK)

    answered = ctx.cluster.evict(effect, stop_at)
    answers, unanswered, detached = answered.removed, answered.unanswered, answered.detached
    accepted = {answer.removal.pod.uid for answer in answers if answer.is_accepted}
    accepted |= {answer.detachment.pod.uid for answer in detached if answer.is_accepted}
    # A server error, like no answer, leaves open whether the write happened.
    in_doubt = {removal.pod.uid for removal in unanswered}
    in_doubt |= {answer.removal.pod.uid for answer in answers if answer.refused is Refused.ERROR}
    in_doubt |= {answer.detachment.pod.uid for answer in detached if answer.refused is Refused.ERROR}
    ctx.settle(
        [one for one in declared if one.pending.uid in accepted],
        [one for one in declared if one.pending.uid not in accepted | in_doubt],
    )
    pods = snapshot.node_workloads.pods if snapshot.node_workloads else ()
    memory = remember_detachments(remember(operation.drain, answers, pods, ctx.now()), detached, ctx.now())
    journal.note(replace(operation, drain=memory))
    if won:
        spent = {one.budgets[0].key for one in effect.removals if one.spends_budget and one.pod.uid in accepted}
        with journal.commit() as (tx, wakes):
            tx.give_back_turns({budget: versions[budget] if budget in spent else "" for budget in won})
            wakes.topics.update(map(work.budget, won - spent))  # a budget that was spent changes, which wakes them
    if unanswered:
        journal.save()
        raise NodelifeError(f"the API server did not answer {count(len(unanswered), 'eviction')}")
    # Time ran out, a refusal ended a lane, or a pod had changed.
    if len(answers) < len(effect.removals) or any(not (one.is_accepted or one.refused) for one in detached):
        snapshot = replace(snapshot, evict_again_at=ctx.now())
    return snapshot


def _counted(ctx: ReconcileContext, snapshot: NodeSnapshot, operation: Operation, effect: Evict) -> Operation:
    node = snapshot.node
    assert node is not None, "this effect needs the Node"
    taken = [(one.pod, one.workload) for one in effect.removals] + [
        (one.pod, one.workload) for one in effect.detachments
    ]
    may_lose_volumes = operation.kind is Kind.TERMINATE and any(pod.claims for pod, workload in taken if workload)
    volumes = ctx.cluster.local_volumes([node])[node.name] if may_lose_volumes else ()
    return with_ready_before(operation, node, taken, volumes)


def _pending_detachment(operation: Operation, detachment: Detachment) -> PendingWrite:
    pod = detachment.pod
    row = row_of(operation, pod_row(pod, operation.node_uid, Action.DETACH, detachment.actor))
    shows = {"metadata": {"labels": {names.DETACHED: pod.labels[names.POD_TEMPLATE_HASH]}}}
    return PendingWrite((row,), pod_path(pod), pod.uid, shows=shows)


def _pending_write(operation: Operation, removal: Removal) -> PendingWrite:
    pod = removal.pod
    action = Action.CLEAR if pod.is_finished else Action.DELETE_POD if removal.delete else Action.EVICT
    budget = {"budget": removal.budgets[0].key} if removal.budgets else {}
    row = row_of(operation, pod_row(pod, operation.node_uid, action, removal.actor, **budget))
    return PendingWrite((row,), pod_path(pod), pod.uid, removes=True)
