"""The decision for one node: the next step, given all that is known. It is asked again after each step."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.audit import Action, Actor, ActorKind, Transition, rule
from lifecycle.model.marks import DrainState, Owned, Progress, read_marks, read_progress
from lifecycle.model.objects import Node
from lifecycle.model.operation import Kind, Member, Operation, Phase, Wait
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import Decision, Look, Move, Step, Withdraw, WriteNode, either
from lifecycle.model.text import some
from lifecycle.model.workloads import Leftovers
from lifecycle.rules import conditions, emptying, facts, health, machine, phases
from lifecycle.rules.drain import Drain, assess
from lifecycle.rules.ownership import granted
from lifecycle.rules.preflight import is_in_preflight, preflight, surveyed
from lifecycle.rules.standing import Standing, standing_of
from lifecycle.rules.triggers import change_of_operation, holder_actor, with_standing
from lifecycle.rules.wishes import publish_wait_at, published_wait, takes_out_of_service, wishes_for

REPORT_INTERVAL = timedelta(seconds=1)  # between writes that change only a count or a message


def decide(snapshot: NodeSnapshot) -> Decision:
    if snapshot.node is None:
        return _decide_for_gone(snapshot)
    if snapshot.is_regrouped and snapshot.operation:
        return _await_the_watcher(snapshot, snapshot.operation)
    standing = surveyed(snapshot, standing_of(snapshot, snapshot.node))
    if not isinstance(standing, Standing):
        return Decision(snapshot.member, step=standing)
    if move := change_of_operation(snapshot, standing):
        return _conclude(snapshot, standing, move)

    operation, held_back = snapshot.operation, None
    if operation and operation.phase is Phase.STARTING and operation.kind is not Kind.DRAIN:
        operation = with_standing(operation, standing)
        held_back = preflight(snapshot, standing, operation) if is_in_preflight(standing, operation) else None
        if held_back and held_back.step:
            return _conclude(snapshot, standing, held_back)
    engaged = None if held_back else operation
    if write := _marking(snapshot, standing, engaged):
        return _conclude(snapshot, standing, Move(operation, write) if operation else None, write)
    if operation is None:
        return _conclude(snapshot, standing, None, _reporting(snapshot, standing, None, None))
    move = _proceed(snapshot, standing, operation, held_back)
    return _conclude(snapshot, standing, move if held_back else _publishing(move, standing.node, snapshot.now))


def _publishing(move: Move, node: Node, now: datetime) -> Move:
    """Makes sure that the node comes to say what its operation waits for."""
    if move.step is None and published_wait(move.operation, now) != node.annotations.get(names.WAITING):
        return replace(move, step=Look.AGAIN)
    at = publish_wait_at(move.operation)
    return replace(move, next=either(move.next, work.Next(at))) if at and at > now else move


def _proceed(snapshot: NodeSnapshot, standing: Standing, operation: Operation, held_back: Move | None) -> Move:
    """The node is marked as it should be: drain it, say so, and move the operation on."""
    if operation.phase is Phase.STARTING and not held_back:
        return emptying.advance(snapshot, standing, operation, ())
    drain = None
    if requests := emptying.drain_requests(standing, operation):
        drain = _once_confirmed(snapshot, standing.node, assess(snapshot, standing.node, operation, requests))
        operation = replace(operation, drain=drain.memory)
        if not drain.verdicts:
            return Move(operation, drain.step)
        # Before the report, so that whoever waits for Drained finds the node out of the load balancers.
        if (leaves := _leaves_load_balancers(operation, drain)) != operation.leaves_load_balancers:
            return Move(replace(operation, leaves_load_balancers=leaves), Look.AGAIN)
    elif operation.drain.queued_on:
        operation = replace(operation, drain=replace(operation.drain, queued_on=()))

    report = _reporting(snapshot, standing, None if held_back else operation, drain)
    if report and _is_news(standing.node, report.desired):
        return Move(operation, report)
    if drain and drain.step:
        return Move(operation, drain.step)

    verdicts = drain.verdicts if drain else ()
    if held_back:
        move = replace(held_back, operation=replace(held_back.operation, drain=operation.drain))
    elif operation.phase in emptying.PHASES:
        move = emptying.advance(snapshot, standing, operation, verdicts)
    else:
        move = machine.advance(snapshot, operation, emptying.own_verdict(verdicts))
    move = replace(move, next=either(move.next, drain.next)) if drain else move
    if move.step or report is None:
        return move
    due_at = (operation.reported_at or snapshot.now) + REPORT_INTERVAL
    if operation.reported_at and snapshot.now < due_at:
        return replace(move, next=either(move.next, work.Next(due_at)))
    return replace(move, step=report)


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
        return replace(drain, verdicts=(), step=Look.CONFIRMATION)
    confirming = Wait("Confirming", "Confirming that the pods have left")
    verdicts = tuple(
        replace(verdict, state=DrainState.DRAINING, wait=confirming, is_vacated=False)
        if verdict in unreported
        else verdict
        for verdict in drain.verdicts
    )
    return replace(drain, verdicts=verdicts, step=drain.step or Look.CONFIRMATION)


def _is_news(node: Node, desired: Node) -> bool:
    def gist(one: Node) -> object:
        states = {key: (said.digest, said.state) for key, said in read_progress(one).items()}
        return states, {(condition.type, condition.status, condition.reason) for condition in one.status.conditions}

    return gist(node) != gist(desired)


def _marking(snapshot: NodeSnapshot, standing: Standing, operation: Operation | None) -> Step | None:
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
    if operation.acted_at or operation.phase in (Phase.POST_ACTION, Phase.RECOVERING, Phase.HALTED):
        move = machine.advance(snapshot, operation, None)
    else:
        has_served = operation.phase is Phase.DRAINED and operation.kind is not Kind.UPDATE
        move = phases.enter(
            operation, Phase.SUCCEEDED if has_served else Phase.CANCELLED, snapshot.now, "the Node was deleted"
        )
    rows = tuple(phases.rows_for(operation, move.operation, move.why))
    return Decision(Member(), move.operation, rows, move.step, move.next)


def _conclude(snapshot: NodeSnapshot, standing: Standing, move: Move | None, step: Step | None = None) -> Decision:
    rows = _member_rows(snapshot, standing)
    operation = move.operation if move else None
    step = move.step if move else step
    if isinstance(step, WriteNode):
        step = replace(step, rows=tuple(_write_rows(standing, operation, step.desired)))
        operation = replace(operation, reported_at=snapshot.now) if operation and step.is_status else operation
    if move and operation:
        rows += phases.rows_for(snapshot.operation, operation, move.why)
    return Decision(
        standing.member, operation, tuple(rows), step, either(standing.next, move.next if move else work.Next())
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
