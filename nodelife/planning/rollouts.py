"""Planning a group's rollout, as if `nodelife roll` were run now."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct, field
from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.nodes import cluster_id, server_version
from lifecycle.kube.policies import fetch_fleet, fetch_groups
from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.formats import UnreadableError
from lifecycle.model.groups import Fleet, Group, Roll
from lifecycle.model.holds import options_from
from lifecycle.model.objects import Node
from lifecycle.model.operation import NodeRecord, Plan, RequestedAction
from lifecycle.model.policy import DrainRule, Updates
from lifecycle.model.provider import Capabilities, Provider
from lifecycle.model.snapshot import GroupMemory, GroupSnapshot, NodeSnapshot
from lifecycle.model.text import join_truncated
from lifecycle.model.view import NEXT_IN_LINE, GroupNode, group_node_of
from lifecycle.rules.drain.dry_run import WAIT_COMPLETED, Finding, NodePlan, WorkloadPlan, distinct
from lifecycle.rules.drain.pod_filters import PodAction
from lifecycle.rules.drain.second_drain import second_drain_blockers
from lifecycle.rules.node.evaluate import evaluate_node
from lifecycle.rules.operation import local_volumes
from lifecycle.rules.rollout.admission import proposal_for
from lifecycle.rules.rollout.amounts import max_unavailable, rounded_up
from lifecycle.rules.rollout.order import update_order, with_budgets
from lifecycle.rules.safety import gates
from lifecycle.rules.safety.check import Census
from lifecycle.rules.safety.table import vetoes
from nodelife.cli.common import settings
from nodelife.planning.capacity import Capacity
from nodelife.planning.survey import FEW_NODES, Survey, read_all_pods

MOST_WITHOUT_ROOM = 20  # nodes to warn of; each costs a search of the whole cluster


class Turn(Struct, frozen=True):
    node: str
    zone: str
    evictions: int
    drift_reasons: tuple[str, ...] = field(name="causes")


class RolloutPlan(Struct, frozen=True, rename="camel"):
    group: str
    members: int = 0
    max_unavailable: int = 0
    max_surge: int = 0
    order: tuple[Turn, ...] = ()
    findings: tuple[Finding, ...] = ()
    likely_seconds: float | None = None
    past_updates: int = 0
    workloads: tuple[WorkloadPlan, ...] = ()
    rules: tuple[DrainRule, ...] = ()


def plan_rollout(api: Api, group: Group, unapplied: Sequence[Group], *, everything: bool) -> RolloutPlan:
    if group.problem:
        return RolloutPlan(group.name, findings=(Finding(group.name, "InvalidSpec", group.problem, True),))
    now, fleet = api.present(), fetch_fleet(api)
    groups = {one.name: one for one in (*fetch_groups(api), *unapplied)}
    status = group.resource.status
    if status.nodes - status.up_to_date_nodes * (not everything) > FEW_NODES:
        read_all_pods(api)  # begun now, so that they arrive while the nodes are read
    nodes = api.cached_items(paths.NODES, Node, {"labelSelector": str(group.spec.selector)})
    rolling = _as_if_rolling(group, now, everything)
    members = [_group_node(node, tuple((groups | {group.name: rolling}).values()), now) for node in nodes]
    findings = list(_about_the_group(group, members))

    due = {
        member.name: member
        for member in members
        if member.record.action is RequestedAction.UPDATE and not member.record.skip
    }
    outside = api.cached_items(paths.NODES, Node, _outside(group)) if due else []
    median, past = _past_updates(api, group.name) if due else (None, 0)
    moving = [node for node in nodes if node.name in due]
    survey = Survey(api, moving, dict.fromkeys(due, options_from(group.spec.drain)), now)
    plans = _plan_nodes(survey, group, moving, [*nodes, *outside])
    findings += [replace(one, subject=f"{plan.node}: {one.subject}") for plan in plans for one in plan.findings]
    going = [plan for plan in plans if not any(one.blocks or one.reason == WAIT_COMPLETED for one in plan.findings)]
    evictions = {
        plan.node: sum(pod.wave is not None and pod.decision != PodAction.LEAVING for pod in plan.pods)
        for plan in going
    }
    ordered = _in_order(group, [due[plan.node] for plan in going], members, survey)
    order = tuple(
        Turn(member.name, member.zone, evictions[member.name], member.record.drift_reasons) for member in ordered
    )
    if first := ordered or list(due.values()):
        size = max(len(members), fleet.resource.status.nodes if fleet.resource else 0)
        memory = GroupMemory(rolling.revision(Fleet()))
        snapshot = GroupSnapshot(
            now, group, fleet, tuple(members), (), size, memory=memory, groups=tuple(groups.values())
        )
        findings += _vetoes(api, snapshot, first, outside)
    findings += _closed_gates(api, group)
    width, surge = _pace(group, fleet, len(members))
    likely = None if median is None or not order else round(median * _rounds(group, ordered, width + surge), 1)
    workloads, rules = _workloads(going, width + surge), distinct(rule for plan in plans for rule in plan.rules)
    return RolloutPlan(group.name, len(members), width, surge, order, tuple(findings), likely, past, workloads, rules)


def _plan_nodes(survey: Survey, group: Group, due: Sequence[Node], everyone: Sequence[Node]) -> list[NodePlan]:
    capacity = Capacity({node.name: node for node in everyone}.values(), survey.pods_on)
    plans, without_room = [], 0
    for node in due:
        plan, findings = survey.plan(node, survey.dips(node)), survey.outages(node)
        findings += second_drain_blockers(group.provider, survey.decisions[node.name], survey.node_workloads[node.name])
        if without_room < MOST_WITHOUT_ROOM and not group.spec.rollout.surges:  # a surge machine brings room
            capacity.forget_placements()
            findings += (no_room := survey.lack_of_room(node, capacity))
            without_room += bool(no_room)
        volumes = survey.volumes[node.name]
        are_at_stake = volumes and local_volumes.are_at_stake(node, group, RequestedAction.UPDATE)
        if are_at_stake and (loss := local_volumes.loss_of(volumes, group, RequestedAction.UPDATE)):
            findings.append(Finding("its machine", loss.reason, loss.message, True))
        plans.append(replace(plan, findings=(*plan.findings, *findings)))
    return plans


def _outside(group: Group) -> dict[str, str]:
    """A query that spares reading the members again, where one requirement is all that makes a member."""
    selector = group.spec.selector
    if len(selector.match_labels) != 1 or selector.match_expressions:
        return {}
    return {"labelSelector": str(selector).replace("=", "!=")}


def _workloads(plans: Sequence[NodePlan], at_once: int) -> tuple[WorkloadPlan, ...]:
    """The lowest that each could get, if the nodes with most of its pods went together."""
    by_name = defaultdict(list)
    for one in (one for plan in plans for one in plan.workloads):
        by_name[one.workload].append(one)

    def combined(own: list[WorkloadPlan]) -> WorkloadPlan:
        worst = min(own, key=lambda one: (one.fewest_ready, -one.moving))
        together = sum(heapq.nlargest(max(1, at_once), (one.moving for one in own)))
        fewest = worst.ready - min(worst.may_be_down, together)
        return replace(worst, moving=sum(one.moving for one in own), fewest_ready=fewest)

    return tuple(combined(own) for _, own in sorted(by_name.items()))


def _pace(group: Group, fleet: Fleet, size: int) -> tuple[int, int]:
    """How many nodes go at once, and how many more by surge, within the fleet's cap."""
    rollout = group.spec.rollout
    width, surge = max_unavailable(rollout.max_unavailable, size), rounded_up(rollout.max_surge, size)
    if fleet.resource is None or fleet.spec.max_unavailable is None:
        return width, surge
    cap = max_unavailable(fleet.spec.max_unavailable, max(size, fleet.resource.status.nodes))
    return min(width, cap), min(surge, max(0, cap - width))


