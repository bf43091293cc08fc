"""What only a closer look at a node that wants a slot shows: reasons to skip it, and its place in line."""

from collections.abc import Iterable

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.effects import CheckProvider, Effect, Fetch, FetchWorkloads, either
from lifecycle.model.groups import Group
from lifecycle.model.holds import options_from
from lifecycle.model.operation import RequestedAction, Slot
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.text import join_truncated
from lifecycle.model.workloads import NodeWorkloads
from lifecycle.rules.drain.dips import dips_of, moving, outages, staying
from lifecycle.rules.drain.dry_run import Finding, blocker_of, budgets_asked, forecast_pods
from lifecycle.rules.drain.pod_filters import PodAction, PodDecision
from lifecycle.rules.drain.second_drain import second_drain_blockers
from lifecycle.rules.health.remedies import needs_no_drain
from lifecycle.rules.node.evaluate import NodeEvaluation
from lifecycle.rules.operation import local_volumes
from lifecycle.rules.operation.plans import step_of
from lifecycle.rules.operation.providers import provider_of
from lifecycle.rules.operation.steps.preflight import Preflight
from lifecycle.rules.rollout.order import with_budgets


def surveyed(snapshot: NodeSnapshot, evaluation: NodeEvaluation) -> NodeEvaluation | Effect:
    """Add what only a closer look shows: blockers known in advance, and the budgets that a drain would draw on."""
    record, group, operation = evaluation.record, evaluation.group, snapshot.operation
    is_starting = operation is not None and issubclass(step_of(operation), Preflight)
    is_queued = operation is None or not operation.kind.ends_with_a_provider or operation.slot is Slot.AWAITED
    if record.action is None and record.last_look_blocker:
        return replace(evaluation, record=replace(record, last_look_blocker=""))
    if record.action in (RequestedAction.CORDON, RequestedAction.DRAIN):  # what an earlier look has found still holds
        return evaluation
    if group is None or record.action is None or record.skip or not (is_queued or is_starting):
        return evaluation

    problem, blockers, decisions = "", "", []
    options = options_from(group.spec.drain)
    if provider_of(group, record.action) and (is_starting or record.provider_problem):
        if snapshot.provider_problem is None:
            return CheckProvider(record.action, record.termination_reason)
        problem = snapshot.provider_problem
    provider = provider_of(group, record.action)
    is_unasked = record.action is RequestedAction.UPDATE or record.action.is_repair  # so it must not begin in vain
    is_unasked = is_unasked and not needs_no_drain(evaluation.node, record.action, provider)
    if is_unasked or (provider and provider.capabilities.second_drain):
        if snapshot.node_workloads is None:
            return Fetch.NODE_WORKLOADS
        forecast = forecast_pods(evaluation.node, snapshot.node_workloads, options, snapshot.now)
        decisions = forecast if is_unasked else []
        found = second_drain_blockers(provider, forecast, snapshot.node_workloads)
        blockers = _blockers(decisions, found, group, snapshot.node_workloads)
    if record.action is RequestedAction.UPDATE and snapshot.node_workloads:
        is_recount = snapshot.record.action is RequestedAction.UPDATE and not snapshot.record.skip
        record = with_budgets(record, decisions, snapshot.node_workloads, is_recount=is_recount)
    # This reads far more, so it is not done for every node in the queue.
    last_look = _last_look(snapshot, evaluation, group, decisions) if is_starting or record.last_look_blocker else ""
    if not isinstance(last_look, str):
        return last_look
    record = replace(
        record, provider_problem=problem, last_look_blocker=last_look, skip=problem or blockers or last_look
    )
    topics = {
        work.pods_on(snapshot.name),
        *(work.workload(decision.pod.workload) for decision in decisions if last_look),
    }
    topics |= (
        {work.budget(one.key) for one in snapshot.node_workloads.budgets}
        if blockers and snapshot.node_workloads
        else set()
    )
    again = work.Requeue(topics=frozenset(topics), is_waiting=True)
    return replace(
        evaluation, record=record, requeue=either(evaluation.requeue, again) if record.skip else evaluation.requeue
    )


def _blockers(
    decisions: list[PodDecision], of_second_drain: Iterable[Finding], group: Group, node_workloads: NodeWorkloads
) -> str:
    options = options_from(group.spec.drain)
    found = [blocker_of(decision, budgets_asked(decision, options, node_workloads)) for decision in decisions]
    found += of_second_drain
    running = [f"pod {decision.pod.key}: {decision.why}" for decision in decisions if decision.action is PodAction.WAIT]
    return join_truncated([f"pod {one.subject}: {one.message}" for one in found if one] or running, 2)


def _last_look(
    snapshot: NodeSnapshot, evaluation: NodeEvaluation, group: Group, decisions: list[PodDecision]
) -> str | Fetch | FetchWorkloads:
    """The volumes that would be lost, or the workloads that could not spare their pods here."""
    node, action, volumes = evaluation.node, evaluation.record.action, snapshot.local_volumes
    are_at_stake = local_volumes.are_at_stake(node, group, action)
    if volumes is None and (are_at_stake or any(decision.pod.claims for decision in decisions)):
        return Fetch.LOCAL_VOLUMES
    if are_at_stake and (loss := local_volumes.loss_of(volumes or (), group, action)):
        return loss.message
    options, node_workloads = options_from(group.spec.drain), snapshot.node_workloads or NodeWorkloads()
    left = staying(node, decisions, node_workloads)
    if unread := {*moving(node, decisions), *left} - snapshot.workloads.keys():
        return FetchWorkloads(frozenset(unread))
    dips = dips_of(node, decisions, options, node_workloads, snapshot.workloads, volumes or ())
    found = [f"{dip.workload.name}: {dip.blocker}" for dip in dips if dip.blocker]
    found += [f"pod {pod.key} stays on it, but {blocker.message}" for pod, blocker in outages(left, snapshot.workloads)]
    return join_truncated(found, 2)
