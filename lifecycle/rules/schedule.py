"""Handing out a group's slots: which nodes start what, and what holds up the rest."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.audit import Actor, ActorKind, rule
from lifecycle.model.groups import Group
from lifecycle.model.objects import LONG_AGO
from lifecycle.model.operation import Kind, Operation, Wait, Want
from lifecycle.model.snapshot import GroupSnapshot
from lifecycle.model.text import some
from lifecycle.model.view import Seat
from lifecycle.rules import slots
from lifecycle.rules.amounts import max_unavailable, rounded_up
from lifecycle.rules.freshness import needs_version
from lifecycle.rules.gates import closed_gate, control_plane_wait, provider_of
from lifecycle.rules.order import update_order
from lifecycle.rules.triggers import operation_id

_KINDS = {
    Want.TERMINATE: Kind.TERMINATE,
    Want.REPAIR: Kind.TERMINATE,
    Want.QUARANTINE: Kind.PRESERVE,
    Want.UPDATE: Kind.UPDATE,
}
JUDGING_TIME = timedelta(seconds=10)


class Schedule(Struct, frozen=True):
    starts: tuple[Operation, ...]
    seats: tuple[Seat, ...]  # as they are once those have started
    auto_preserve: Mapping[str, bool | None]  # the verdicts that changed, by UID
    obstacles: tuple[Wait, ...]
    again_at: datetime | None


def is_judged(snapshot: GroupSnapshot, seat: Seat) -> bool:
    """Whether the node's own pass has looked at it since its group last changed, and since it came of age."""
    member = seat.member
    if member.next_cause_at and member.next_cause_at <= snapshot.now:
        return False
    return not member.groups if snapshot.group is None else member.revision == snapshot.memory.revision


def all_judged(snapshot: GroupSnapshot) -> bool:
    return all(is_judged(snapshot, seat) or len(seat.member.groups) > 1 or seat.is_gone for seat in snapshot.seats)


def schedule(snapshot: GroupSnapshot) -> Schedule:
    return _Scheduler(snapshot).run()


def auto_preserve_verdicts(group: Group, seats: list[Seat]) -> dict[str, bool | None]:
    """The newest failures are preserved first, and a lowered cap releases the oldest nodes first."""

    def newest_first(chosen: list[Seat]) -> list[Seat]:
        return sorted(chosen, key=lambda seat: (seat.created_at or LONG_AGO, seat.name), reverse=True)

    may = [
        seat for seat in seats if seat.member.may_auto_preserve and not slots.is_in(seat, Kind.TERMINATE, Kind.UPDATE)
    ]
    kept = [seat for seat in seats if seat.member.is_auto_preserved or (seat.auto_preserve and seat in may)]
    ranked = newest_first(kept) + newest_first([seat for seat in may if seat not in kept])
    chosen = {seat.uid for seat in ranked[: group.spec.preservation.auto_preserve_max]}
    verdicts = {
        seat.uid: True if seat.uid in chosen else False if seat.member.is_auto_preserved else None for seat in seats
    }
    return {seat.uid: verdicts[seat.uid] for seat in seats if verdicts[seat.uid] != seat.auto_preserve}


def _skips(seats: list[Seat]) -> str:
    return some([f"{seat.name} ({seat.member.skip})" for seat in seats], 5)


