"""The decision for one node: the next effect, given all that is known. It is asked again after each."""

from datetime import datetime

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.audit import Action, Transition, rule
from lifecycle.model.effects import (
    REPORT_INTERVAL,
    Decision,
    Effect,
    Fetch,
    ReadMachine,
    ShieldMachine,
    StepResult,
    Withdraw,
    WriteNode,
    either,
)
from lifecycle.model.formats import UnreadableError
from lifecycle.model.marks import DrainState, Progress, read_marks, read_progress
from lifecycle.model.objects import Node
from lifecycle.model.operation import Blocker, NodeRecord, Operation, Phase, Plan
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.workloads import Leftovers
from lifecycle.rules.audit.own_changes import actor_of, record_rows, write_rows
from lifecycle.rules.drain.evaluate import Drain
from lifecycle.rules.neighbours.table import keeper_of
from lifecycle.rules.node import conditions, gone, machine
from lifecycle.rules.node.desired_state import desired_state_for, publish_blocker_at, published_blocker, wants_shield
from lifecycle.rules.node.evaluate import NodeEvaluation, evaluate_node
from lifecycle.rules.node.ownership import apply
from lifecycle.rules.node.survey import surveyed
from lifecycle.rules.operation import phases
from lifecycle.rules.operation.advance import advance, guard
from lifecycle.rules.operation.begin import adopt, begin_drain, orphaned_mark, with_present_holder
from lifecycle.rules.operation.cancel import cancel, end_with_its_node, reason_to_cancel
from lifecycle.rules.operation.draining import drain_requests, evaluate_drain
from lifecycle.rules.operation.plans import step_of, takes_out_of_service
from lifecycle.rules.operation.step import NodeState, StepContext
from lifecycle.rules.operation.steps.cordon import Cordon


def decide(snapshot: NodeSnapshot) -> Decision:
    if (node := snapshot.node) is None:
        return _tending(snapshot, _decide_for_gone(snapshot), None)
    if snapshot.is_regrouped and snapshot.operation:
        return _await_the_watcher(snapshot, snapshot.operation)
    if problem := _unreadable_marks(node):
        return _leave_alone(snapshot, node, problem)
    if node.is_control_plane and snapshot.control_plane is None and (snapshot.matching_groups or snapshot.operation):
        return Decision(snapshot.record, effect=Fetch.CONTROL_PLANE)
    if reading := machine.first_reading(snapshot, node):
        return Decision(snapshot.record, effect=reading)
    evaluation = surveyed(snapshot, evaluate_node(snapshot, node))
    if not isinstance(evaluation, NodeEvaluation):
        return Decision(snapshot.record, effect=evaluation)
    return _tending(snapshot, _decide_for_present(snapshot, evaluation), evaluation)


def _decide_for_present(snapshot: NodeSnapshot, evaluation: NodeEvaluation) -> Decision:
    node = evaluation.node
    if result := _change_of_operation(snapshot, evaluation):
        return _conclude(snapshot, evaluation, result)
    operation = snapshot.operation and with_present_holder(snapshot.operation, evaluation)
    if operation and (result := guard(StepContext(snapshot, operation, evaluation))):
        return _conclude(snapshot, evaluation, result)
    if write := _marking(snapshot, evaluation, operation):
        return _conclude(snapshot, evaluation, StepResult(operation, write) if operation else None, write)
    if operation is None:
        return _conclude(snapshot, evaluation, None, _reporting(snapshot, evaluation, None, None))
    return _conclude(
        snapshot, evaluation, _publishing(_proceed(StepContext(snapshot, operation, evaluation)), node, snapshot.now)
    )


def _tending(snapshot: NodeSnapshot, decision: Decision, evaluation: NodeEvaluation | None) -> Decision:
    """When the node needs nothing more, its machine's turn comes."""
    if decision.effect or not (decision.record.machine or (evaluation and keeper_of(evaluation.node))):
        return decision
    is_wanted = evaluation is not None and wants_shield(snapshot, evaluation, decision.operation)
    effect = machine.tending(snapshot, decision.record, wants_shield=is_wanted)
    if isinstance(effect, ShieldMachine):
        actor = actor_of(evaluation, decision.operation) if evaluation else rule("group", "the Node is gone")
        effect = replace(effect, actor=actor)
    if effect:
        return replace(decision, effect=effect)
    record = machine.forgotten(decision.record, wants_shield=is_wanted)
    again = work.Requeue(machine.next_reading(record, is_wanted))
    return replace(decision, record=record, requeue=either(decision.requeue, again))


def _unreadable_marks(node: Node) -> str:
    try:
        if mark := read_marks(node).operation:
            step_of(mark)
    except UnreadableError as error:
        return str(error)
    return ""


