"""The decision for one group: what starts, what its status says, and when its roll is over."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.audit import Transition
from lifecycle.model.decoding import LONG_AGO
from lifecycle.model.effects import REPORT_INTERVAL, either, soonest
from lifecycle.model.groups import Fleet, Group, GroupStatus, Roll, groups_of
from lifecycle.model.objects import Node
from lifecycle.model.operation import Kind, RequestedAction
from lifecycle.model.snapshot import GroupMemory, GroupSnapshot, RolloutRecord
from lifecycle.model.view import GroupNode, group_node_of
from lifecycle.rules.audit import rollouts
from lifecycle.rules.rollout import reboot_check, slots
from lifecycle.rules.rollout.admission import Admissions, admit
from lifecycle.rules.rollout.gating import Gating, gating
from lifecycle.rules.rollout.status import differs_only_in_counts, group_status
from lifecycle.rules.safety import approval, fresh_view

PROVIDER_RECHECK = timedelta(seconds=10)


class GroupDecision(Struct, frozen=True):
    admissions: Admissions
    memory: GroupMemory
    status: GroupStatus | None  # None until every member has been evaluated, or if it can wait
    roll: Roll | None  # the request as it should now stand
    requeue: work.Requeue
    recount: tuple[GroupNode, ...] = ()  # members whose pods are to be looked at again
    rows: tuple[Transition, ...] = ()
    asks_gates: bool = False


def remembered(memory: GroupMemory, group: Group | None, fleet: Fleet, now: datetime) -> GroupMemory:
    """A rollout proves itself anew after a halt, and whenever its group changes."""
    if group and memory.revision != (revision := group.revision(fleet)):
        return GroupMemory(
            revision,
            now,
            memory.rollout,
            trial=memory.trial,
            proven=memory.proven,
            gates_used_at=memory.gates_used_at,
            closed_gates=memory.closed_gates,
        )
    return replace(memory, canary="", has_passed_canary=False) if group and group.halts else memory


def split_members(
    members: Iterable[GroupNode], group: Group | None, groups: Sequence[Group]
) -> tuple[tuple[GroupNode, ...], ...]:
    """The group's own, and the others."""
    split: dict[bool, list[GroupNode]] = {True: [], False: []}
    for member in members:
        split[_is_member(member, group, groups)].append(member)
    return tuple(split[True]), tuple(split[False])


def refreshed(members: Iterable[GroupNode], nodes: Mapping[str, Node | None]) -> list[GroupNode]:
    """With what was just read of some nodes, by UID, in place of the watcher's view. None means that one is gone."""
    by_uid = {member.uid: member for member in members}
    for uid, node in nodes.items():
        member = by_uid.pop(uid, GroupNode(uid, ""))
        if node:
            by_uid[uid] = group_node_of(node, member.record, member.operation, member.auto_preserve)
        elif member.operation:
            by_uid[uid] = GroupNode(uid, member.name, operation=member.operation)
    return list(by_uid.values())


def _is_member(member: GroupNode, group: Group | None, groups: Sequence[Group]) -> bool:
    """A node in an automatic operation counts for the group that began it, even if it goes or leaves."""
    if member.operation and member.operation.kind is not Kind.DRAIN:
        return member.operation.group == (group.name if group else "")
    return not member.is_gone and (group.selects(member.labels) if group else not groups_of(member.labels, groups))


