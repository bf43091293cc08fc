"""The fleet at a glance: what needs a person, what is under way, each group by zone, and what just changed."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from lifecycle.model import names, work
from lifecycle.model.groups import Group
from lifecycle.model.operation import Health, Kind, Phase, RequestedAction
from lifecycle.model.text import count, digest
from lifecycle.store.database import Store
from lifecycle.store.history import operations, present, search
from lifecycle.store.history.operations import Summary
from lifecycle.store.history.present import Asker, NodeNow
from nodelife.history.wording import who
from nodelife.web.liveness import liveness

STATES = ("stuck", "failed", "preserved", "skipped", "down", "working", "held", "in-service")  # most urgent first
NAMED_NODES = 6  # in a zone; of a larger one, only nodes out of service are named
CHANGES, CHANGES_WITHIN = 8, timedelta(hours=24)
_GROUP_TROUBLES = ("InvalidSpec", "ProviderNotReady", "NoProvider", "TooManyUnhealthy")


@dataclass(frozen=True)
class Trouble:
    kind: str
    name: str
    what: str
    message: str
    since: datetime | None = None
    operation_id: str | None = None
    reason: str | None = None  # the same for operations that wait for the same sort of thing

    @property
    def key(self) -> str:
        """The same from one refresh to the next. Of two kinds, an object can have several."""
        which = self.message if self.what in ("bad request", "rollout halted") else ""
        return digest(f"{self.kind}/{self.name}/{self.what}/{which}")


@dataclass(frozen=True)
class Zone:
    zone: str
    counts: dict[str, int]
    named: list[NodeNow]


@dataclass(frozen=True)
class GroupNow:
    name: str
    state: str
    message: str
    out_of_date: int
    counts: dict[str, int]
    zones: list[Zone]


@dataclass(frozen=True)
class Overview:
    warnings: list[str]
    counts: dict[str, int]  # each node once, under its state
    not_ready: int  # whatever their state
    cordoned: int
    troubles: list[Trouble]
    under_way: list[Summary]
    zones: dict[str, dict[str, int]]  # counts over all groups
    groups: list[GroupNow]
    changes: list[search.Row]  # newest first


def overview(store: Store) -> Overview:
    nodes, unfinished = present.nodes(store), operations.under_way(store)
    groups = {group.name: group for _, group in present.groups(store)}
    members: dict[str, list[NodeNow]] = defaultdict(list, {name: [] for name in groups})
    for node in by_urgency(nodes):
        members[node.node_group].append(node)
    cards = [_group(name, groups.get(name), of_group) for name, of_group in members.items()]
    return Overview(
        warnings=liveness(store).warnings,
        counts=_counts(nodes),
        not_ready=sum(not node.is_ready for node in nodes),
        cordoned=sum(node.is_cordoned for node in nodes),
        troubles=list(_troubles(store, nodes, list(groups.values()), unfinished)),
        under_way=[one for one in unfinished if not one.is_stuck and not is_at_rest(one)],
        zones={zone: _counts(inside) for zone, inside in _by_zone(nodes)},
        groups=sorted(cards, key=_urgency),
        changes=search.newest(store, search.notable(datetime.now(UTC) - CHANGES_WITHIN), CHANGES),
    )


def _urgency(group: GroupNow) -> tuple[bool, int, str]:
    worst = next((place for place, state in enumerate(STATES) if group.counts[state]), len(STATES))
    return group.state != "Halted", worst, group.name or "~"


def varied(troubles: list[Trouble], most: int) -> list[Trouble]:
    """One of each sort before a second of any, so that a flood of one trouble hides no other. Keeps their order."""
    seen: Counter[tuple[str, str | None]] = Counter()
    turns = []
    for place, trouble in enumerate(troubles):
        seen[trouble.what, trouble.reason] += 1
        turns.append((seen[trouble.what, trouble.reason], place))
    return [troubles[place] for place in sorted(place for _, place in sorted(turns)[:most])]


def by_urgency(nodes: list[NodeNow]) -> list[NodeNow]:
    return sorted(nodes, key=lambda node: STATES.index(node.state))


def is_at_rest(operation: Summary) -> bool:
    """It has done its work, and lasts until someone lets go."""
    return operation.phase in (Phase.CORDONED, Phase.DRAINED) and operation.kind in (
        Kind.DRAIN,
        Kind.PRESERVE,
        Kind.TRIGGER,
    )


def _counts(nodes: list[NodeNow]) -> dict[str, int]:
    found = Counter(node.state for node in nodes)
    return {state: found[state] for state in STATES}


def _by_zone(nodes: list[NodeNow]) -> list[tuple[str, list[NodeNow]]]:
    by_zone = defaultdict(list)
    for node in nodes:
        by_zone[node.zone].append(node)
    return sorted(by_zone.items())


def group_now(store: Store, name: str) -> GroupNow:
    group = next((group for _, group in present.groups(store) if group.name == name), None)
    return _group(name, group, by_urgency(present.nodes(store, group=name)))


def _group(name: str, group: Group | None, nodes: list[NodeNow]) -> GroupNow:
    zones = []
    for zone, inside in _by_zone(nodes):
        worth_naming = [node for node in inside if len(inside) <= NAMED_NODES or node.state != "in-service"]
        zones.append(Zone(zone, _counts(inside), worth_naming[:NAMED_NODES]))
    state, message = _standing(group) if group else ("", "")
    return GroupNow(name, state, message, sum(bool(node.out_of_date) for node in nodes), _counts(nodes), zones)


def _standing(group: Group) -> tuple[str, str]:
    progressing = group.resource.status.condition(names.PROGRESSING)
    message = progressing.message if progressing and progressing.reason != "Idle" else ""
    if group.halts:
        return "Halted", message
    if group.is_paused:
        return "Aborted" if group.is_aborted else "Paused", message
    if progressing is None or progressing.reason == "Idle":
        return "", ""
    return "Working" if progressing.is_true else "Waiting", message


def _troubles(store: Store, nodes: list[NodeNow], groups: list[Group], unfinished: list[Summary]) -> Iterator[Trouble]:
    stuck = {str(one.id): one for one in unfinished if one.is_stuck}
    for group in groups:
        for halt in group.halts:
            if halt.operation not in stuck:
                yield Trouble(work.NODE_GROUP, group.name, "rollout halted", f"{halt.node}: {halt.cause}")
        found = group.resource.status.condition(names.PROGRESSING)
        if found and found.reason in _GROUP_TROUBLES:
            yield Trouble(work.NODE_GROUP, group.name, "cannot go on", found.message, found.last_transition_time)
    yield from node_troubles(store, nodes, groups)
    for key, one in stuck.items():
        what = f"{one.kind} {'halted' if one.phase == Phase.HALTED else 'stuck'}"
        yield Trouble(work.NODE, one.node, what, one.blocker or "", one.waiting_since, key, one.wait_reason)
    shown = {one.node for one in stuck.values() if one.wait_reason == "Failing"}
    for failure in present.failures(store):
        is_shown = failure.kind == work.NODE and failure.name in shown
        if failure.attempts >= work.FAILURES_TO_REPORT and not is_shown:
            message = f"{count(failure.attempts, 'failure')} in a row: {failure.error}"
            yield Trouble(failure.kind, failure.name, "pass failing", message)
    for node in nodes:
        yield from (Trouble(work.NODE, node.node, "bad request", problem) for problem in node.problems)


def node_troubles(store: Store, nodes: list[NodeNow], groups: list[Group]) -> Iterator[Trouble]:
    """Nodes that have failed, are preserved or are skipped, with who asked and why."""
    with_skips = {node.node_group for node in nodes if node.passed_over}
    rollers = {group.name: _roller(store, group) for group in groups if group.name in with_skips}
    for node in by_urgency(nodes):
        if node.health == Health.FAILED and node.state != "working":
            yield Trouble(work.NODE, node.node, "failed", node.failed_because or "It has been unhealthy for too long")
        if node.is_preserved:
            yield Trouble(work.NODE, node.node, "preserved", f"Asked by {_named(node.preserved_by or Asker())}")
        if node.passed_over:
            asker = rollers.get(node.node_group) if node.wants == RequestedAction.UPDATE else node.terminated_by
            asked = f"\nAsked to {node.wants} by {_named(asker)}" if asker and node.wants else ""
            yield Trouble(work.NODE, node.node, "skipped", node.passed_over + asked)


def _roller(store: Store, group: Group) -> Asker | None:
    if not (actor := group.roll and group.roll.actor()):
        return None
    sql = "kind = 'NodeGroup' AND name = :name AND username = :user"
    signed = search.newest(store, search.Where().also(sql, name=group.name, user=actor.user), 1)
    return Asker(actor.name, actor.kind, actor.reason, actor.user, any(row.is_verified for row in signed))


def _named(asker: Asker) -> str:
    return who(asker.name, asker.kind, asker.reason, asker.user, asker.is_verified)
