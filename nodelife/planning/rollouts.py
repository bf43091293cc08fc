"""Planning a group's rollout, as if `nodelife roll` were run now."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.nodes import cluster_id
from lifecycle.kube.policies import fetch_fleet, fetch_groups
from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.groups import Fleet, Group, Roll
from lifecycle.model.holds import options_from
from lifecycle.model.objects import Node
from lifecycle.model.operation import Member, Want
from lifecycle.model.policy import ProviderSpec
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.text import some
from lifecycle.model.view import NEXT_IN_LINE, Seat
from lifecycle.model.workloads import Contents
from lifecycle.rules import slots
from lifecycle.rules.amounts import max_unavailable, rounded_up
from lifecycle.rules.fates import Treatment
from lifecycle.rules.forecast import Finding, fates_on, forecast
from lifecycle.rules.gates import closed_gate, control_plane_wait
from lifecycle.rules.order import update_order, with_budgets
from lifecycle.rules.standing import standing_of
from nodelife.cli.common import settings
from nodelife.cli.targets import all_nodes
from nodelife.planning.drains import contents_by_node
from nodelife.planning.guests import Guests


class Turn(Struct, frozen=True):
    node: str
    zone: str
    evictions: int
    causes: tuple[str, ...]


class RolloutPlan(Struct, frozen=True, rename="camel"):
    group: str
    members: int = 0
    max_unavailable: int = 0
    max_surge: int = 0
    order: tuple[Turn, ...] = ()
    findings: tuple[Finding, ...] = ()
    likely_seconds: float | None = None
    past_updates: int = 0


def plan_rollout(api: Api, group: Group, unapplied: Sequence[Group], *, everything: bool) -> RolloutPlan:
    if group.problem:
        return RolloutPlan(group.name, findings=(Finding(group.name, "InvalidSpec", group.problem, True),))
    now, fleet = datetime.now(UTC), fetch_fleet(api)
    groups = {one.name: one for one in (*fetch_groups(api), *unapplied)}
    nodes = all_nodes(api, group.spec.selector)
    rolling = _as_if_rolling(group, now, everything)
    seats = [_seat(node, tuple((groups | {group.name: rolling}).values()), now) for node in nodes]
    findings = list(_about_the_group(group, fleet, seats, now))

    due = {seat.name: seat for seat in seats if seat.member.want is Want.UPDATE and not seat.member.skip}
    contents = contents_by_node(api, [node for node in nodes if node.name in due], [group.spec.drain])
    options, evictions = options_from(group.spec.drain), {}
    guests = Guests(api, [node for node in nodes if node.name in due], now)
    for node in (node for node in nodes if node.name in due):
        plan = guests.added_to(forecast(node, guests.without_signal(node, contents[node.name]), options, now))
        findings += [replace(one, subject=f"{node.name}: {one.subject}") for one in plan.findings]
        if not any(finding.blocks for finding in plan.findings):
            evictions[node.name] = sum(pod.wave is not None and pod.fate != Treatment.LEAVING for pod in plan.pods)
        full = {budget.key for budget in contents[node.name].budgets if not budget.room}
        if any(full.intersection(pod.budgets) for pod in plan.pods):
            due[node.name] = replace(due[node.name], member=replace(due[node.name].member, would_stall=True))
    ordered = _in_order(group, [due[name] for name in evictions], seats, contents, now)
    order = tuple(Turn(seat.name, seat.zone, evictions[seat.name], seat.member.causes) for seat in ordered)
    findings += _about_the_control_plane(api, group, ordered)
    width, surge = _pace(group, fleet, len(seats))
    median, past = _past_updates(api, group.name) if order else (None, 0)
    likely = None if median is None else round(median * _rounds(group, ordered, width + surge), 1)
    return RolloutPlan(group.name, len(seats), width, surge, order, tuple(findings), likely, past)


def _pace(group: Group, fleet: Fleet, size: int) -> tuple[int, int]:
    """How many nodes go at once, and how many more by surge, within the fleet's cap."""
    rollout = group.spec.rollout
    width, surge = max_unavailable(rollout.max_unavailable, size), rounded_up(rollout.max_surge, size)
    if fleet.resource is None or fleet.spec.max_unavailable is None:
        return width, surge
    cap = max_unavailable(fleet.spec.max_unavailable, max(size, fleet.resource.status.nodes))
    return min(width, cap), min(surge, max(0, cap - width))


