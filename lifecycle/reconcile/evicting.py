"""One round of evictions and detachments: take turns at the budgets and limits, declare, ask, and remember."""

from datetime import timedelta

from msgspec.structs import replace

from lifecycle.kube.evictions import pod_path
from lifecycle.model import names, work
from lifecycle.model.audit import Action, Intent
from lifecycle.model.errors import NodelifeError
from lifecycle.model.operation import Kind, Operation, Refused
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import Detachment, Evict, Removal
from lifecycle.model.text import count
from lifecycle.reconcile.journal import Journal
from lifecycle.reconcile.passes import Pass
from lifecycle.rules.evictions import pod_row, remember, remember_detachments
from lifecycle.rules.phases import row_of
from lifecycle.rules.recovery import with_ready_before
from lifecycle.rules.workload_limits import limited, within_limits

LOST_TURN_RECHECK = timedelta(seconds=1)  # in case the drain that has the turn dies, and so wakes nobody
# A pass is short, however slow the server. A worker that was frozen for longer may have lost its lease and its room.
TIME_BOX_SECONDS = 5


def evict(this: Pass, journal: Journal, snapshot: NodeSnapshot, asked: Evict) -> NodeSnapshot:
    operation = _counted(this, snapshot, journal.current, asked)
    journal.note(operation)
    spenders = [removal.budgets[0] for removal in asked.removals if removal.spends_budget]
    versions = {budget.key: budget.metadata.resource_version for budget in spenders}
    stop_at = this.clock.monotonic() + TIME_BOX_SECONDS
    with journal.commit() as (tx, _):
        won = tx.take_turns(operation, versions)
        step = within_limits(asked, won, tx.lock_workloads(limited(asked).values()), this.now())
        intents = [_intent(operation, one) for one in step.removals]
        stored = tx.declare(this.owner, intents + [_detach_intent(operation, one) for one in step.detachments])
    snapshot = replace(snapshot, has_evicted=True, is_confirmed=False)
    if len(step.removals) < len(asked.removals) or not stored:
        snapshot = replace(snapshot, evict_again_at=this.now() + LOST_TURN_RECHECK)

    answered = this.cluster.evict(step, stop_at)
    answers, unanswered, detached = answered.removed, answered.unanswered, answered.detached
    accepted = {answer.removal.pod.uid for answer in answers if answer.is_accepted}
    accepted |= {answer.detachment.pod.uid for answer in detached if answer.is_accepted}
    # A server error, like no answer, leaves open whether the write happened.
    in_doubt = {removal.pod.uid for removal in unanswered}
    in_doubt |= {answer.removal.pod.uid for answer in answers if answer.refused is Refused.ERROR}
    in_doubt |= {answer.detachment.pod.uid for answer in detached if answer.refused is Refused.ERROR}
    this.settle(
        [one for one in stored if one.intent.uid in accepted],
        [one for one in stored if one.intent.uid not in accepted | in_doubt],
    )
    pods = snapshot.contents.pods if snapshot.contents else ()
    memory = remember_detachments(remember(operation.drain, answers, pods, this.now()), detached, this.now())
    journal.note(replace(operation, drain=memory))
    if won:
        spent = {one.budgets[0].key for one in step.removals if one.spends_budget and one.pod.uid in accepted}
        with journal.commit() as (tx, wakes):
            tx.give_back_turns({budget: versions[budget] if budget in spent else "" for budget in won})
            wakes.topics.update(map(work.budget, won - spent))  # a budget that was spent changes, which wakes them
    if unanswered:
        journal.save()
        raise NodelifeError(f"the API server did not answer {count(len(unanswered), 'eviction')}")
    # Time ran out, a refusal ended a lane, or a pod had changed.
    if len(answers) < len(step.removals) or any(not (one.is_accepted or one.refused) for one in detached):
        snapshot = replace(snapshot, evict_again_at=this.now())
    return snapshot


def _counted(this: Pass, snapshot: NodeSnapshot, operation: Operation, step: Evict) -> Operation:
    node = snapshot.node
    assert node is not None, "this step needs the Node"
    taken = [(one.pod, one.workload) for one in step.removals] + [(one.pod, one.workload) for one in step.detachments]
    may_lose_volumes = operation.kind is Kind.TERMINATE and any(pod.claims for pod, workload in taken if workload)
    volumes = this.cluster.local_volumes([node])[node.name] if may_lose_volumes else ()
    return with_ready_before(operation, node, taken, volumes)


def _detach_intent(operation: Operation, detachment: Detachment) -> Intent:
    pod = detachment.pod
    row = row_of(operation, pod_row(pod, operation.node_uid, Action.DETACH, detachment.actor))
    shows = {"metadata": {"labels": {names.DETACHED: pod.labels[names.POD_TEMPLATE_HASH]}}}
    return Intent((row,), pod_path(pod), pod.uid, shows=shows)


def _intent(operation: Operation, removal: Removal) -> Intent:
    pod, action = removal.pod, Action.DELETE_POD if removal.delete else Action.EVICT
    budget = {"budget": removal.budgets[0].key} if removal.budgets else {}
    row = row_of(operation, pod_row(pod, operation.node_uid, action, removal.actor, **budget))
    return Intent((row,), pod_path(pod), pod.uid, removes=True)
