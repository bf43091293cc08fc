"""The decision for one group: what starts, what its status says, and when its roll is over."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.groups import Fleet, Group, GroupStatus, Roll, groups_of
from lifecycle.model.objects import Condition, Node
from lifecycle.model.operation import Kind, Slot, Wait, Want
from lifecycle.model.snapshot import GroupMemory, GroupSnapshot, RolloutRecord
from lifecycle.model.steps import soonest
from lifecycle.model.text import some
from lifecycle.model.view import Seat, seat_of
from lifecycle.rules import rolling_out, slots
from lifecycle.rules.admission import Admissions, admit
from lifecycle.rules.conditions import condition, merged
from lifecycle.rules.safety.check import Census
from lifecycle.rules.safety.halted import halt_wait
from lifecycle.rules.safety.max_unhealthy import too_many_unhealthy

STALE_VIEW_RECHECK = timedelta(seconds=2)
PROVIDER_RECHECK = timedelta(seconds=10)
_COUNTS = ("nodes", "ready_nodes", "up_to_date_nodes", "unavailable_nodes", "preserved_nodes")


class GroupDecision(Struct, frozen=True):
    schedule: Admissions
    memory: GroupMemory
    status: GroupStatus | None  # None until every member has been judged
    roll: Roll | None  # the request as it should now stand
    next: work.Next
    recount: tuple[Seat, ...] = ()  # members whose pods are to be looked at again


def remembered(memory: GroupMemory, group: Group | None, fleet: Fleet, now: datetime) -> GroupMemory:
    """A rollout proves itself anew after a halt, and whenever its group changes."""
    if group and memory.revision != (revision := group.revision(fleet)):
        return GroupMemory(revision, now, memory.rollout)
    return replace(memory, canary="", has_passed_canary=False) if group and group.halts else memory


def split_seats(seats: Iterable[Seat], group: Group | None, groups: Sequence[Group]) -> tuple[tuple[Seat, ...], ...]:
    """The group's own, and the others."""
    split: dict[bool, list[Seat]] = {True: [], False: []}
    for seat in seats:
        split[_is_seated(seat, group, groups)].append(seat)
    return tuple(split[True]), tuple(split[False])


def refreshed(seats: Iterable[Seat], nodes: Mapping[str, Node | None]) -> list[Seat]:
    """With what was just read of some nodes, by UID, in place of the watcher's view. None means that one is gone."""
    by_uid = {seat.uid: seat for seat in seats}
    for uid, node in nodes.items():
        seat = by_uid.pop(uid, Seat(uid, ""))
        if node:
            by_uid[uid] = seat_of(node, seat.member, seat.operation, seat.auto_preserve)
        elif seat.operation:
            by_uid[uid] = Seat(uid, seat.name, operation=seat.operation)
    return list(by_uid.values())


def _is_seated(seat: Seat, group: Group | None, groups: Sequence[Group]) -> bool:
    """An automatic operation keeps its seat in the group that began it, even if its node goes or leaves."""
    if seat.operation and seat.operation.kind is not Kind.DRAIN:
        return seat.operation.group == (group.name if group else "")
    return not seat.is_gone and (group.selects(seat.labels) if group else not groups_of(seat.labels, groups))