def _rounds(group: Group, ordered: list[GroupNode], at_once: int) -> int:
    alone = max(1, sum(member.is_control_plane for member in ordered))
    zones = Counter(member.zone if group.spec.rollout.one_zone_at_a_time else "" for member in ordered[alone:])
    return alone + sum(math.ceil(nodes / max(1, at_once)) for nodes in zones.values())


def _vetoes(api: Api, snapshot: GroupSnapshot, ordered: list[GroupNode], everyone: Sequence[Node]) -> Iterator[Finding]:
    """What the safety checks say of the first node, if the roll were asked for now."""
    group, groups = snapshot.group, snapshot.groups
    assert group is not None
    own = {member.uid for member in snapshot.members}
    others = (node for node in everyone if node.uid not in own)
    notable = (node for node in others if node.is_control_plane or node.spec.unschedulable or not node.is_ready)
    census = Census(
        replace(
            snapshot,
            other_nodes=tuple(_group_node(node, groups, snapshot.now) for node in notable),
            server_version=server_version(api) if group.spec.up_to_date.kubelet_version else "",
        )
    )
    has_control_plane = ordered[0].is_control_plane
    proposal = proposal_for(census, ordered[0], RequestedAction.UPDATE)
    if group.spec.rollout.surges and not has_control_plane and proposal.plan is Plan.UPDATE:
        proposal = replace(proposal, plan=Plan.SURGE_REPLACE, adds_a_machine=True)
    for veto in (one for one in vetoes(proposal) if one.blocker.reason != gates.ASKING):
        subject = group.name if veto.is_for_all else ordered[0].name
        yield Finding(subject, veto.blocker.reason, veto.blocker.message, veto.blocker.is_stuck)


