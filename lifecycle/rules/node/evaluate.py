"""Evaluating a node: its health, whether it is out of date, and what it asks a slot for."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import limits, names, work
from lifecycle.model.effects import soonest
from lifecycle.model.groups import Group
from lifecycle.model.holds import Hold, read_holds
from lifecycle.model.marks import Marks, OperationMark, read_marks
from lifecycle.model.near_misses import near_misses
from lifecycle.model.neighbours import Activity, Doing
from lifecycle.model.objects import Node
from lifecycle.model.operation import Health, Kind, NodeRecord, Operation, Phase, RequestedAction, Slot
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.termination import read_termination, terminated_by
from lifecycle.model.text import join_truncated, parse_rfc3339
from lifecycle.rules.health import checks, remedies
from lifecycle.rules.health.preservation import Preservation, is_preserved_by_gardener, preservation_of, preserved_by
from lifecycle.rules.neighbours.table import activity_on, is_handed_over
from lifecycle.rules.node.ownership import has_foreign_cordon, was_uncordoned_by_hand
from lifecycle.rules.rollout import drift, reboot_check
from lifecycle.rules.triggers import matching
from lifecycle.rules.triggers.drift import DECLINED
from lifecycle.rules.triggers.table import first_request
from lifecycle.rules.triggers.trigger import Candidate


class NodeEvaluation(Struct, frozen=True):
    node: Node
    marks: Marks
    group: Group | None
    record: NodeRecord
    holds: tuple[Hold, ...]  # those that are in force
    cancelled_holds: tuple[Hold, ...]  # by a manual uncordon
    ended_holds: tuple[Hold, ...]  # by their own time
    was_uncordoned: bool
    preservation: Preservation
    drift_reasons: Mapping[str, str]  # with those of triggers
    triggers: matching.Triggered
    requeue: work.Requeue

    @property
    def is_being_removed(self) -> bool:
        """By a neighbour, which drains it and ends its machine."""
        return self.record.removal is not None

    @property
    def is_going(self) -> bool:
        return any(hold.deadline for hold in self.holds)

    def causes_for(self, kind: Kind) -> tuple[str, ...]:
        """What an operation of this kind must cure."""
        own = (asker.name,) if (asker := self.record.triggered_by) else ()
        if kind is Kind.UPDATE:
            return (*(key for key in self.drift_reasons if not key.startswith(names.TRIGGER_PREFIX)), *own)
        return own if kind is Kind.TERMINATE else ()

    def mark_of(self, operation: Operation) -> OperationMark | None:
        mark = self.marks.operation
        return mark if mark and mark.id == operation.id else None

    def is_committed(self, operation: Operation) -> bool:
        """The mark on the node is written first, and the database may not know yet."""
        return operation.committed_at is not None or bool((mark := self.mark_of(operation)) and mark.committed_at)


def evaluate_node(snapshot: NodeSnapshot, node: Node) -> NodeEvaluation:
    group, marks, now = snapshot.group, read_marks(node), snapshot.now
    was_uncordoned = was_uncordoned_by_hand(node, marks)
    requests = read_holds(node.annotations, group.spec.drain if group else None)
    cancelled = tuple(hold for hold in requests if was_uncordoned and marks.holds.get(hold.key) == hold.digest)
    ended = tuple(hold for hold in requests if hold.has_ended(now) and hold not in cancelled)
    holds = tuple(hold for hold in requests if hold.has_begun(now) and hold not in cancelled + ended)
    taken_by_person = _taken_by_person(node, marks, holds)

    record = replace(snapshot.record, groups=tuple(sorted(one.name for one in snapshot.matching_groups)))
    neighbour = _neighbour(node, snapshot.record)
    is_taken = bool(taken_by_person) or (neighbour is not None and neighbour.doing is not Doing.ROLLING)
    record, preservation, evaluate_at = _health_and_preservation(snapshot, node, marks, record, is_taken)
    is_failed = record.health is Health.FAILED
    is_put_back = (was_uncordoned and marks.quarantined) or _was_released_from_quarantine(snapshot, node, marks)
    drift_reasons = drift.drift_reasons_of(node, group, now) if group and not group.problem else {}
    is_lifted = was_uncordoned or _was_released(snapshot.operation, marks)
    triggers = matching.triggered(node, group, snapshot.fleet, snapshot.record, now, is_put_back=is_lifted)
    report = reboot_check.report_on(node) if reboot_check.is_wanted(group) else None
    problems = (
        *(hold.problem for hold in holds),
        *list(near_misses(node).values())[: limits.NEAR_MISSES],
        _termination_problem(node),
        preservation.problem,
        _overlap(record),
    )
    record = replace(
        record,
        revision=group.revision(snapshot.fleet) if group else "",
        quarantine_declined=is_failed and (record.quarantine_declined or is_put_back),
        drift_reasons=tuple(drift_reasons.values()),
        next_cause_at=drift.next_cause_at(node, group, now) if group and not group.problem else None,
        reboot_check_problem=report.problem if report else "",
        declined_triggers=triggers.memory.declined,
        is_flagged=triggers.is_flagged,
        surge_node=marks.surge_node,
        problems=tuple(dict.fromkeys(filter(None, problems))),
        neighbour=neighbour,
        machine=snapshot.record.machine,
        terminated_by=terminated_by(node.annotations.get(names.TERMINATE, "")),
        preserved_by=preserved_by(node.annotations),
        kept_for="" if read_termination(node) else _held_by(holds) or "preserved" * record.is_preserved,
    )
    taken_by = (neighbour.summary if neighbour else "") or taken_by_person or preservation.problem
    candidate = Candidate(
        node, record, group, snapshot.fleet, taken_by, snapshot.operation, triggers.firing, bool(triggers.holds)
    )
    request = first_request(candidate) if len(record.groups) < 2 else None
    action, reason, skip = (request.action, request.termination_reason, request.skip) if request else (None, "", "")
    if reason and (announced := node.status.condition(names.TERMINATING)) and announced.is_true:
        reason = announced.reason  # it never changes
    if action is RequestedAction.UPDATE and was_uncordoned and marks.operation:  # the node is about to say so itself
        skip = skip or DECLINED
    elif (
        action is RequestedAction.UPDATE
        and marks.operation
        and marks.operation.kind is Kind.UPDATE
        and marks.operation.committed_at
    ):
        skip = ""  # it has its turn, and its kubelet is silent because it is rebooting
    hold_times = (at for hold in requests for at in (hold.at, hold.until) if at and at > now)
    again_at = soonest(
        evaluate_at,
        preservation.until,
        record.next_cause_at,
        triggers.again_at,
        remedies.forget_at(node, now),
        *hold_times,
    )
    # An abort lifts a cordon that is kept for a termination or a trigger, also on a node that no group would wake.
    heeds_aborts = triggers.memory.first_seen or (action is RequestedAction.TERMINATE and marks.cordoned)
    topics = {work.POLICIES} if heeds_aborts else set()
    again = work.Requeue(
        again_at, frozenset(topics | ({work.node(node.name)} if neighbour or record.machine else set()))
    )
    asker = request.actor if request else None
    record = replace(record, action=action, termination_reason=reason, skip=skip, triggered_by=asker)
    causes = drift_reasons | (matching.causes_on(node, group, now) if group else {})
    holds += triggers.holds
    return NodeEvaluation(
        node,
        marks,
        group,
        record,
        holds,
        cancelled,
        ended,
        was_uncordoned,
        preservation,
        causes,
        triggers,
        again,
    )


def _was_released(operation: Operation | None, marks: Marks) -> bool:
    """By `nodelife release`. We lift our own marks only once their operation has ended."""
    has_cordoned = operation is not None and operation.phase not in (Phase.STARTING, Phase.HALTED)
    return has_cordoned and marks.operation is None


def _was_released_from_quarantine(snapshot: NodeSnapshot, node: Node, marks: Marks) -> bool:
    """By `nodelife release`, which takes our marks away with the cordon."""
    operation = snapshot.operation
    had_cordoned = operation is not None and operation.kind is Kind.PRESERVE and operation.phase is not Phase.STARTING
    return had_cordoned and not marks.quarantined and names.DECLINED_AT in node.annotations


def _held_by(holds: tuple[Hold, ...]) -> str:
    return f"held by {join_truncated({hold.holder for hold in holds})}" if holds else ""


def _taken_by_person(node: Node, marks: Marks, holds: tuple[Hold, ...]) -> str:
    return _held_by(holds) or ("cordoned by someone else" if has_foreign_cordon(node, marks) else "")


def _neighbour(node: Node, before: NodeRecord) -> Activity | None:
    """A neighbour lets go of a Node that it has deleted before we do, and that Node is still its own."""
    found, earlier = activity_on(node, before.machine), before.neighbour
    was_removing = node.is_deleting and before.removal is not None
    is_unexplained = found is None or found.doing is not Doing.REMOVING
    return earlier if was_removing and is_unexplained and not is_handed_over(node) else found


def _overlap(record: NodeRecord) -> str:
    if len(record.groups) < 2:
        return ""
    groups = join_truncated(record.groups, 10)
    return f"Selected by several groups ({groups}), so it is left alone; make their selectors disjoint"


def _termination_problem(node: Node) -> str:
    if (value := node.annotations.get(names.TERMINATE)) is None or read_termination(node):
        return ""
    return f"{names.TERMINATE}={value[:60]!r} is ignored; use {names.SCALE_DOWN} or {names.UNHEALTHY}"


def _health_and_preservation(
    snapshot: NodeSnapshot, node: Node, marks: Marks, record: NodeRecord, is_taken: bool
) -> tuple[NodeRecord, Preservation, datetime | None]:
    group, operation = snapshot.group, snapshot.operation
    if len(record.groups) > 1 or (group and group.problem):  # left as it is until that is put right
        until = parse_rfc3339(node.annotations.get(names.PRESERVED_UNTIL))
        kept = Preservation(until if until and until > snapshot.now else None, record.is_auto_preserved)
        return replace(record, ailing_checked_at=None), kept, None
    if group is None or node.is_gardeners:
        return (
            _unevaluated(record, node) if group else NodeRecord(),
            Preservation(annotations={names.PRESERVED_UNTIL: None}),
            None,
        )

    record, evaluate_at = checks.evaluate(
        node,
        record,
        group.spec.health,
        is_excused=is_taken
        or (operation is not None and operation.slot is Slot.HELD and operation.kind.ends_with_a_provider),
        is_quarantined=marks.quarantined,
        seeing_since=snapshot.seeing_since,
        now=snapshot.now,
    )
    is_failed = record.health is Health.FAILED
    auto_preserve = False if record.preservation_spent else snapshot.auto_preserve
    preservation = preservation_of(
        node, group.spec.preservation, is_failed=is_failed, auto_preserve=auto_preserve, now=snapshot.now
    )
    is_preserved = preservation.until is not None
    is_spent = is_failed and not is_preserved and (record.preservation_spent or record.is_preserved)
    is_unasked = names.PRESERVE not in node.annotations and not node.is_terminating
    record = replace(
        record,
        is_preserved=is_preserved,
        is_auto_preserved=preservation.is_auto,
        may_auto_preserve=is_failed and is_unasked and not is_spent,
        preservation_spent=is_spent,
    )
    return record, preservation, evaluate_at


def _unevaluated(record: NodeRecord, node: Node) -> NodeRecord:
    """Gardener judges its own nodes. What a closer look at one has found stays."""
    return NodeRecord(
        record.groups,
        is_preserved=is_preserved_by_gardener(node),
        provider_problem=record.provider_problem,
        last_look_blocker=record.last_look_blocker,
        budgets=record.budgets,
        would_stall=record.would_stall,
    )