def decide(snapshot: GroupSnapshot) -> GroupDecision:
    group, now = snapshot.group, snapshot.now
    plan = admit(_with_rollout_taken_up(snapshot))
    reasons = {wait.reason for wait in plan.obstacles}
    again_at = soonest(
        plan.again_at,
        now + STALE_VIEW_RECHECK if not snapshot.view_is_fresh else None,
        now + PROVIDER_RECHECK if snapshot.memory.provider_problem else None,
        group.roll.at if group and group.roll and group.roll.at > now else None,
        group.roll_expires_at if group and group.roll_expires_at and group.roll_expires_at > now else None,
    )
    topics = frozenset({work.SLOTS, work.POLICIES} if reasons else ())
    wait = work.Next(again_at, topics, is_waiting=bool(reasons - {"NodesSkipped"}))
    if group is None:
        return GroupDecision(plan, snapshot.memory, None, None, wait)

    is_complete = snapshot.view_is_fresh and slots.all_judged(snapshot)
    seats, memory = plan.snapshot.seats, plan.snapshot.memory
    left = [seat for seat in seats if (seat.member.causes and group.rolls(seat.name)) or slots.is_in(seat, Kind.UPDATE)]
    is_crowd_left = any(crowd.is_queued if group.rolls_only else crowd.causes for crowd in snapshot.crowds)
    is_going_on = is_crowd_left or not _are_passed_over(left)
    is_under_way = any(slots.is_in(seat, Kind.UPDATE) for seat in left) or (
        is_going_on and group.is_rolling(snapshot.fleet)
    )
    if not is_under_way:
        memory = replace(memory, rollout=None, canary="", has_passed_canary=False, has_recounted=False)
    recount = _hosts_of_first_pods(left) if memory.canary and not memory.has_recounted else ()
    memory = replace(memory, has_recounted=memory.has_recounted or bool(recount))
    roll = group.roll
    if roll and roll.at <= now and is_complete and not is_going_on:
        has_expired = group.roll_expires_at is not None and group.roll_expires_at <= now
        roll = None if has_expired else _narrowed(roll, left, now)
    return GroupDecision(plan, memory, _status(snapshot, group, plan, is_complete), roll, wait, recount)


def _with_rollout_taken_up(snapshot: GroupSnapshot) -> GroupSnapshot:
    """After the loss of the database, the marks on its nodes still name the rollout."""
    for operation in (seat.operation for seat in snapshot.seats if not snapshot.memory.rollout):
        if operation and operation.rollout_id:
            rollout = RolloutRecord(operation.rollout_id, operation.actor.name, operation.started_at)
            return replace(snapshot, memory=replace(snapshot.memory, rollout=rollout))
    return snapshot


def _are_passed_over(left: list[Seat]) -> bool:
    """Skipped nodes may stay for weeks. Whatever is nominated meanwhile belongs to another rollout."""

    def is_passed_over(seat: Seat) -> bool:
        wants_else = seat.member.want not in (None, Want.UPDATE)
        return (bool(seat.member.skip) or wants_else) and not slots.is_in(seat, Kind.UPDATE)

    standing_in = slots.standing_in(left)
    return all(is_passed_over(seat) or seat.uid in standing_in for seat in left)


def _narrowed(roll: Roll, left: list[Seat], now: datetime) -> Roll | None:
    if not left:
        return None
    return roll if roll.only else replace(roll, only=tuple(sorted(seat.name for seat in left)), only_since=now)


def _hosts_of_first_pods(left: list[Seat]) -> tuple[Seat, ...]:
    """The first node's pods could only move to nodes that are yet to go, which changes the best order for those."""
    is_emptied = any(seat.operation and slots.is_in(seat, Kind.UPDATE) and seat.operation.acted_at for seat in left)
    return tuple(seat for seat in left if is_emptied and seat.member.want is Want.UPDATE and seat.operation is None)


def _status(snapshot: GroupSnapshot, group: Group, plan: Admissions, is_complete: bool) -> GroupStatus | None:
    progressing = _progressing(snapshot, group, plan)
    if not is_complete and progressing.is_true and not any(seat.operation for seat in plan.snapshot.seats):
        return None
    present = [seat for seat in plan.snapshot.seats if not seat.is_gone]
    out_of_date = [seat.member.causes for seat in present if seat.member.causes]
    out_of_date += [crowd.causes for crowd in snapshot.crowds if crowd.causes for _ in range(crowd.size)]
    judged = snapshot.crowd_size + sum(bool(seat.member.revision) for seat in present)
    unknown = condition(names.ROLLING_OUT, None, "RollingOutUnknown", group.problem)
    rolling = unknown if group.problem else rolling_out.of_group(out_of_date)
    counts = GroupStatus(
        observed_roll=group.roll.at.isoformat() if group.roll else "",
        nodes=snapshot.crowd_size + len(present),
        ready_nodes=snapshot.crowd_size + sum(seat.is_ready for seat in present),
        up_to_date_nodes=judged - len(out_of_date),
        unavailable_nodes=len(slots.unavailable(plan.snapshot.seats)),
        preserved_nodes=sum(seat.member.is_preserved for seat in present),
    )
    return _stamped(
        counts, group.resource.status, group.resource.metadata.generation, [rolling, progressing], snapshot.now
    )