class _Scheduler:
    def __init__(self, snapshot: GroupSnapshot) -> None:
        self.snapshot, self.group, self.now = snapshot, snapshot.group, snapshot.now
        self.verdicts = auto_preserve_verdicts(self.group, list(snapshot.seats)) if self.group else {}
        self.seats = [
            replace(seat, auto_preserve=self.verdicts.get(seat.uid, seat.auto_preserve)) for seat in snapshot.seats
        ]
        self.size = slots.size_of(self.seats, snapshot.crowd_size)
        self.are_more_queued = any(crowd.is_queued for crowd in snapshot.crowds)
        self.starts: list[Operation] = []
        self.obstacles: list[Wait] = []
        self.opens_at: datetime | None = None

    def run(self) -> Schedule:
        for want in Want:
            if not self._candidates(want):
                continue
            if wait := self._general_wait(want):
                self.obstacles.append(wait)
                continue
            while want is Want.UPDATE and self._start_surge():
                pass
            while self._start_next(want):
                pass
        if self.are_more_queued and self.starts and not self.obstacles:  # slots are left for the next in line
            self.opens_at = self.now
        if skipped := [seat for seat in self._queued() if seat.member.skip]:
            self.obstacles.append(Wait("NodesSkipped", f"Skipped: {_skips(skipped)}"))
        return Schedule(tuple(self.starts), tuple(self.seats), self.verdicts, tuple(self.obstacles), self.opens_at)

    def _queued(self) -> list[Seat]:
        def is_free(seat: Seat) -> bool:
            """A termination may take over from a drain that has no provider call ahead of it."""
            ends_it = seat.member.want in (Want.TERMINATE, Want.REPAIR) and slots.is_in(seat, Kind.DRAIN, Kind.PRESERVE)
            return seat.operation is None or ends_it or bool(seat.member.skip and slots.is_in(seat, Kind.DRAIN))

        return [
            seat
            for seat in self.seats
            if seat.member.want and not seat.is_gone and is_judged(self.snapshot, seat) and is_free(seat)
        ]

    def _candidates(self, want: Want) -> list[Seat]:
        ready = [seat for seat in self._queued() if seat.member.want is want and not seat.member.skip]
        if want is Want.UPDATE and self.group:
            standing_in = slots.standing_in(self.seats)
            return update_order(self.group, [seat for seat in ready if seat.uid not in standing_in], self.seats)
        ready = [seat for seat in ready if not (want is Want.REPAIR and seat.auto_preserve)]
        return sorted(ready, key=lambda seat: (seat.created_at, seat.name))

    def _general_wait(self, want: Want) -> Wait | None:
        snapshot, group = self.snapshot, self.group
        if gate := closed_gate(want, group, snapshot.fleet, self.now):
            self.opens_at = gate.opens_at
            return gate.wait
        if not snapshot.view_is_fresh:
            return Wait("ViewStale", "No watcher is following the nodes, so no slot is handed out")
        if provider_of(group, want) and snapshot.memory.provider_problem:
            return Wait("ProviderNotReady", snapshot.memory.provider_problem, True)
        # The order needs every member judged, but one whose pass keeps failing must not stall the others.
        judged_by = (snapshot.memory.revised_at or LONG_AGO) + JUDGING_TIME
        if want is Want.UPDATE and self.now < judged_by and not all_judged(snapshot):
            self.opens_at = judged_by
            return Wait("Surveying", "Looking at each member")
        if group and want is not Want.TERMINATE:
            return slots.meltdown(group, self.seats, self.size)
        return None

    def _start_next(self, want: Want) -> bool:
        candidates = self._candidates(want)
        everyone = [*self.seats, *self.snapshot.outsiders]
        budgets = [slots.group_budget(self.group, self.seats, self.size)] if self.group else []
        if (cap := self.snapshot.fleet.spec.max_unavailable) is not None:
            counted = [seat for seat in everyone if seat.member.groups or seat.operation]
            budgets.append(slots.Budget.of("The fleet", max_unavailable(cap, self.snapshot.fleet_size), counted))
        control_plane = [seat for seat in everyone if seat.is_control_plane]
        in_flight = [seat for seat in self.seats if slots.has_slot(seat) or slots.is_in(seat, Kind.SURGE)]
        surged = slots.stood_in_for(self.seats)
        if want is Want.UPDATE:  # a surge node gives its slot to all the others before its own node goes
            others = [seat for seat in candidates if seat.uid not in surged]
            candidates = others if others or self.are_more_queued else candidates

        first_wait = None
        for seat in candidates:
            wait = (
                self._control_plane_wait(seat, want, control_plane)
                or self._order_wait(seat, want, in_flight)
                or next(filter(None, (budget.wait(seat, want) for budget in budgets)), None)
            )
            if wait is None:
                self._start(seat, want, _KINDS[want], replace_it=not (seat.uid in surged or self._is_spare(seat, want)))
                return True
            first_wait = first_wait or wait
            if wait.reason in ("NoSlot", "Trial"):  # the same for everyone
                break
        self.obstacles += [first_wait] if first_wait else []
        return False

    def _is_spare(self, seat: Seat, want: Want) -> bool:
        """Whether a surge has made it needless to replace this failed node."""
        provider = provider_of(self.group, want)
        if want is Want.UPDATE or provider is None:
            return False
        if provider.aws:  # its Auto Scaling group counts the surge machine, and no longer the detached one
            return bool(seat.member.stand_in)
        return any(other.member.stand_in == seat.uid and not other.is_gone for other in self.seats)

    def _control_plane_wait(self, seat: Seat, want: Want, control_plane: list[Seat]) -> Wait | None:
        others = [other for other in control_plane if other.uid != seat.uid]
        if seat.is_control_plane:
            provider = provider_of(self.group, want)
            replaces = provider is not None and provider.updates_by_replacing
            return control_plane_wait(
                (
                    (other.name, other.is_ready and not other.is_cordoned and other.operation is None)
                    for other in others
                ),
                ends_machine=_KINDS[want] is Kind.TERMINATE or replaces,
            )
        if want is not Want.UPDATE:
            return None
        own = {one.uid for one in self.seats}
        first = [
            other
            for other in others
            if slots.has_slot(other)
            or not other.is_ready
            or other.member.want is Want.UPDATE
            or (needs_version(seat.member.causes) and needs_version(other.member.causes))
            or (other.uid in own and len(other.member.groups) < 2 and not is_judged(self.snapshot, other))
        ]
        if not first:
            return None
        if all(other.member.want is Want.UPDATE and other.member.skip for other in first):
            return Wait("ControlPlaneSkipped", f"Control-plane nodes go first, and these are skipped: {_skips(first)}")
        message = f"Control-plane nodes must be updated and Ready first: {some(other.name for other in first)}"
        return Wait("ControlPlaneFirst", message)

    def _order_wait(self, seat: Seat, want: Want, in_flight: list[Seat]) -> Wait | None:
        if want is Want.REPAIR:
            repairs = [
                one.name
                for one in in_flight
                if one.operation
                and one.operation.kind is Kind.TERMINATE
                and (one.operation.termination_reason == names.UNHEALTHY)
            ]
            return Wait("OneRepairAtATime", f"Waiting for the repair of {some(repairs)}") if repairs else None
        if want is not Want.UPDATE or self.group is None:
            return None
        rolling = [one for one in in_flight if slots.is_in(one, Kind.UPDATE, Kind.SURGE)]
        if rolling and not self.snapshot.successes.get(Kind.UPDATE):
            return Wait("Trial", f"One node goes alone first: {some(one.name for one in rolling)}")
        zones = {one.zone for one in rolling if slots.has_slot(one)} - {seat.zone}
        if zones and self.group.spec.rollout.one_zone_at_a_time:
            return Wait("OneZoneAtATime", f"Waiting for zone {some(zones)}")
        return None

    def _start_surge(self) -> bool:
        """As kOps does, from the end of the order: those nodes go last, and their stand-ins add slots meanwhile."""
        if self.group is None:
            return False
        surged = slots.stood_in_for(self.seats)
        rolling = [seat for seat in self.seats if slots.is_in(seat, Kind.UPDATE, Kind.SURGE)]
        surging = sum(slots.is_in(seat, Kind.SURGE) and seat.uid not in surged for seat in rolling)
        candidates = self._candidates(Want.UPDATE)
        control_plane = [seat for seat in (*self.seats, *self.snapshot.outsiders) if seat.is_control_plane]
        eligible = [seat for seat in candidates if seat.uid not in surged and not seat.is_control_plane]
        wanted = rounded_up(self.group.spec.rollout.max_surge, self.size)
        if not eligible or len(surged) + surging >= wanted or (rolling and not self.snapshot.successes):
            return False
        if self._control_plane_wait(eligible[-1], Want.UPDATE, control_plane):
            return False
        self._start(eligible[-1], Want.UPDATE, Kind.SURGE, replace_it=True)
        return True

    def _start(self, seat: Seat, want: Want, kind: Kind, *, replace_it: bool) -> None:
        operation = Operation(
            operation_id(seat.uid, kind, self.now),
            kind,
            seat.name,
            seat.uid,
            self.group.name if self.group else "",
            self._actor(seat, want),
            self.now + len(self.starts) * timedelta.resolution,  # drains take turns at a budget by age
            has_slot=kind is not Kind.SURGE,
            zone=seat.zone,
            is_control_plane=seat.is_control_plane,
            termination_reason=seat.member.termination_reason if kind is Kind.TERMINATE else "",
            replace=replace_it,
        )
        self.starts.append(operation)
        self.seats = [replace(one, operation=operation) if one.uid == seat.uid else one for one in self.seats]

    def _actor(self, seat: Seat, want: Want) -> Actor:
        if want is not Want.UPDATE:
            return rule(want, "Failed and preserved" if want is Want.QUARANTINE else seat.member.termination_reason)
        roll, causes = self.group.roll if self.group else None, "; ".join(seat.member.causes)
        return Actor(roll.by, ActorKind.HOLDER, causes) if roll and roll.by else rule("rollout", causes)
