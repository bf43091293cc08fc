"""Where a node stands with its group: its health, whether it is out of date, and what it wants a slot for."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.groups import Group
from lifecycle.model.holds import Hold, read_holds
from lifecycle.model.marks import Marks, OperationMark, read_marks
from lifecycle.model.objects import Node
from lifecycle.model.operation import Health, Kind, Member, Operation, Phase, Slot, Want
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import soonest
from lifecycle.model.termination import read_termination
from lifecycle.model.text import moment, some
from lifecycle.rules import freshness, health
from lifecycle.rules.ownership import has_foreign_cordon, was_uncordoned_by_hand
from lifecycle.rules.preservation import Preservation, is_preserved_by_gardener, preservation_of
from lifecycle.rules.triggers.drift import DECLINED
from lifecycle.rules.triggers.table import first_request
from lifecycle.rules.triggers.trigger import Candidate


class Standing(Struct, frozen=True):
    node: Node
    marks: Marks
    group: Group | None
    member: Member
    holds: tuple[Hold, ...]  # without those that a manual uncordon has cancelled
    cancelled_holds: tuple[Hold, ...]
    was_uncordoned: bool
    preservation: Preservation
    causes: Mapping[str, str]
    next: work.Next

    def mark_of(self, operation: Operation) -> OperationMark | None:
        mark = self.marks.operation
        return mark if mark and mark.id == operation.id else None

    def is_committed(self, operation: Operation) -> bool:
        """The mark on the node is written first, and the database may not know yet."""
        return operation.acted_at is not None or bool((mark := self.mark_of(operation)) and mark.acted_at)


def standing_of(snapshot: NodeSnapshot, node: Node) -> Standing:
    group, marks, now = snapshot.group, read_marks(node), snapshot.now
    was_uncordoned = was_uncordoned_by_hand(node, marks)
    requests = read_holds(node.annotations, group.spec.drain if group else None)
    cancelled = tuple(hold for hold in requests if was_uncordoned and marks.holds.get(hold.key) == hold.digest)
    holds = tuple(hold for hold in requests if hold not in cancelled)
    persons_claim = _persons_claim(node, marks, holds)

    member = replace(snapshot.member, groups=tuple(sorted(one.name for one in snapshot.matching_groups)))
    member, preservation, judge_at = _health_and_preservation(snapshot, node, marks, member, bool(persons_claim))
    is_failed = member.health is Health.FAILED
    is_put_back = (was_uncordoned and marks.quarantined) or _was_released_from_quarantine(snapshot, node, marks)
    causes = freshness.causes_of(node, group, now) if group and not group.problem else {}
    problems = (*(hold.problem for hold in holds), _termination_problem(node), preservation.problem, _overlap(member))
    member = replace(
        member,
        revision=group.revision(snapshot.fleet) if group else "",
        quarantine_declined=is_failed and (member.quarantine_declined or is_put_back),
        causes=tuple(causes.values()),
        next_cause_at=freshness.next_cause_at(node, group, now) if group and not group.problem else None,
        stand_in=marks.stand_in,
        problems=tuple(dict.fromkeys(filter(None, problems))),
    )
    claim = persons_claim or preservation.problem or _autoscalers_claim(node)
    request = first_request(Candidate(node, member, group, snapshot.fleet, claim)) if len(member.groups) < 2 else None
    want, reason, skip = (request.action, request.termination_reason, request.skip) if request else (None, "", "")
    if reason and (announced := node.status.condition(names.TERMINATING)) and announced.is_true:
        reason = announced.reason  # it never changes
    if want is Want.UPDATE and was_uncordoned and marks.operation:  # the node is about to say so itself
        skip = skip or DECLINED
    elif want is Want.UPDATE and marks.operation and marks.operation.kind is Kind.UPDATE and marks.operation.acted_at:
        skip = ""  # it has its turn, and its kubelet is silent because it is rebooting
    again_at = soonest(judge_at, preservation.until, member.next_cause_at)
    # An abort lifts a cordon that is kept for a termination, also on a node that no group would wake.
    again = work.Next(again_at, frozenset({work.POLICIES} if want is Want.TERMINATE and marks.cordoned else ()))
    member = replace(member, want=want, termination_reason=reason, skip=skip)
    return Standing(node, marks, group, member, holds, cancelled, was_uncordoned, preservation, causes, again)


def _was_released_from_quarantine(snapshot: NodeSnapshot, node: Node, marks: Marks) -> bool:
    """By `nodelife release`, which takes our marks away with the cordon."""
    operation = snapshot.operation
    had_cordoned = operation is not None and operation.kind is Kind.PRESERVE and operation.phase is not Phase.STARTING
    return had_cordoned and not marks.quarantined and names.DECLINED_AT in node.annotations


def _persons_claim(node: Node, marks: Marks, holds: tuple[Hold, ...]) -> str:
    if holds:
        return f"held by {some({hold.holder for hold in holds})}"
    return "cordoned by someone else" if has_foreign_cordon(node, marks) else ""


def _autoscalers_claim(node: Node) -> str:
    """Its pool is shrinking, so we would wait in vain for its return or its replacement."""
    is_leaving = any(taint.key in names.AUTOSCALER_TAINTS for taint in node.spec.taints)
    return "an autoscaler is removing it" if is_leaving else ""


def _overlap(member: Member) -> str:
    if len(member.groups) < 2:
        return ""
    return f"Selected by several groups ({some(member.groups, 10)}), so it is left alone; make their selectors disjoint"


def _termination_problem(node: Node) -> str:
    if (value := node.annotations.get(names.TERMINATE)) is None or read_termination(node):
        return ""
    return f"{names.TERMINATE}={value[:60]!r} is ignored; use {names.SCALE_DOWN} or {names.UNHEALTHY}"


def _health_and_preservation(
    snapshot: NodeSnapshot, node: Node, marks: Marks, member: Member, is_claimed: bool
) -> tuple[Member, Preservation, datetime | None]:
    group, operation = snapshot.group, snapshot.operation
    if len(member.groups) > 1 or (group and group.problem):  # left as it is until that is put right
        until = moment(node.annotations.get(names.PRESERVED_UNTIL))
        kept = Preservation(until if until and until > snapshot.now else None, member.is_auto_preserved)
        return replace(member, ailing_checked_at=None), kept, None
    if group is None or node.is_gardeners:
        return (
            _unjudged(member, node) if group else Member(),
            Preservation(annotations={names.PRESERVED_UNTIL: None}),
            None,
        )

    member, judge_at = health.judge(
        node,
        member,
        group.spec.health,
        is_excused=is_claimed
        or (operation is not None and operation.slot is Slot.HELD and operation.kind is not Kind.PRESERVE),
        is_quarantined=marks.quarantined,
        seeing_since=snapshot.seeing_since,
        now=snapshot.now,
    )
    is_failed = member.health is Health.FAILED
    verdict = False if member.preservation_spent else snapshot.auto_preserve
    preservation = preservation_of(
        node, group.spec.preservation, is_failed=is_failed, auto_preserve=verdict, now=snapshot.now
    )
    is_preserved = preservation.until is not None
    is_spent = is_failed and not is_preserved and (member.preservation_spent or member.is_preserved)
    is_unasked = names.PRESERVE not in node.annotations and not node.is_terminating
    member = replace(
        member,
        is_preserved=is_preserved,
        is_auto_preserved=preservation.is_auto,
        may_auto_preserve=is_failed and is_unasked and not is_spent,
        preservation_spent=is_spent,
    )
    return member, preservation, judge_at


def _unjudged(member: Member, node: Node) -> Member:
    """Gardener judges its own nodes. What a closer look at one has found stays."""
    return Member(
        member.groups,
        is_preserved=is_preserved_by_gardener(node),
        provider_problem=member.provider_problem,
        last_look_blocker=member.last_look_blocker,
        budgets=member.budgets,
        would_stall=member.would_stall,
    )
