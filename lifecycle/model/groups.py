"""NodeGroups and the Fleet as they stand in the cluster: spec, requests in annotations, and status."""

import functools
import zoneinfo
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.audit import Actor
from lifecycle.model.decoding import bound_times, decode_annotation
from lifecycle.model.gates import Gate
from lifecycle.model.objects import HasConditions, Object, Part
from lifecycle.model.policy import FleetSpec, GroupSpec, Remedy, Start, Updates
from lifecycle.model.provider import Provider
from lifecycle.model.selector import Selector
from lifecycle.model.signatures import asker, signed, split_signature
from lifecycle.model.spec import Instant, doc, explained
from lifecycle.model.text import digest, duration, parse_rfc3339, slug
from lifecycle.model.triggers import Trigger, TriggerAction


class GroupStatus(HasConditions, frozen=True, omit_defaults=False):
    observed_generation: Annotated[int, doc("The generation that this status describes.")] = 0
    observed_roll: Annotated[str, doc("The time of the `nodelife roll` request that it describes, if any.")] = ""
    nodes: Annotated[int, doc("Members.")] = 0
    ready_nodes: Annotated[int, doc("Members that are Ready.")] = 0
    up_to_date_nodes: Annotated[int, doc("Members that are up to date.")] = 0
    unavailable_nodes: Annotated[int, doc("Members that count against maxUnavailable.")] = 0
    preserved_nodes: Annotated[int, doc("Members that are preserved.")] = 0
    awaiting_approval: Annotated[str, doc("What `nodelife approve` would approve, if anything.")] = ""


class Resource(Object, frozen=True):
    """A NodeGroup or the Fleet before its spec is read, so that one bad spec cannot fail a list."""

    spec: Mapping[str, Any] = {}
    status: GroupStatus = GroupStatus()


class Roll(Part, frozen=True):
    """The request that `nodelife roll` leaves on a group."""

    at: Instant
    all: bool = False
    by: str = ""
    only: tuple[str, ...] = ()  # once all else is done: the nodes that were skipped
    only_since: Instant | None = None
    user: str = ""  # who has signed it

    def __post_init__(self) -> None:
        bound_times(self, "at", "only_since")

    def actor(self, reason: str = "") -> Actor | None:
        label = self.by or self.user
        return asker(label, reason, self.user, f"{self.user} {self.at}") if label else None

    def as_value(self) -> str:
        return signed(self.user, msgspec.to_builtins(replace(self, user="")))

    def as_value_in_place_of(self, value: str) -> str:
        """The admission policy lets another keep a user's signature only on a roll that they have narrowed."""
        is_narrowed = self.as_value().startswith(value.removesuffix("}") + ',"only":')
        return (self if is_narrowed else replace(self, user="")).as_value()


class Halt(Part, frozen=True):
    node: str = ""
    cause: str = ""
    operation: str = ""


def halt_key(node_name: str) -> str:
    return names.HALT_PREFIX + slug(node_name)


def _is_set(resource: Object, annotation: str) -> bool:
    return resource.annotations.get(annotation, "false").strip().lower() != "false"


class Fleet(Struct, frozen=True):
    resource: Resource | None = None
    spec: FleetSpec = FleetSpec()
    problem: str = ""

    @property
    def is_aborted(self) -> bool:
        return self.resource is not None and _is_set(self.resource, names.ABORTED)

    @property
    def is_paused(self) -> bool:
        by_annotation = self.resource is not None and _is_set(self.resource, names.PAUSED)
        return self.spec.paused or by_annotation or self.is_aborted or bool(self.problem)


class Group(Struct, frozen=True, dict=True):
    resource: Resource
    spec: GroupSpec
    provider: Provider | None = None
    roll: Roll | None = None
    problem: str = ""  # while there is one, nothing automatic happens

    @property
    def name(self) -> str:
        return self.resource.name

    def selects(self, labels: Mapping[str, str]) -> bool:
        return not self.spec.selector.is_empty and self.spec.selector.matches(labels)

    @property
    def is_aborted(self) -> bool:
        return _is_set(self.resource, names.ABORTED)

    @property
    def is_paused(self) -> bool:
        return self.spec.paused or _is_set(self.resource, names.PAUSED) or self.is_aborted

    @property
    def halts(self) -> list[Halt]:
        found = sorted(item for item in self.resource.annotations.items() if item[0].startswith(names.HALT_PREFIX))
        return [read_halt(key, value) for key, value in found]

    def is_rolling(self, fleet: Fleet) -> bool:
        """Whether out-of-date members are to be updated."""
        asked = self.roll is not None or self.spec.rollout.start is Start.AUTOMATIC
        able = self.provider is not None and not self.problem
        return asked and able and not is_aborted(self, fleet)

    @property
    def rolls_only(self) -> tuple[str, ...]:
        """The nodes to which its roll has been narrowed, if it has."""
        return self.roll.only if self.roll and self.spec.rollout.start is Start.MANUAL else ()

    @property
    def roll_expires_at(self) -> datetime | None:
        """Nobody expects a node to reboot weeks after their roll, because a pod that blocked it has gone."""
        timeout = duration(self.spec.rollout.skip_timeout)
        return (self.roll.only_since or self.roll.at) + timeout if self.roll and self.rolls_only else None

    def rolls(self, node_name: str) -> bool:
        return not self.rolls_only or node_name in self.rolls_only

    def revision(self, fleet: Fleet) -> str:
        """Changes whenever every member must be looked at again."""
        return self._revisions[self.is_rolling(fleet)]

    @functools.cached_property
    def _revisions(self) -> tuple[str, ...]:
        asked = f"{self.resource.uid} {self.resource.metadata.generation} {self.roll}"
        return tuple(digest(f"{asked} {is_rolling}") for is_rolling in (False, True))