def _rounds(group: Group, ordered: list[Seat], at_once: int) -> int:
    alone = max(1, sum(seat.is_control_plane for seat in ordered))
    zones = Counter(seat.zone if group.spec.rollout.one_zone_at_a_time else "" for seat in ordered[alone:])
    return alone + sum(math.ceil(nodes / max(1, at_once)) for nodes in zones.values())


def _about_the_control_plane(api: Api, group: Group, ordered: list[Seat]) -> Iterator[Finding]:
    if ordered and ordered[0].is_control_plane:
        first, provider = ordered[0], group.spec.provider
        everyone = api.items(paths.NODES, Node, {"labelSelector": names.CONTROL_PLANE})
        others = [
            (node.name, node.is_ready and not node.spec.unschedulable) for node in everyone if node.uid != first.uid
        ]
        if wait := control_plane_wait(others, ends_machine=provider is not None and provider.updates_by_replacing):
            yield Finding(first.name, wait.reason, wait.message, wait.is_stuck)


def _in_order(
    group: Group, due: list[Seat], everyone: list[Seat], contents: Mapping[str, Contents], now: datetime
) -> list[Seat]:
    """The service chooses among those that are next in line by age, so the plan looks no further ahead."""

    def weighed(seat: Seat) -> Seat:
        fates = fates_on(contents[seat.name], options_from(group.spec.drain), now)
        return replace(seat, member=with_budgets(seat.member, fates, contents[seat.name]))

    line = update_order(group, due, everyone)
    choosable = sum(seat.is_control_plane for seat in line) + NEXT_IN_LINE
    return [*update_order(group, list(map(weighed, line[:choosable])), everyone), *line[choosable:]]


def _as_if_rolling(group: Group, now: datetime, everything: bool) -> Group:
    """What would stop the roll as a whole is reported apart, so that the order shows all the same."""
    metadata = group.resource.metadata
    annotations = {key: value for key, value in metadata.annotations.items() if key != names.ABORTED}
    return Group(
        replace(group.resource, metadata=replace(metadata, annotations=annotations)),
        replace(group.spec, provider=group.spec.provider or ProviderSpec()),
        replace(group.roll, only=()) if group.roll and group.roll.all and not everything else Roll(now, everything),
    )


def _seat(node: Node, groups: tuple[Group, ...], now: datetime) -> Seat:
    member: Member = standing_of(NodeSnapshot(now, node.name, node.uid, node, groups), node).member
    return Seat(node.uid, node.name, node.labels, node.created_at, node.is_ready, node.spec.unschedulable, member)


def _about_the_group(group: Group, fleet: Fleet, seats: list[Seat], now: datetime) -> Iterator[Finding]:
    due = [seat for seat in seats if seat.member.want is Want.UPDATE]
    if not seats:
        yield Finding(group.name, "NoMembers", "its selector matches no node")
    if overlapping := [seat for seat in seats if len(seat.member.groups) > 1]:
        yield Finding(
            some(seat.name for seat in overlapping), "OverlappingGroups", overlapping[0].member.problems[-1], True
        )
    if due and group.spec.provider is None:
        yield Finding(group.name, "NoProvider", "nodes are only reported until spec.provider is set", True)
    if due and group.spec.hooks.post_action and (provider := group.spec.provider) and provider.updates_by_replacing:
        yield Finding(group.name, "HookMayBeLost", "a postAction hook holds nothing back once its Node is deleted")
    gate = closed_gate(Want.UPDATE, group, fleet, now)
    free = [seat for seat in due if not seat.member.skip]
    budget = slots.group_budget(group, seats, len(seats))
    spent = budget.wait(free[0], Want.UPDATE) if free and slots.unavailable(seats) else None
    for wait in filter(
        None, [gate.wait if gate else None, slots.meltdown(group, seats, len(seats)), spent] if due else []
    ):
        yield Finding(group.name, wait.reason, wait.message, wait.is_stuck)
    for seat in (seat for seat in due if seat.member.skip):
        yield Finding(seat.name, "NodeSkipped", f"skipped: {seat.member.skip}")


def _past_updates(api: Api, group: str) -> tuple[float | None, int]:
    """The plan needs only the cluster, so without a database it goes without a duration."""
    if not (url := settings().database_url):
        return None, 0
    from lifecycle.store.database import Store, connect
    from lifecycle.store.migrate import check_schema
    from lifecycle.store.operations import typical_update

    try:
        check_schema(engine := connect(url))
        with Store(engine, cluster_id(api)).statements() as tx:
            return typical_update(tx, group)
    except NodelifeError:
        return None, 0