def decide(snapshot: GroupSnapshot) -> GroupDecision:
    group, now = snapshot.group, snapshot.now
    admissions = admit(_with_rollout_taken_up(snapshot))
    reasons = {blocker.reason for blocker in admissions.blockers}
    gates = gating(admissions.snapshot, group, reasons) if group else Gating()
    again_at = soonest(
        admissions.again_at,
        gates.again_at,
        reboot_check.next_sync(group, snapshot.memory) if group else None,
        now + fresh_view.RECHECK if not snapshot.view_is_fresh else None,
        now + PROVIDER_RECHECK if snapshot.memory.provider_problem else None,
        group.roll.at if group and group.roll and group.roll.at > now else None,
        group.roll_expires_at if group and group.roll_expires_at and group.roll_expires_at > now else None,
    )
    topics = frozenset({work.SLOTS, work.POLICIES} if reasons else ())
    requeue = work.Requeue(again_at, topics, is_waiting=bool(reasons - {"NodesSkipped"}))
    if group is None:
        return GroupDecision(admissions, snapshot.memory, None, None, requeue)

    is_complete = snapshot.view_is_fresh and slots.all_evaluated(snapshot)
    members, memory = admissions.snapshot.members, admissions.snapshot.memory
    left = [
        member
        for member in members
        if (member.record.drift_reasons and group.rolls(member.name)) or slots.is_in(member, Kind.UPDATE)
    ]
    are_counted_left = any(
        counted.is_queued if group.rolls_only else counted.drift_reasons for counted in snapshot.node_counts
    )
    is_known = is_complete and not group.problem  # which members are out of date
    is_going_on = are_counted_left or not _are_passed_over(left)
    is_under_way = any(slots.is_in(member, Kind.UPDATE) for member in left) or (
        is_going_on and group.is_rolling(snapshot.fleet)
    )
    rollout, first = memory.rollout, next((one for one in admissions.starts if one.rollout_id), None)
    rows = (
        [rollouts.start_row(group, rollout, first.actor)] if rollout and first and not snapshot.memory.rollout else []
    )
    if rollout and is_known and not is_under_way:
        rows.append(rollouts.end_row(group, rollout, [one.name for one in left], is_cut_short=is_going_on))
    if not is_under_way:
        memory = replace(
            memory,
            rollout=None if is_known else memory.rollout,
            canary="",
            trial=None,
            has_passed_canary=False,
            has_recounted=False,
        )
    recount = _hosts_of_first_pods(left) if memory.canary and not memory.has_recounted else ()
    memory = replace(memory, has_recounted=memory.has_recounted or bool(recount))
    roll = group.roll
    if roll and roll.at <= now and is_known and not is_going_on:
        has_expired = group.roll_expires_at is not None and group.roll_expires_at <= now
        roll = None if has_expired else _narrowed(roll, left, now)
    has_admitted = any(one.kind is Kind.UPDATE for one in (*admissions.starts, *admissions.granted))
    used_at = snapshot.gate_answers.at if snapshot.gate_answers and has_admitted else memory.gates_used_at
    memory = replace(memory, gates_used_at=used_at, closed_gates=gates.states)
    awaited = approval.awaited(group, memory) if is_under_way else ""
    if memory.rollout and awaited and awaited != group.resource.status.awaiting_approval:
        rows.append(rollouts.approval_row(group, memory.rollout, awaited))
    status = group_status(snapshot, group, admissions, is_complete)
    status = status and replace(status, awaiting_approval=awaited)
    if status and status != group.resource.status:
        due_at = (memory.reported_at or LONG_AGO) + REPORT_INTERVAL
        # Whoever follows a roll reads the status when the request changes.
        if now < due_at and roll == group.roll and differs_only_in_counts(status, group.resource.status):
            status, requeue = None, either(requeue, work.Requeue(due_at))
        else:
            memory = replace(memory, reported_at=now)
    return GroupDecision(admissions, memory, status, roll, requeue, recount, (*rows, *gates.rows), gates.is_due)


def _with_rollout_taken_up(snapshot: GroupSnapshot) -> GroupSnapshot:
    """After the loss of the database, the marks on its nodes still name the rollout."""
    for operation in (member.operation for member in snapshot.members if not snapshot.memory.rollout):
        if operation and operation.rollout_id:
            rollout = RolloutRecord(operation.rollout_id, operation.actor.name, operation.started_at)
            memory = replace(snapshot.memory, rollout=rollout)
            return replace(snapshot, memory=approval.with_trial(memory, snapshot.group, operation.id))
    return snapshot


def _are_passed_over(left: list[GroupNode]) -> bool:
    """Skipped nodes may stay for weeks. Whatever is nominated meanwhile belongs to another rollout."""

    def is_passed_over(member: GroupNode) -> bool:
        wants_else = member.record.action not in (None, RequestedAction.UPDATE)
        return (bool(member.record.skip) or wants_else) and not slots.is_in(member, Kind.UPDATE)

    surge_nodes = slots.surge_nodes(left)
    return all(is_passed_over(member) or member.uid in surge_nodes for member in left)


def _narrowed(roll: Roll, left: list[GroupNode], now: datetime) -> Roll | None:
    if not left:
        return None
    return roll if roll.only else replace(roll, only=tuple(sorted(member.name for member in left)), only_since=now)


def _hosts_of_first_pods(left: list[GroupNode]) -> tuple[GroupNode, ...]:
    """The first node's pods could only move to nodes that are yet to go, which changes the best order for those."""
    is_emptied = any(
        member.operation and slots.is_in(member, Kind.UPDATE) and member.operation.committed_at for member in left
    )
    return tuple(
        member
        for member in left
        if is_emptied and member.record.action is RequestedAction.UPDATE and member.operation is None
    )