def _progressing(snapshot: GroupSnapshot, group: Group, plan: Admissions) -> Condition:
    operations = [
        seat.operation for seat in plan.snapshot.seats if seat.operation and seat.operation.kind is not Kind.DRAIN
    ]
    stuck = [
        Wait("OperationStuck", f"{one.node_name}: {one.wait.message}", True)
        for one in operations
        if one.wait and one.wait.is_stuck
    ]
    overlapping = [seat.name for seat in plan.snapshot.seats if len(seat.member.groups) > 1]
    has_no_provider = group.roll is not None and group.provider is None
    standing_causes = [
        Wait("InvalidSpec", group.problem, True) if group.problem else None,
        halt_wait(group),
        Wait("ProviderNotReady", problem, True) if (problem := snapshot.memory.provider_problem) else None,
        too_many_unhealthy(Census(plan.snapshot)),
        Wait("NoProvider", "A roll is asked for, but spec.provider is not set", True) if has_no_provider else None,
    ]
    held_back = [one.wait for one in operations if one.wait and one.wait.is_deliberate]
    at_work = (one for one in operations if one.slot is Slot.HELD or one.is_adding_a_machine)
    moving = [one for one in at_work if not (one.wait and one.wait.is_standstill)]
    stopped = [*(wait for wait in plan.obstacles if wait.is_standstill), *held_back]
    causes = [*filter(None, standing_causes), *stopped, *([] if moving else [*stuck, *plan.obstacles])]
    if overlapping and not moving:
        causes.append(Wait("OverlappingGroups", f"Also in another group, so left alone: {some(overlapping)}"))
    surged = slots.stood_in_for(plan.snapshot.seats)
    if not moving and (
        surplus := [seat.name for seat in plan.snapshot.seats if seat.uid in surged and not seat.member.want]
    ):
        message = f"A surge machine stands in for each of these, so `nodelife terminate` them: {some(surplus)}"
        causes.append(Wait("SurgeLeftOver", message))
    if causes:
        return condition(
            names.PROGRESSING, False, causes[0].reason, "\n".join(dict.fromkeys(wait.message for wait in causes[:5]))
        )
    if not moving:
        return condition(names.PROGRESSING, True, "Idle", "No work is due")
    notes = [
        wait.message for wait in (*stuck[:3], *plan.obstacles) if wait.reason in ("OperationStuck", "NodesSkipped")
    ]
    return condition(names.PROGRESSING, True, "Working", "\n".join(notes))


def fleet_status(
    fleet: Fleet, groups: Sequence[Group], others: Sequence[Condition], now: datetime
) -> GroupStatus | None:
    """`others` are conditions from other features."""
    if fleet.resource is None:
        return None
    statuses = [group.resource.status for group in groups]
    rolling = rolling_out.of_fleet((group.name, group.resource.status.condition(names.ROLLING_OUT)) for group in groups)
    counts = replace(GroupStatus(), **{name: sum(getattr(status, name) for status in statuses) for name in _COUNTS})
    return _stamped(counts, fleet.resource.status, fleet.resource.metadata.generation, [rolling, *others], now)


def _stamped(
    counts: GroupStatus, current: GroupStatus, generation: int, conditions: list[Condition], now: datetime
) -> GroupStatus:
    wanted: dict[str, Condition | None] = dict.fromkeys(one.type for one in current.conditions)
    wanted |= {one.type: replace(one, observed_generation=generation) for one in conditions}
    return replace(counts, observed_generation=generation, conditions=merged(current, wanted, now))
