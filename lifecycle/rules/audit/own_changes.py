"""The audit rows for what a node's own pass concludes and writes, and on whose behalf."""

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.audit import Action, Actor, ActorKind, Transition, rule
from lifecycle.model.holds import Hold
from lifecycle.model.marks import Marks, Owned, read_marks
from lifecycle.model.neighbours import Activity
from lifecycle.model.objects import Node
from lifecycle.model.operation import Kind, Operation
from lifecycle.model.signatures import stamped_by
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.rules.audit import node_diff
from lifecycle.rules.health import checks
from lifecycle.rules.neighbours.table import is_handed_over
from lifecycle.rules.node.evaluate import NodeEvaluation

# What a node has as a member, with the operations that change it too.
_OF_THE_GROUP: dict[str, tuple[Kind, ...]] = {
    names.FINALIZER: (Kind.TERMINATE, Kind.UPDATE),
    names.CONTROL_PLANE_PEERS: (),
    names.UP_TO_DATE: (Kind.UPDATE,),
    names.UPDATE_TAINT: (Kind.UPDATE,),
    names.MAINTENANCE_PLANNED: (Kind.UPDATE,),
}


def record_rows(snapshot: NodeSnapshot, evaluation: NodeEvaluation) -> list[Transition]:
    node, before, after, group = evaluation.node, snapshot.record, evaluation.record, evaluation.group

    def row(action: Action, actor: Actor, was: str | None = None, now: str | None = None) -> Transition:
        return Transition(work.NODE, node.name, node.uid, action, actor, was, now, group.name if group else None)

    new_problems = [problem for problem in after.problems if problem not in before.problems]
    if after.provider_problem and after.provider_problem != before.provider_problem:
        new_problems.append(after.provider_problem)
    rows = [row(Action.PROBLEM, rule("input", problem)) for problem in new_problems]
    if after.neighbour or not is_handed_over(node):  # a neighbour has not stopped just because we have taken over
        rows += [row(Action.NEIGHBOUR, *change) for change in _neighbour_changes(before.neighbour, after.neighbour)]
    was_skipped = before.skip and not before.is_left_to_neighbour
    if after.skip and not was_skipped and after.action and not after.is_left_to_neighbour:
        rows.append(row(Action.SKIP, rule(after.action, after.skip), now="Skipped"))
    if was_skipped and before.action and not after.skip:
        why = "" if after.action else "it is no longer asked for"
        rows.append(row(Action.RESOLVED, rule(before.action, why), "Skipped"))
    if group and after.health and after.health is not before.health:
        why = checks.why_unhealthy(node, group.spec.health)
        rows.append(row(Action.HEALTH, rule("health", why), before.health, after.health))
    return rows


def _neighbour_changes(before: Activity | None, after: Activity | None) -> list[tuple[Actor, str | None, str | None]]:
    """Who, from what and to what. A cause often comes a moment after the first sign, and then has its own row."""
    if after is None:
        return [(before.actor, before.doing, None)] if before else []
    is_same = before and (before.neighbour, before.doing) == (after.neighbour, after.doing)
    is_news = not (before and is_same and after.cause in ("", before.cause))
    return [(after.actor, before.doing if before else None, after.doing)] if is_news else []


def write_rows(evaluation: NodeEvaluation, operation: Operation | None, desired: Node) -> list[Transition]:
    node, marks, group = evaluation.node, evaluation.marks, evaluation.group
    actor = actor_of(evaluation, operation)
    rows = node_diff.describe(node_diff.audited_fields_of(node), desired, actor)
    if actor.kind is ActorKind.HOLDER:
        rows = [_unless_for_another(row, evaluation, operation) for row in rows]
    ended = {hold.key: _timed_out(hold, marks) for hold in evaluation.ended_holds}
    rows = [replace(row, actor=ended.get(row.detail.get("key", ""), row.actor)) for row in rows]
    if marks.cordoned and not read_marks(desired).cordoned and desired.spec.unschedulable:
        why = "someone else has cordoned it since" if Owned.CORDON in marks.owned else "the cordon is someone else's"
        kept = replace(actor, reason=why)
        rows.append(Transition(work.NODE, node.name, node.uid, Action.KEEP_CORDON, kept, "cordoned", "cordoned"))
    operation_id = operation.id if operation else marks.operation.id if marks.operation else None
    return [replace(row, operation_id=operation_id, node_group=group.name if group else None) for row in rows]


def _timed_out(hold: Hold, marks: Marks) -> Actor:
    why = "its time is over" if hold.key in marks.holds else "its time was over before it could be served"
    return replace(hold.actor, reason=why)


def _unless_for_another(row: Transition, evaluation: NodeEvaluation, operation: Operation | None) -> Transition:
    """One write serves all who want something of a node, and a person answers only for what they have asked."""
    subject = row.detail.get("key") or row.detail.get("type") or row.detail.get("taint", "").partition(":")[0]
    kind = operation.kind if operation else None
    if subject in (names.PRESERVE, names.PRESERVED_UNTIL, names.PRESERVED):
        asked = evaluation.record.preserved_by
        actor = asked if asked and asked.user else rule("preservation")
    elif subject in _OF_THE_GROUP and kind not in _OF_THE_GROUP[subject]:
        actor = rule("group")
    else:
        return row
    return replace(row, actor=replace(actor, reason=row.actor.reason) if row.action is Action.CONDITION else actor)


def actor_of(evaluation: NodeEvaluation, operation: Operation | None) -> Actor:
    marks = evaluation.marks
    if operation:
        return operation.actor
    if evaluation.was_uncordoned and not evaluation.holds:
        return rule("people-win", "cancelled by a manual uncordon")
    if evaluation.holds:
        return evaluation.holds[0].actor
    if evaluation.ended_holds:
        return _timed_out(evaluation.ended_holds[0], marks)
    if marks.holds and all(key.startswith(names.TRIGGER_PREFIX) for key in marks.holds):
        return rule(min(marks.holds), "it has cleared")
    if marks.trigger:
        match = evaluation.triggers.isolating
        return match.actor if match else rule(Kind.TRIGGER, f"{marks.trigger} no longer applies")
    if marks.holds:
        stamp = evaluation.node.annotations.get(names.CHANGED_BY)
        releasers = (stamped_by(stamp, f"annotation/{key}", None) for key in marks.holds)
        holders = ", ".join(sorted({key.partition("/")[2] for key in marks.holds}))
        return replace(next(filter(None, releasers), Actor()), name=holders, kind=ActorKind.HOLDER, reason="released")
    if marks.operation:
        return rule(marks.operation.kind, "the operation has ended")
    if evaluation.preservation.until and (asked := evaluation.record.preserved_by) and asked.user:
        return asked
    if names.REMEDIES in evaluation.node.annotations and not evaluation.preservation.until:
        return rule(Kind.REPAIR)
    return rule("preservation" if marks.quarantined or evaluation.preservation.until else "group")
