"""The decision for one node: the next step, given all that is known. It is asked again after each step."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.audit import Action, Actor, ActorKind, Transition, rule
from lifecycle.model.formats import UnreadableError
from lifecycle.model.marks import DrainState, Owned, Progress, read_marks, read_progress
from lifecycle.model.objects import Node
from lifecycle.model.operation import Member, Operation, Phase, Plan, Wait
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import Decision, Effect, Look, Move, Withdraw, WriteNode, either
from lifecycle.model.text import some
from lifecycle.model.workloads import Leftovers
from lifecycle.rules import conditions, facts, health, phases
from lifecycle.rules.drain import Drain
from lifecycle.rules.operation.advance import advance
from lifecycle.rules.operation.begin import adopt, begin_drain, holder_actor, orphaned_mark
from lifecycle.rules.operation.cancel import cancel, reason_to_cancel
from lifecycle.rules.operation.draining import drain_requests, evaluate_drain
from lifecycle.rules.operation.plans import step_of, takes_out_of_service
from lifecycle.rules.operation.step import Context, NodeState
from lifecycle.rules.operation.steps.cordon import Cordon
from lifecycle.rules.ownership import granted
from lifecycle.rules.standing import Standing, standing_of
from lifecycle.rules.survey import surveyed
from lifecycle.rules.wishes import publish_wait_at, published_wait, wishes_for

REPORT_INTERVAL = timedelta(seconds=1)  # between writes that change only a count or a message


def decide(snapshot: NodeSnapshot) -> Decision:
    if (node := snapshot.node) is None:
        return _decide_for_gone(snapshot)
    if snapshot.is_regrouped and snapshot.operation:
        return _await_the_watcher(snapshot, snapshot.operation)
    if problem := _unreadable_marks(node):
        return _leave_alone(snapshot, node, problem)
    if node.is_control_plane and snapshot.control_plane is None and snapshot.matching_groups:
        return Decision(snapshot.member, effect=Look.CONTROL_PLANE)
    standing = surveyed(snapshot, standing_of(snapshot, node))
    if not isinstance(standing, Standing):
        return Decision(snapshot.member, effect=standing)
    if move := _change_of_operation(snapshot, standing):
        return _conclude(snapshot, standing, move)
    operation = snapshot.operation
    if write := _marking(snapshot, standing, operation):
        return _conclude(snapshot, standing, Move(operation, write) if operation else None, write)
    if operation is None:
        return _conclude(snapshot, standing, None, _reporting(snapshot, standing, None, None))
    return _conclude(
        snapshot, standing, _publishing(_proceed(Context(snapshot, operation, standing)), node, snapshot.now)
    )


def _unreadable_marks(node: Node) -> str:
    try:
        if mark := read_marks(node).operation:
            step_of(mark)
    except UnreadableError as error:
        return str(error)
    return ""


def _leave_alone(snapshot: NodeSnapshot, node: Node, problem: str) -> Decision:
    """Only the annotation that says why is written."""
    group, before = snapshot.group, snapshot.member
    groups = tuple(one.name for one in snapshot.matching_groups)
    member = Member(groups, group.revision(snapshot.fleet) if group else "", skip=problem, problems=(problem,))
    row = Transition(work.NODE, node.name, node.uid, Action.PROBLEM, rule("input", problem))
    said = replace(node, metadata=replace(node.metadata, annotations={**node.annotations, names.WAITING: problem}))
    rows = () if problem in before.problems else (row,)
    return Decision(member, rows=rows, effect=WriteNode(said) if said != node else None)


def _change_of_operation(snapshot: NodeSnapshot, standing: Standing) -> Move | None:
    operation, orphan = snapshot.operation, orphaned_mark(snapshot, standing)
    if operation is None:
        begun = adopt(snapshot, standing, orphan) if orphan else begin_drain(standing, snapshot.now)
        return Move(begun, Look.AGAIN) if begun else None
    why = "the node's marks name another operation" if orphan else reason_to_cancel(standing, operation)
    return cancel(operation, snapshot.now, why) if why else None


def _publishing(move: Move, node: Node, now: datetime) -> Move:
    """Makes sure that the node comes to say what its operation waits for."""
    is_marked = names.MARKS in node.annotations and step_of(move.operation).node is not NodeState.UNTOUCHED
    if move.effect is None and is_marked and published_wait(move.operation, now) != node.annotations.get(names.WAITING):
        return replace(move, effect=Look.AGAIN)
    at = publish_wait_at(move.operation)
    return replace(move, next=either(move.next, work.Next(at))) if at and at > now else move


def _proceed(ctx: Context) -> Move:
    """The node is marked as it should be: drain it, say so, and move the operation on."""
    snapshot, standing, operation = ctx.snapshot, ctx.present, ctx.operation
    if step_of(operation) is Cordon:
        return advance(ctx)
    drain = None
    if requests := drain_requests(ctx):
        if isinstance(evaluated := evaluate_drain(ctx, requests), Move):
            return evaluated
        drain = _once_confirmed(snapshot, standing.node, evaluated)
        operation = replace(operation, drain=drain.memory)
        if not drain.verdicts:
            return Move(operation, drain.effect)
        # Before the report, so that whoever waits for Drained finds the node out of the load balancers.
        if (leaves := _leaves_load_balancers(operation, drain)) != operation.leaves_load_balancers:
            return Move(replace(operation, leaves_load_balancers=leaves), Look.AGAIN)
    elif operation.drain.queued_on:
        operation = replace(operation, drain=replace(operation.drain, queued_on=()))

    report = _reporting(snapshot, standing, operation, drain)
    if report and _is_news(standing.node, report.desired):
        return Move(operation, report)
    if drain and drain.effect:
        return Move(operation, drain.effect)

    move = advance(Context(snapshot, operation, standing, drain.verdicts if drain else ()))
    move = replace(move, next=either(move.next, drain.next)) if drain else move
    if move.effect or report is None:
        return move
    due_at = (operation.reported_at or snapshot.now) + REPORT_INTERVAL
    if operation.reported_at and snapshot.now < due_at:
        return replace(move, next=either(move.next, work.Next(due_at)))
    return replace(move, effect=report)


def _leaves_load_balancers(operation: Operation, drain: Drain) -> bool:
    """Once it has left, it stays out for as long as a drain of all its pods is asked for."""
    full = [verdict for verdict in drain.verdicts if verdict.request.is_for_all_pods]
    return any(verdict.is_vacated or operation.leaves_load_balancers for verdict in full)


def _once_confirmed(snapshot: NodeSnapshot, node: Node, drain: Drain) -> Drain:
    """No request counts as drained on the word of a cache."""
    progress = read_progress(node)
    unreported = [
        verdict
        for verdict in drain.verdicts
        if verdict.state is DrainState.DRAINED
        and not (
            (said := progress.get(verdict.request.key))
            and (said.digest, said.state) == (verdict.request.digest, verdict.state)
        )
    ]
    if snapshot.is_confirmed or not unreported:
        return drain
    if node.status.status_of(names.DRAINED) == "True":
        return replace(drain, verdicts=(), effect=Look.CONFIRMATION)
    confirming = Wait("Confirming", "Confirming that the pods have left")
    verdicts = tuple(
        replace(verdict, state=DrainState.DRAINING, wait=confirming, is_vacated=False)
        if verdict in unreported
        else verdict
        for verdict in drain.verdicts
    )
    return replace(drain, verdicts=verdicts, effect=drain.effect or Look.CONFIRMATION)


def _is_news(node: Node, desired: Node) -> bool:
    def gist(one: Node) -> object:
        states = {key: (said.digest, said.state) for key, said in read_progress(one).items()}
        return states, {(condition.type, condition.status, condition.reason) for condition in one.status.conditions}

    return gist(node) != gist(desired)


def _marking(snapshot: NodeSnapshot, standing: Standing, operation: Operation | None) -> Effect | None:
    """The write that gives the node the marks it should have, or a step that must come before it."""
    node = standing.node
    desired = granted(node, wishes_for(snapshot, standing, operation))
    # Workloads hear of a termination before its cordon, and the marks go last, as they record what we owe.
    before, after = standing.marks, read_marks(desired)
    if before.cordoned and before.operation and not (after.cordoned and after.operation):  # nothing outlives it
        if snapshot.leftovers is None:
            return Look.LEFTOVERS
        if snapshot.leftovers != Leftovers():
            return Withdraw(snapshot.leftovers, _actor(standing, operation), before.operation.id)
    is_lifting = (
        (before.cordoned and not after.cordoned)
        or bool(before.holds.keys() - after.holds.keys())
        or (names.PRESERVED_UNTIL in node.annotations and names.PRESERVED_UNTIL not in desired.annotations)
    )
    is_terminating = bool(conditions.of_termination(standing, operation))
    if (is_lifting or is_terminating) and (report := _reporting(snapshot, standing, operation, None)):
        return report
    return WriteNode(desired) if desired != node else None


def _reporting(
    snapshot: NodeSnapshot, standing: Standing, operation: Operation | None, drain: Drain | None
) -> WriteNode | None:
    node = standing.node
    wanted = {
        **conditions.of_termination(standing, operation),
        **conditions.of_preservation(standing),
        **conditions.of_freshness(standing),
    }
    progress: dict[str, Progress] | None = None
    if drain:
        wanted |= conditions.of_drain(drain.verdicts)
        progress = conditions.progress_of(drain.verdicts, drain.memory.total)
    elif not takes_out_of_service(operation) and not any(hold.asks_for_drain for hold in standing.holds):
        wanted |= conditions.of_release(node)
        progress = {}
    desired = conditions.reported(node, wanted, progress, snapshot.now)
    return WriteNode(desired, is_status=True) if desired != node else None


def _await_the_watcher(snapshot: NodeSnapshot, operation: Operation) -> Decision:
    """Until its copy of the groups has caught up, the next pass would undo whatever this one did."""
    wait = Wait("ViewStale", "Its group has changed, and no watcher has seen that yet; see `nodelife doctor`")
    move = phases.wait_for(operation, wait, snapshot.now, work.POLICIES)
    return Decision(snapshot.member, move.operation, tuple(phases.rows_for(operation, move.operation)), next=move.next)


def _decide_for_gone(snapshot: NodeSnapshot) -> Decision:
    if (operation := snapshot.operation) is None:
        return Decision(Member())
    if step_of(operation).can_cancel and operation.phase is not Phase.HALTED and operation.plan is not Plan.PUT_BACK:
        move = cancel(operation, snapshot.now, "the Node was deleted", is_node_gone=True)
    else:
        move = advance(Context(snapshot, operation))
    rows = tuple(phases.rows_for(operation, move.operation, move.why))
    return Decision(Member(), move.operation, rows, move.effect, move.next)


def _conclude(snapshot: NodeSnapshot, standing: Standing, move: Move | None, step: Effect | None = None) -> Decision:
    rows = _member_rows(snapshot, standing)
    operation = move.operation if move else None
    step = move.effect if move else step
    if isinstance(step, WriteNode):
        step = replace(step, rows=tuple(_write_rows(standing, operation, step.desired)))
        operation = replace(operation, reported_at=snapshot.now) if operation and step.is_status else operation
    if move and operation:
        rows += phases.rows_for(snapshot.operation, operation, move.why)
    peers = work.Next(topics=frozenset({work.CONTROL_PLANE} if snapshot.control_plane else ()))
    return Decision(
        standing.member, operation, tuple(rows), step, either(standing.next, peers, move.next if move else peers)
    )


def _member_rows(snapshot: NodeSnapshot, standing: Standing) -> list[Transition]:
    node, before, after, group = standing.node, snapshot.member, standing.member, standing.group

    def row(action: Action, actor: Actor, was: str | None = None, now: str | None = None) -> Transition:
        return Transition(work.NODE, node.name, node.uid, action, actor, was, now, group.name if group else None)

    new_problems = [problem for problem in after.problems if problem not in before.problems]
    if after.provider_problem and after.provider_problem != before.provider_problem:
        new_problems.append(after.provider_problem)
    rows = [row(Action.PROBLEM, rule("input", problem)) for problem in new_problems]
    if after.skip and not before.skip and after.want:
        rows.append(row(Action.SKIP, rule(after.want, after.skip), now="Skipped"))
    if group and after.health and after.health is not before.health:
        why = some(health.ailments(node, group.spec.health), 10)
        rows.append(row(Action.HEALTH, rule("health", why), before.health, after.health))
    return rows


def _write_rows(standing: Standing, operation: Operation | None, desired: Node) -> list[Transition]:
    node, marks, group = standing.node, standing.marks, standing.group
    actor = _actor(standing, operation)
    rows = facts.describe(facts.facts_of(node), desired, actor)
    if marks.cordoned and not read_marks(desired).cordoned and desired.spec.unschedulable:
        why = "someone else has cordoned it since" if Owned.CORDON in marks.owned else "the cordon is someone else's"
        kept = replace(actor, reason=why)
        rows.append(Transition(work.NODE, node.name, node.uid, Action.KEEP_CORDON, kept, "cordoned", "cordoned"))
    operation_id = operation.id if operation else marks.operation.id if marks.operation else None
    return [replace(row, operation_id=operation_id, node_group=group.name if group else None) for row in rows]


def _actor(standing: Standing, operation: Operation | None) -> Actor:
    marks = standing.marks
    if operation:
        return operation.actor
    if standing.was_uncordoned:
        return rule("people-win", "cancelled by a manual uncordon")
    if standing.holds:
        return holder_actor(standing.holds[0])
    if marks.holds:
        return Actor(", ".join(sorted({key.partition("/")[2] for key in marks.holds})), ActorKind.HOLDER, "released")
    if marks.operation:
        return rule(marks.operation.kind, "the operation has ended")
    return rule("preservation" if marks.quarantined or standing.preservation.until else "group")