def _closed_gates(api: Api, group: Group) -> Iterator[Finding]:
    if not group.spec.rollout.gates:
        return
    from lifecycle.gates.asking import closed_gates

    for one in closed_gates(api, group.spec.rollout.gates):
        here = " (asked from here, and as you; the service may fare better)" * one.is_broken
        yield Finding(group.name, gates.CLOSED, f"{one}{here}")


def _in_order(group: Group, due: list[GroupNode], everyone: list[GroupNode], survey: Survey) -> list[GroupNode]:
    """The service chooses among those that are next in line by age, so the plan looks no further ahead."""
    weighed = {
        member.name: replace(
            member,
            record=with_budgets(member.record, survey.decisions[member.name], survey.node_workloads[member.name]),
        )
        for member in due
    }
    by_age = [replace(member, record=replace(member.record, budgets=())) for member in weighed.values()]
    line = update_order(group, by_age, everyone)
    choosable = sum(member.is_control_plane for member in line) + NEXT_IN_LINE
    return [*update_order(group, [weighed[member.name] for member in line[:choosable]], everyone), *line[choosable:]]


def _as_if_rolling(group: Group, now: datetime, everything: bool) -> Group:
    """What would stop the roll as a whole is reported apart, so that the order shows all the same."""
    metadata = group.resource.metadata
    annotations = {key: value for key, value in metadata.annotations.items() if key != names.ABORTED}
    return Group(
        replace(group.resource, metadata=replace(metadata, annotations=annotations)),
        group.spec,
        group.provider or Provider("", {}, Capabilities()),
        replace(group.roll, only=()) if group.roll and group.roll.all and not everything else Roll(now, everything),
    )


def _group_node(node: Node, groups: tuple[Group, ...], now: datetime) -> GroupNode:
    try:
        record = evaluate_node(NodeSnapshot(now, node.name, node.uid, node, groups), node).record
    except UnreadableError as error:
        record = NodeRecord(action=RequestedAction.UPDATE, skip=str(error))
    return group_node_of(node, record)


def _about_the_group(group: Group, members: list[GroupNode]) -> Iterator[Finding]:
    due = [member for member in members if member.record.action is RequestedAction.UPDATE]
    if not members:
        yield Finding(group.name, "NoMembers", "its selector matches no node")
    if overlapping := [member for member in members if len(member.record.groups) > 1]:
        yield Finding(
            join_truncated(member.name for member in overlapping),
            "OverlappingGroups",
            overlapping[0].record.problems[-1],
            True,
        )
    if due and group.provider is None:
        yield Finding(group.name, "NoProvider", "nodes are only reported until spec.provider is set", True)
    if (
        due
        and group.spec.hooks.post_action
        and group.provider
        and group.provider.capabilities.updates is Updates.REPLACE
    ):
        yield Finding(group.name, "HookMayBeLost", "a postAction hook holds nothing back once its Node is deleted")
    for member in (member for member in due if member.record.skip):
        yield Finding(member.name, "NodeSkipped", f"skipped: {member.record.skip}")


def _past_updates(api: Api, group: str) -> tuple[float | None, int]:
    """The plan needs only the cluster, so without a database it goes without a duration."""
    if not (url := settings().database_url):
        return None, 0
    from lifecycle.store.connections import connect
    from lifecycle.store.database import Store
    from lifecycle.store.migrate import check_schema
    from lifecycle.store.operations import typical_update

    try:
        check_schema(engine := connect(url))
        with Store(engine, cluster_id(api)).statements() as tx:
            return typical_update(tx, group)
    except NodelifeError:
        return None, 0