def _leave_alone(snapshot: NodeSnapshot, node: Node, problem: str) -> Decision:
    """Only the annotation that says why is written."""
    group, before = snapshot.group, snapshot.record
    groups = tuple(one.name for one in snapshot.matching_groups)
    record = NodeRecord(
        groups,
        group.revision(snapshot.fleet) if group else "",
        skip=problem,
        problems=(problem,),
        machine=before.machine,
    )
    row = Transition(work.NODE, node.name, node.uid, Action.PROBLEM, rule("input", problem))
    said = replace(node, metadata=replace(node.metadata, annotations={**node.annotations, names.WAITING: problem}))
    rows = () if problem in before.problems else (row,)
    return Decision(record, rows=rows, effect=WriteNode(said) if said != node else None)


def _change_of_operation(snapshot: NodeSnapshot, evaluation: NodeEvaluation) -> StepResult | None:
    operation, orphan = snapshot.operation, orphaned_mark(snapshot, evaluation)
    if operation is None:
        begun = adopt(snapshot, evaluation, orphan) if orphan else begin_drain(evaluation, snapshot.now)
        return StepResult(begun, Fetch.AGAIN) if begun else None
    why = "the node's marks name another operation" if orphan else reason_to_cancel(evaluation, operation)
    is_lost = bool(evaluation.record.kept_for) and evaluation.is_being_removed
    return cancel(operation, snapshot.now, why, is_lost=is_lost) if why else None


def _publishing(result: StepResult, node: Node, now: datetime) -> StepResult:
    """Makes sure that the node comes to say what its operation waits for."""
    is_marked = names.MARKS in node.annotations and step_of(result.operation).node is not NodeState.UNTOUCHED
    if (
        result.effect is None
        and is_marked
        and published_blocker(result.operation, now) != node.annotations.get(names.WAITING)
    ):
        return replace(result, effect=Fetch.AGAIN)
    at = publish_blocker_at(result.operation)
    return replace(result, requeue=either(result.requeue, work.Requeue(at))) if at and at > now else result


def _proceed(ctx: StepContext) -> StepResult:
    """The node is marked as it should be: drain it, say so, and move the operation on."""
    snapshot, evaluation, operation = ctx.snapshot, ctx.present, ctx.operation
    if step_of(operation) is Cordon:
        return advance(ctx)
    drain = None
    if requests := drain_requests(ctx):
        if isinstance(evaluated := evaluate_drain(ctx, requests), StepResult):
            return evaluated
        drain = _once_confirmed(snapshot, evaluation.node, evaluated)
        operation = replace(operation, drain=drain.memory)
        if not drain.statuses:
            return StepResult(operation, drain.effect)
        # Before the report, so that whoever waits for Drained finds the node out of the load balancers.
        if (leaves := _leaves_load_balancers(operation, drain)) != operation.leaves_load_balancers:
            return StepResult(replace(operation, leaves_load_balancers=leaves), Fetch.AGAIN)
    else:
        operation = phases.without_drain(operation, snapshot.now)

    report = _reporting(snapshot, evaluation, operation, drain)
    if report and _is_news(evaluation.node, report.desired):
        return StepResult(operation, report)
    if drain and drain.effect:
        return StepResult(operation, drain.effect)

    result = advance(StepContext(snapshot, operation, evaluation, drain.statuses if drain else ()))
    result = replace(result, requeue=either(result.requeue, drain.requeue)) if drain else result
    if result.effect or report is None:
        return result
    due_at = (operation.reported_at or snapshot.now) + REPORT_INTERVAL
    if operation.reported_at and snapshot.now < due_at:
        return replace(result, requeue=either(result.requeue, work.Requeue(due_at)))
    return replace(result, effect=report)


def _leaves_load_balancers(operation: Operation, drain: Drain) -> bool:
    """Once it has left, it stays out for as long as a drain of all its pods is asked for."""
    full = [status for status in drain.statuses if status.request.is_for_all_pods]
    return any(status.is_vacated or operation.leaves_load_balancers for status in full)


def _once_confirmed(snapshot: NodeSnapshot, node: Node, drain: Drain) -> Drain:
    """No request counts as drained on the word of a cache."""
    progress = read_progress(node)
    unreported = [
        status
        for status in drain.statuses
        if status.state is DrainState.DRAINED
        and not (
            (said := progress.get(status.request.key))
            and (said.digest, said.state) == (status.request.digest, status.state)
        )
    ]
    if snapshot.is_confirmed or not unreported:
        return drain
    if node.status.status_of(names.DRAINED) == "True":
        return replace(drain, statuses=(), effect=Fetch.CONFIRMATION)
    confirming = Blocker("Confirming", "Confirming that the pods have left")
    statuses = tuple(
        replace(status, state=DrainState.DRAINING, blocker=confirming, is_vacated=False)
        if status in unreported
        else status
        for status in drain.statuses
    )
    return replace(drain, statuses=statuses, effect=drain.effect or Fetch.CONFIRMATION)


def _is_news(node: Node, desired: Node) -> bool:
    def gist(one: Node) -> object:
        states = {key: (said.digest, said.state) for key, said in read_progress(one).items()}
        return states, {(condition.type, condition.status, condition.reason) for condition in one.status.conditions}

    return gist(node) != gist(desired)


