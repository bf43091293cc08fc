"""The status of a NodeGroup and of the Fleet: the counts, and whether work is going on or why not."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.groups import Fleet, Group, GroupStatus
from lifecycle.model.objects import Condition
from lifecycle.model.operation import Blocker, Kind, Slot
from lifecycle.model.snapshot import GroupSnapshot
from lifecycle.model.text import join_truncated
from lifecycle.model.view import GroupNode
from lifecycle.rules.node.conditions import condition, merged
from lifecycle.rules.rollout import gating, reboot_check, rolling_out, slots
from lifecycle.rules.rollout.admission import Admissions
from lifecycle.rules.safety import gates
from lifecycle.rules.safety.check import Census
from lifecycle.rules.safety.halted import halt_blocker
from lifecycle.rules.safety.max_unhealthy import too_many_unhealthy

_WORKING = "Working"
_COUNTS = ("nodes", "ready_nodes", "up_to_date_nodes", "unavailable_nodes", "preserved_nodes")


def group_status(
    snapshot: GroupSnapshot, group: Group, admissions: Admissions, is_complete: bool
) -> GroupStatus | None:
    progressing = _progressing(snapshot, group, admissions)
    if not is_complete and progressing.is_true and not any(member.operation for member in admissions.snapshot.members):
        return None
    present = [member for member in admissions.snapshot.members if not member.is_gone]
    out_of_date = [member.record.drift_reasons for member in present if member.record.drift_reasons]
    out_of_date += [
        counted.drift_reasons for counted in snapshot.node_counts if counted.drift_reasons for _ in range(counted.size)
    ]
    judged = snapshot.counted_size + sum(bool(member.record.revision) for member in present)
    unknown = condition(names.ROLLING_OUT, None, "RollingOutUnknown", group.problem)
    rolling = unknown if group.problem else rolling_out.of_group(out_of_date)
    counts = GroupStatus(
        observed_roll=group.roll.at.isoformat() if group.roll else "",
        nodes=snapshot.counted_size + len(present),
        ready_nodes=snapshot.counted_size + sum(member.is_ready for member in present),
        up_to_date_nodes=judged - len(out_of_date),
        unavailable_nodes=len(slots.unavailable(Census(admissions.snapshot).selected)),
        preserved_nodes=sum(member.record.is_preserved for member in present),
    )
    return _stamped(
        counts, group.resource.status, group.resource.metadata.generation, [rolling, progressing], snapshot.now
    )


def differs_only_in_counts(status: GroupStatus, current: GroupStatus) -> bool:
    """While work goes on, these change several times for each node."""

    def gist(one: GroupStatus) -> object:
        conditions = [(said.type, said.status, said.reason) for said in one.conditions]
        return replace(one, conditions=(), **dict.fromkeys(_COUNTS, 0)), conditions, one.condition(names.PROGRESSING)

    progressing = status.condition(names.PROGRESSING)
    return progressing is not None and progressing.reason == _WORKING and gist(status) == gist(current)


def _progressing(snapshot: GroupSnapshot, group: Group, admissions: Admissions) -> Condition:
    operations = [
        member.operation
        for member in admissions.snapshot.members
        if member.operation and member.operation.kind is not Kind.DRAIN
    ]
    stuck = [
        Blocker("OperationStuck", f"{one.node_name}: {one.blocker.message}", True)
        for one in operations
        if one.blocker and one.blocker.is_stuck
    ]
    overlapping = [member.name for member in admissions.snapshot.members if len(member.record.groups) > 1]
    has_no_provider = group.roll is not None and group.provider is None
    blockers = [blocker for blocker in admissions.blockers if blocker.reason != gates.ASKING]
    is_gated = any(blocker.reason == gates.CLOSED for blocker in blockers)
    lasting = [
        Blocker("InvalidSpec", group.problem, True) if group.problem else None,
        halt_blocker(group),
        Blocker("ProviderNotReady", problem, True) if (problem := snapshot.memory.provider_problem) else None,
        gates.closed_blocker(closed) if (closed := gating.broken(snapshot)) and not is_gated else None,
        too_many_unhealthy(Census(admissions.snapshot)),
        Blocker("NoProvider", "A roll is asked for, but spec.provider is not set", True) if has_no_provider else None,
    ]
    held_back = [one.blocker for one in operations if one.blocker and one.blocker.is_deliberate]
    at_work = (one for one in operations if one.slot is Slot.HELD or one.is_adding_a_machine)
    is_asking = len(blockers) < len(admissions.blockers)
    moving = is_asking or any(not (one.blocker and one.blocker.is_standstill) for one in at_work)
    stopped = [*(blocker for blocker in blockers if blocker.is_standstill), *held_back]
    causes = [*filter(None, lasting), *stopped, *([] if moving else [*stuck, *blockers])]
    if not moving and (unchecked := reboot_check.blocker_of(snapshot)):
        causes.append(unchecked)
    if overlapping and not moving:
        causes.append(
            Blocker("OverlappingGroups", f"Also in another group, so left alone: {join_truncated(overlapping)}")
        )
    if not moving and (surplus := _left_over(group, admissions.snapshot.members)):
        message = (
            f"A surge machine stands in for each of these, so `nodelife terminate` them: {join_truncated(surplus)}"
        )
        causes.append(Blocker("SurgeLeftOver", message))
    if causes:
        return condition(
            names.PROGRESSING,
            False,
            causes[0].reason,
            "\n".join(dict.fromkeys(blocker.message for blocker in causes[:5])),
        )
    if not moving:
        return condition(names.PROGRESSING, True, "Idle", "No work is due")
    notes = [
        blocker.message
        for blocker in (*stuck[:3], *admissions.blockers)
        if blocker.reason in ("OperationStuck", "NodesSkipped")
    ]
    return condition(names.PROGRESSING, True, _WORKING, "\n".join(notes))


def _left_over(group: Group, members: Sequence[GroupNode]) -> list[str]:
    extra = slots.extra(group, members)
    return [one.name for one in members if one.uid in extra and not one.record.action]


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
