"""Which of its group's triggers a node matches, and since when."""

from collections.abc import Iterable, Mapping
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.audit import Actor, rule
from lifecycle.model.decoding import bounded, decode_annotation
from lifecycle.model.groups import Fleet, Group, is_aborted
from lifecycle.model.holds import Hold, options_from
from lifecycle.model.objects import Node, Part
from lifecycle.model.operation import NodeRecord, RequestedAction
from lifecycle.model.policy import OnTimeout
from lifecycle.model.spec import Instant
from lifecycle.model.text import digest, duration, format_rfc3339, parse_rfc3339
from lifecycle.model.triggers import Trigger, TriggerAction

_ACTIONS = {
    TriggerAction.CORDON: RequestedAction.CORDON,
    TriggerAction.DRAIN: RequestedAction.DRAIN,
    TriggerAction.UPDATE: RequestedAction.UPDATE,
    TriggerAction.REPLACE: RequestedAction.REPAIR,
}


class Match(Struct, frozen=True):
    trigger: Trigger
    since: datetime

    @property
    def actor(self) -> Actor:
        return rule(names.TRIGGER_PREFIX + self.trigger.name, f"it has the {self.trigger.when}")

    @property
    def line(self) -> str:
        return f"Trigger {self.trigger.name}: {self.trigger.when}"

    @property
    def fires_at(self) -> datetime:
        return self.since + duration(self.trigger.when.lasting)

    @property
    def calls_a_provider(self) -> bool:
        return self.trigger.action in (TriggerAction.UPDATE, TriggerAction.REPLACE)

    @property
    def action(self) -> RequestedAction:
        return _ACTIONS[self.trigger.action]


class Memory(Part, frozen=True):
    """It is kept on the Node, so that no loss of ours moves a deadline, repeats an update or overrules a person."""

    uid: str = ""
    first_seen: Mapping[str, Instant] = {}  # by trigger, for as long as the node matches it
    declined: tuple[str, ...] = ()


def memory_of(node: Node) -> Memory:
    try:
        memory = decode_annotation(node.annotations.get(names.TRIGGERS, "{}"), Memory)
    except msgspec.DecodeError:
        return Memory()
    return memory if memory.uid == node.uid else Memory()


class Triggered(Struct, frozen=True):
    """What its group's triggers make of a node."""

    memory: Memory = Memory()
    is_flagged: bool = False
    firing: tuple[Match, ...] = ()  # those that wait for a slot
    holds: tuple[Hold, ...] = ()  # for those with a deadline, which wait for nothing
    again_at: datetime | None = None

    @property
    def isolating(self) -> Match | None:
        """The one that asks for a drain or, failing that, for a cordon."""
        return most_drastic(one for one in self.firing if not one.calls_a_provider)


def most_drastic(matches: Iterable[Match]) -> Match | None:
    return max(matches, key=lambda one: list(TriggerAction).index(one.trigger.action), default=None)


def triggered(
    node: Node, group: Group | None, fleet: Fleet, before: NodeRecord, now: datetime, *, is_put_back: bool
) -> Triggered:
    """`is_put_back` means that a person has just lifted our cordon, and people win."""
    if group is None or not group.spec.triggers:
        return Triggered()
    known, matches = memory_of(node), _unserved(node, group, now)
    first_seen = {one.name: _first_seen(known, one, now) for one in _matching(node, group)}
    declined = tuple(
        one.trigger.name
        for one in matches
        if not one.calls_a_provider or one.trigger.deadline
        if one.trigger.name in (*known.declined, *before.declined_triggers) or (is_put_back and one.fires_at <= now)
    )
    matches = [one for one in matches if one.trigger.name not in declined]
    due = [one for one in matches if one.fires_at <= now]
    in_turn = (one for one in due if one.calls_a_provider or not one.trigger.deadline)
    return Triggered(
        Memory(node.uid, first_seen, declined) if first_seen else Memory(),
        any(not one.trigger.deadline for one in matches),
        () if is_aborted(group, fleet) else tuple(in_turn),
        tuple(_hold(one, group, deadline) for one in due if (deadline := one.trigger.deadline)),
        min((one.fires_at for one in matches if one.fires_at > now), default=None),
    )


def causes_on(node: Node, group: Group, now: datetime) -> dict[str, str]:
    """What an update or a replacement is meant to cure, in the form of drift."""
    return {one.actor.name: one.line for one in _unserved(node, group, now) if one.calls_a_provider}


def _first_seen(known: Memory, trigger: Trigger, now: datetime) -> datetime:
    return bounded(known.first_seen.get(trigger.name, now))


def _matching(node: Node, group: Group) -> list[Trigger]:
    return [one for one in group.spec.triggers if not one.problem and one.when.matches(node)]


def _unserved(node: Node, group: Group, now: datetime) -> list[Match]:
    """A taint or a label outlasts a reboot, so it asks for one update. A condition must clear."""
    updated_at, matches = parse_rfc3339(node.annotations.get(names.UPDATED_AT)), []
    for trigger in _matching(node, group):
        condition, seen_at = trigger.when.condition_on(node), _first_seen(memory_of(node), trigger, now)
        changed_at = condition.last_transition_time if condition else None
        match = Match(trigger, changed_at if changed_at and changed_at <= now else seen_at)
        if condition or not (trigger.action is TriggerAction.UPDATE and updated_at and seen_at <= updated_at):
            matches.append(match)
    return matches


def _hold(match: Match, group: Group, notice: str) -> Hold:
    """Whoever has set the deadline has allowed all of this."""
    options = replace(
        options_from(group.spec.drain),
        timeout="0",
        on_timeout=OnTimeout.WAIT,
        force=True,
        delete_empty_dir_data=True,
        ignore_do_not_disrupt=True,
    )
    key, deadline = match.actor.name, match.since + duration(notice)
    reason = f"{match.actor.reason}, so its machine goes at {format_rfc3339(deadline)}"
    return Hold(key, key, reason, digest(reason), options, deadline=deadline)