def _marking(snapshot: NodeSnapshot, evaluation: NodeEvaluation, operation: Operation | None) -> Effect | None:
    """The write that gives the node the marks it should have, or a step that must come before it."""
    node = evaluation.node
    desired = apply(node, desired_state_for(snapshot, evaluation, operation))
    # Workloads hear of a termination before its cordon, and the marks go last, as they record what we owe.
    before, after = evaluation.marks, read_marks(desired)
    if before.cordoned and before.operation and not (after.cordoned and after.operation):  # nothing outlives it
        if snapshot.leftovers is None:
            return Fetch.LEFTOVERS
        if snapshot.leftovers != Leftovers():
            return Withdraw(snapshot.leftovers, actor_of(evaluation, operation), before.operation.id)
    is_lifting = (
        (before.cordoned and not after.cordoned)
        or bool(before.holds.keys() - after.holds.keys())
        or (names.PRESERVED_UNTIL in node.annotations and names.PRESERVED_UNTIL not in desired.annotations)
    )
    is_terminating = bool(conditions.of_termination(evaluation, operation))
    if (is_lifting or is_terminating) and (report := _reporting(snapshot, evaluation, operation, None)):
        return report
    return WriteNode(desired) if desired != node else None


def _reporting(
    snapshot: NodeSnapshot, evaluation: NodeEvaluation, operation: Operation | None, drain: Drain | None
) -> WriteNode | None:
    node = evaluation.node
    wanted = {
        **conditions.of_termination(evaluation, operation),
        **conditions.of_preservation(evaluation),
        **conditions.of_drift(evaluation),
        **conditions.of_maintenance(evaluation, operation),
    }
    progress: dict[str, Progress] | None = None
    if drain:
        wanted |= conditions.of_drain(drain.statuses)
        progress = conditions.progress_of(drain.statuses, drain.memory.total)
    elif not takes_out_of_service(operation) and not any(hold.asks_for_drain for hold in evaluation.holds):
        wanted |= conditions.of_release(node)
        progress = {}
    desired = conditions.reported(node, wanted, progress, snapshot.now)
    return WriteNode(desired, is_status=True) if desired != node else None


def _await_the_watcher(snapshot: NodeSnapshot, operation: Operation) -> Decision:
    """Until its copy of the groups has caught up, the next pass would undo whatever this one did."""
    blocker = Blocker("ViewStale", "Its group has changed, and no watcher has seen that yet; see `nodelife doctor`")
    result = phases.wait_for(operation, blocker, snapshot.now, work.POLICIES)
    return Decision(
        snapshot.record, result.operation, tuple(phases.rows_for(operation, result.operation)), requeue=result.requeue
    )


def _decide_for_gone(snapshot: NodeSnapshot) -> Decision:
    before, operation, known = snapshot.record, snapshot.operation, snapshot.record.machine
    is_loss = bool(before.kept_for) if operation is None else operation.committed_at is None
    if is_loss and known and not snapshot.has_read_machine and not gone.remover_of(snapshot):
        return Decision(before, effect=ReadMachine(known.neighbour, known.target, known.signs))
    # All that is left to do for its machine is to lift our shield.
    record = NodeRecord(machine=replace(known, signs="") if known and known.is_shielded else None)
    rows = gone.loss_rows(snapshot)
    if operation is None:
        if (unserved := gone.unserved_scale_down(snapshot, snapshot.now)) is None:
            return Decision(record, rows=tuple(rows))
        result = StepResult(unserved[0], Fetch.AGAIN, why=unserved[1])
    elif step_of(operation).can_cancel and operation.phase is not Phase.HALTED and operation.plan is not Plan.PUT_BACK:
        result = end_with_its_node(snapshot, operation)
    else:
        result = advance(StepContext(snapshot, operation))
    rows += phases.rows_for(operation, result.operation, result.why)
    return Decision(record, result.operation, tuple(rows), result.effect, result.requeue)


def _conclude(
    snapshot: NodeSnapshot, evaluation: NodeEvaluation, result: StepResult | None, effect: Effect | None = None
) -> Decision:
    rows = record_rows(snapshot, evaluation)
    operation = result.operation if result else None
    effect = result.effect if result else effect
    if isinstance(effect, WriteNode):
        effect = replace(effect, rows=tuple(write_rows(evaluation, operation, effect.desired)))
        operation = replace(operation, reported_at=snapshot.now) if operation and effect.is_status else operation
    if result and operation:
        rows += phases.rows_for(snapshot.operation, operation, result.why)
    peers = work.Requeue(topics=frozenset({work.CONTROL_PLANE} if snapshot.control_plane else ()))
    return Decision(
        evaluation.record,
        operation,
        tuple(rows),
        effect,
        either(evaluation.requeue, peers, result.requeue if result else peers),
    )