def is_aborted(group: Group | None, fleet: Fleet) -> bool:
    return fleet.is_aborted or (group is not None and group.is_aborted)


def groups_of(labels: Mapping[str, str], groups: Iterable[Group]) -> list[Group]:
    return [group for group in groups if group.selects(labels)]


def parse_group(resource: Resource, read_providers: Callable[[dict[str, Any]], list[Provider]]) -> Group:
    try:
        spec = msgspec.convert(resource.spec, GroupSpec)
        providers = read_providers(spec.provider) if spec.provider else []
    except msgspec.ValidationError as error:
        return Group(resource, GroupSpec(_selector_alone(resource)), problem=f"Invalid spec: {explained(error)}")
    provider = providers[0] if len(providers) == 1 else None
    spec = replace(spec, provider={provider.name: provider.spec}) if provider else spec  # without its defaults
    try:
        roll = read_roll(resource.annotations.get(names.ROLL))
    except msgspec.DecodeError:
        return Group(resource, spec, provider, problem=f"{names.ROLL} is not a time; ask again with `nodelife roll`")
    return Group(resource, spec, provider, roll, _problem(spec, provider))


def read_fleet(resource: Resource | None) -> Fleet:
    try:
        return Fleet(resource, msgspec.convert(resource.spec, FleetSpec)) if resource else Fleet()
    except msgspec.ValidationError as error:
        return Fleet(resource, problem=f"Invalid spec: {explained(error)}")


def _selector_alone(resource: Resource) -> Selector:
    try:
        return msgspec.convert(resource.spec.get("selector"), Selector)
    except msgspec.ValidationError:
        return Selector()


def read_roll(value: str | None) -> Roll | None:
    if value is None:
        return None
    at: datetime | None = parse_rfc3339(value)
    user, unsigned = split_signature(value)
    return Roll(at) if at else replace(decode_annotation(unsigned, Roll), user=user)


def read_halt(key: str, value: str) -> Halt:
    try:
        return decode_annotation(value, Halt)
    except msgspec.DecodeError:  # a person wrote it, and it halts all the same
        return Halt(key.removeprefix(names.HALT_PREFIX), value)


def _problem(spec: GroupSpec, provider: Provider | None) -> str:
    rollout = spec.rollout
    if spec.selector.is_empty:
        return "spec.selector is empty; it must name the group's nodes"
    selectors = [spec.selector, *(s for rule in spec.drain.rules for s in (rule.pod_selector, rule.namespace_selector))]
    if any(one.operator in ("In", "NotIn") and not one.values for s in selectors for one in s.match_expressions):
        return "In and NotIn in a selector need at least one value"
    if spec.provider is not None and provider is None:
        return "spec.provider must name exactly one provider"
    if provider and rollout.surges and not provider.capabilities.can_surge:
        return f"The {provider.name} provider cannot surge; set spec.rollout.maxSurge to 0"
    if rollout.max_unavailable == 0 and not rollout.surges:
        return "spec.rollout.maxUnavailable and maxSurge are both 0, so nothing could ever start"
    if problem := _problem_among(rollout.gates, "spec.rollout.gates") or _problem_among(spec.triggers, "spec.triggers"):
        return problem
    if problem := _beyond_the_provider(spec, provider):
        return problem
    for zone in [one.time_zone for one in rollout.windows] + [one.time_zone for one in rollout.freezes]:
        try:
            zoneinfo.ZoneInfo(zone)
        except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
            return f"Unknown time zone {zone!r}; use an IANA name such as Europe/Berlin"
    if any(freeze.ends_at <= freeze.begins_at for freeze in rollout.freezes):
        return "A freeze in spec.rollout.freezes ends before it begins"
    return ""


def _problem_among(named: Sequence[Gate | Trigger], field: str) -> str:
    is_ambiguous = len({one.name for one in named}) < len(named)
    return next((one.problem for one in named if one.problem), f"Two of {field} have the same name" * is_ambiguous)


def _beyond_the_provider(spec: GroupSpec, provider: Provider | None) -> str:
    remedies, can = spec.health.remediation, provider.capabilities if provider else None
    if len(set(remedies)) < len(remedies) or Remedy.REPLACE in remedies[:-1]:
        return "spec.health.remediation may have each remedy once, and nothing after Replace"
    if spec.health.repair and Remedy.REBOOT in remedies and not (can and can.updates in (None, Updates.REBOOT)):
        return "spec.health.remediation has Reboot, which needs a provider whose update is a reboot"
    if spec.health.repair and Remedy.FENCE in remedies and not (can and can.can_fence):
        return "spec.health.remediation has Fence, which needs a provider that controls power, as redfish does"
    if spec.health.repair and Remedy.REPLACE in remedies[1:] and not (can and can.can_terminate):
        return "spec.health.remediation has Replace, which needs a provider that can terminate a machine"
    for trigger in spec.triggers:
        is_able = can and (can.can_terminate or trigger.action is TriggerAction.UPDATE)
        if trigger.action in (TriggerAction.UPDATE, TriggerAction.REPLACE) and not is_able:
            return f"Trigger {trigger.name} needs a provider that can {trigger.action.lower()} a machine"
    return ""
