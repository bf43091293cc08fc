"""The last look before an automatic operation touches its node."""

from datetime import timedelta

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.groups import Group
from lifecycle.model.holds import DrainOptions, options_from
from lifecycle.model.operation import Kind, Operation, Phase, Want
from lifecycle.model.policy import Start
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import Look, LookAtWorkloads, Move, either
from lifecycle.model.text import some
from lifecycle.model.workloads import Contents
from lifecycle.rules import local_volumes
from lifecycle.rules.dips import dips_of, moving, outages, staying
from lifecycle.rules.fates import Fate, Treatment
from lifecycle.rules.forecast import blocker_of, budgets_asked, fates_on
from lifecycle.rules.gates import closed_gate, provider_of
from lifecycle.rules.order import with_budgets
from lifecycle.rules.phases import enter, halt, wait_for
from lifecycle.rules.standing import Standing
from lifecycle.rules.triggers import is_final, mark_of, want_of

RELAPSE_TIME = timedelta(hours=1)


def is_in_preflight(standing: Standing, operation: Operation | None) -> bool:
    if operation is None or operation.kind is Kind.DRAIN or operation.phase is not Phase.STARTING:
        return False
    return not mark_of(standing, operation) and not is_final(standing, operation)


def surveyed(snapshot: NodeSnapshot, standing: Standing) -> Standing | Look | LookAtWorkloads:
    """Add what only a closer look shows: blockers known in advance, and the budgets that a drain would draw on."""
    member, group, operation = standing.member, standing.group, snapshot.operation
    is_starting = is_in_preflight(standing, operation)
    is_queued = operation is None or operation.kind in (Kind.DRAIN, Kind.PRESERVE)
    if member.want is None and member.last_look_blocker:
        return replace(standing, member=replace(member, last_look_blocker=""))
    if group is None or member.want is None or member.skip or not (is_queued or is_starting):
        return standing

    problem, blockers, fates = "", "", []
    options = options_from(group.spec.drain)
    if provider_of(group, member.want) and (is_starting or member.provider_problem):
        if snapshot.provider_problem is None:
            return Look.PROVIDER
        problem = snapshot.provider_problem
    if member.want in (Want.UPDATE, Want.REPAIR):  # a repair cannot be put back, so it must not begin in vain
        if snapshot.contents is None:
            return Look.CONTENTS
        fates = fates_on(standing.node, snapshot.contents, options, snapshot.now)
        blockers = _blockers(fates, options, snapshot.contents)
    if member.want is Want.UPDATE and snapshot.contents:
        is_recount = snapshot.member.want is Want.UPDATE and not snapshot.member.skip
        member = with_budgets(member, fates, snapshot.contents, is_recount=is_recount)
    # This reads far more, so it is not done for every node in the queue.
    last_look = _last_look(snapshot, standing, group, fates) if is_starting or member.last_look_blocker else ""
    if not isinstance(last_look, str):
        return last_look
    member = replace(
        member, provider_problem=problem, last_look_blocker=last_look, skip=problem or blockers or last_look
    )
    topics = {work.pods_on(snapshot.name), *(work.workload(fate.pod.workload) for fate in fates if last_look)}
    again = work.Next(topics=frozenset(topics), is_waiting=True)
    return replace(standing, member=member, next=either(standing.next, again) if member.skip else standing.next)


def _blockers(fates: list[Fate], options: DrainOptions, contents: Contents) -> str:
    found = (blocker_of(fate, budgets_asked(fate, options, contents)) for fate in fates)
    running = [f"pod {fate.pod.key}: {fate.why}" for fate in fates if fate.treatment is Treatment.WAIT]
    return some([f"pod {one.subject}: {one.message}" for one in found if one] or running, 2)


def _last_look(
    snapshot: NodeSnapshot, standing: Standing, group: Group, fates: list[Fate]
) -> str | Look | LookAtWorkloads:
    """The volumes that would be lost, or the workloads that could not spare their pods here."""
    node, want, volumes = standing.node, standing.member.want, snapshot.local_volumes
    are_at_stake = local_volumes.are_at_stake(node, group, want)
    if volumes is None and (are_at_stake or any(fate.pod.claims for fate in fates)):
        return Look.LOCAL_VOLUMES
    if are_at_stake and (loss := local_volumes.loss_of(volumes or (), group, want)):
        return loss.message
    options, contents = options_from(group.spec.drain), snapshot.contents or Contents()
    left = staying(node, fates, contents)
    if unread := {*moving(node, fates), *left} - snapshot.workloads.keys():
        return LookAtWorkloads(frozenset(unread))
    dips = dips_of(node, fates, options, contents, snapshot.workloads, volumes or ())
    found = [f"{dip.workload.name}: {dip.blocker}" for dip in dips if dip.blocker]
    found += [f"pod {pod.key} stays on it, but {wait.message}" for pod, wait in outages(left, snapshot.workloads)]
    return some(found, 2)


def preflight(snapshot: NodeSnapshot, standing: Standing, operation: Operation) -> Move | None:
    """None if the operation may begin."""
    now, group = snapshot.now, standing.group
    if gate := closed_gate(want_of(operation), group, snapshot.fleet, now):
        if snapshot.policies_are_fresh:  # the group's pass has not seen it yet, and would only start this again
            return wait_for(operation, gate.wait, now, work.POLICIES)
        return enter(operation, Phase.CANCELLED, now, gate.wait.message)
    if not snapshot.policies_are_fresh:
        return Move(operation, Look.POLICIES)
    if group and want_of(operation) is Want.UPDATE and (cause := _relapse(snapshot, standing, group)):
        return halt(operation, cause, now)
    return None


def _relapse(snapshot: NodeSnapshot, standing: Standing, group: Group) -> str:
    """Why updating the node again would be a reboot loop, if it would."""
    previous = snapshot.previous_update
    if previous is None or previous.phase is not Phase.SUCCEEDED or previous.finished_at is None:
        return ""
    if group.spec.rollout.start is Start.AUTOMATIC:
        when, is_too_soon = "within an hour of its update", snapshot.now - previous.finished_at < RELAPSE_TIME
    else:
        when, is_too_soon = "after this roll updated it", group.roll is not None and group.roll.at < previous.started_at
    same = (line for key, line in standing.causes.items() if key in previous.causes and is_too_soon)
    return next((f"out of date again {when}: {line}" for line in same), "")
