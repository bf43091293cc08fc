"""What wakes what: for each change that the watcher sees, the work that is due and the topics that fire."""

from collections.abc import Iterable, Sequence

from lifecycle.model import work
from lifecycle.model.groups import Group, groups_of
from lifecycle.model.objects import has_control_plane_role
from lifecycle.model.view import NodeView
from lifecycle.model.work import Key, Wakes
from lifecycle.model.workloads import Pod, PodDisruptionBudget
from lifecycle.rules.audit import node_diff
from lifecycle.rules.drain.shortage import fault_of
from lifecycle.rules.rollout import reboot_check


def for_node(
    wakes: Wakes,
    members: set[Key],
    before: NodeView | None,
    after: NodeView | None,
    all_groups: Sequence[Group],
    *,
    is_others_doing: bool,
    has_signs: bool,
) -> None:
    """A member that asks nothing of us goes into `members`, so that many of them at once delay no request.

    So does any node with signs of a neighbour at work, whose pass finds out why.
    """
    sides = [side for side in (before, after) if side]
    key = Key(work.NODE, sides[0].name, sides[0].uid)
    groups = {group.name for side in sides for group in groups_of(side.labels, all_groups)}
    if is_others_doing and any(node_diff.asks_anything(side.facts) for side in sides):
        wakes.add(key)
    elif is_others_doing and (groups or has_signs):
        members.add(key)
    wakes.topics.add(work.node(key.name))
    wakes.topics.update(work.batch(batch_id) for side in sides for batch_id in side.batches)
    if is_others_doing:
        wakes.topics.update(map(work.members_of, groups))
    if _is_control_plane(before) != _is_control_plane(after):
        wakes.topics.add(work.CONTROL_PLANE)
    if _availability(before) != _availability(after):
        wakes.topics.add(work.SLOTS)
        wakes.add_all(map(work.group_key, groups), urgent=False)


def _availability(seen: NodeView | None) -> object:
    """What the safety checks read of a node."""
    return seen and (seen.is_ready, seen.is_cordoned, seen.labels, *map(seen.facts.get, node_diff.SAFETY_FIELDS))


def _is_control_plane(seen: NodeView | None) -> bool:
    return seen is not None and has_control_plane_role(seen.labels)


def for_pod(wakes: Wakes, pod: Pod, *, is_deleted: bool) -> None:
    is_over = is_deleted or pod.is_finished
    if pod.is_detached or pod.is_serving or fault_of(pod):  # it makes room, or says why none comes
        wakes.topics.add(work.workload(pod.workload))
    if not pod.spec.node_name:
        return
    if pod.is_detached and not is_over and not pod.is_deleting:
        wakes.add(Key(work.DETACHED_PODS, pod.spec.node_name), urgent=False)
    if reboot_check.is_check(pod):
        wakes.add(Key(work.REBOOT_CHECK, pod.spec.node_name), urgent=False)
    if is_over or not pod.is_deleting:  # a drain has nothing to do about a pod that only began to leave
        wakes.topics.add(work.pods_on(pod.spec.node_name))


def for_budget(wakes: Wakes, seen: dict[str, object], budget: PodDisruptionBudget, *, is_deleted: bool) -> None:
    """Its status changes several times for each pod that moves, and few of those changes let a drain go on.

    `seen` keeps the gist of each budget between calls.
    """
    before = seen.pop(budget.key, None)
    lacking = max(0, budget.status.desired_healthy - budget.status.current_healthy)
    gist = budget.uid, budget.metadata.generation, budget.is_current, budget.never_allows, lacking
    if not is_deleted:
        seen[budget.key] = gist
    if is_deleted or budget.disruptions_allowed > 0 or gist != before:
        wakes.topics.add(work.budget(budget.key))


def for_group(wakes: Wakes, name: str, *, is_new_request: bool) -> None:
    wakes.add(work.group_key(name), urgent=is_new_request)
    wakes.add(work.FLEET_KEY, urgent=False)
    if is_new_request:
        wakes.topics.add(work.POLICIES)


def for_fleet(wakes: Wakes, groups: Iterable[str], *, is_new_request: bool) -> None:
    wakes.add(work.FLEET_KEY, urgent=False)
    if is_new_request:
        wakes.add_all(map(work.group_key, groups))
        wakes.topics.add(work.POLICIES)
