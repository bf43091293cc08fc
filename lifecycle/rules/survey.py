"""What only a closer look at a node that wants a slot shows: reasons to skip it, and its place in line."""

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.groups import Group
from lifecycle.model.holds import DrainOptions, options_from
from lifecycle.model.operation import Kind, Slot, Want
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import CheckProvider, Effect, Look, LookAtWorkloads, either
from lifecycle.model.text import some
from lifecycle.model.workloads import Contents
from lifecycle.rules import local_volumes
from lifecycle.rules.dips import dips_of, moving, outages, staying
from lifecycle.rules.fates import Fate, Treatment
from lifecycle.rules.forecast import blocker_of, budgets_asked, fates_on
from lifecycle.rules.operation.plans import step_of
from lifecycle.rules.operation.steps.preflight import Preflight
from lifecycle.rules.order import with_budgets
from lifecycle.rules.providers import provider_of
from lifecycle.rules.standing import Standing


def surveyed(snapshot: NodeSnapshot, standing: Standing) -> Standing | Effect:
    """Add what only a closer look shows: blockers known in advance, and the budgets that a drain would draw on."""
    member, group, operation = standing.member, standing.group, snapshot.operation
    is_starting = operation is not None and issubclass(step_of(operation), Preflight)
    is_queued = operation is None or operation.kind in (Kind.DRAIN, Kind.PRESERVE) or operation.slot is Slot.AWAITED
    if member.want is None and member.last_look_blocker:
        return replace(standing, member=replace(member, last_look_blocker=""))
    if group is None or member.want is None or member.skip or not (is_queued or is_starting):
        return standing

    problem, blockers, fates = "", "", []
    options = options_from(group.spec.drain)
    if provider_of(group, member.want) and (is_starting or member.provider_problem):
        if snapshot.provider_problem is None:
            return CheckProvider(needs_successor=member.want is Want.UPDATE)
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
