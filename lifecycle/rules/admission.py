"""Handing out a group's slots: which nodes start what, and what holds up the rest."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.audit import Actor, ActorKind, rule
from lifecycle.model.objects import LONG_AGO
from lifecycle.model.operation import Kind, Operation, Plan, Slot, Wait, Want
from lifecycle.model.snapshot import GroupSnapshot, RolloutRecord
from lifecycle.model.steps import soonest
from lifecycle.model.view import Seat
from lifecycle.rules import phases, slots
from lifecycle.rules.auto_preserve import auto_preserve_verdicts
from lifecycle.rules.operation.plans import PLANS
from lifecycle.rules.order import update_order
from lifecycle.rules.providers import provider_of
from lifecycle.rules.safety.check import Census, Proposal, Veto
from lifecycle.rules.safety.table import first_veto

_KINDS = {
    Want.TERMINATE: Kind.TERMINATE,
    Want.REPAIR: Kind.TERMINATE,
    Want.QUARANTINE: Kind.PRESERVE,
    Want.UPDATE: Kind.UPDATE,
}
JUDGING_TIME = timedelta(seconds=10)


class Admissions(Struct, frozen=True):
    starts: tuple[Operation, ...]
    granted: tuple[Operation, ...]  # these had been waiting for their slot
    snapshot: GroupSnapshot  # as it is after both
    auto_preserve: Mapping[str, bool | None]  # the verdicts that changed, by UID
    obstacles: tuple[Wait, ...]
    again_at: datetime | None


def admit(snapshot: GroupSnapshot) -> Admissions:
    return _Admission(snapshot).run()


def proposal_for(census: Census, seat: Seat, action: Want) -> Proposal:
    """To take the node out of service now."""
    if action is Want.UPDATE and seat.operation and slots.awaits_slot(seat):
        plan = seat.operation.plan
    elif action is Want.UPDATE:
        plan = Plan.REMOVE_SURGED if seat.uid in census.surged else Plan.UPDATE
    elif action is Want.QUARANTINE:
        plan = Plan.QUARANTINE
    else:
        is_owed = seat.member.termination_reason == names.UNHEALTHY and not _is_extra(census, seat)
        plan = Plan.REPLACE if is_owed else Plan.REMOVE
    return Proposal(census, seat, action, plan)


def _is_extra(census: Census, seat: Seat) -> bool:
    """Whether the pool has its size without this failed node, because of a surge."""
    if (provider := provider_of(census.group, Want.REPAIR)) is None:
        return False
    if provider.capabilities.surges_by_detaching:
        return bool(seat.member.stand_in)
    staying = (one for one in census.seats if not one.is_gone and not (one.operation and one.operation.acted_at))
    return seat.uid in census.surged or any(one.member.stand_in == seat.uid for one in staying)


class _Admission:
    def __init__(self, snapshot: GroupSnapshot) -> None:
        self.group, self.now = snapshot.group, snapshot.now
        self.verdicts = auto_preserve_verdicts(self.group, list(snapshot.seats)) if self.group else {}
        seats = (replace(one, auto_preserve=self.verdicts.get(one.uid, one.auto_preserve)) for one in snapshot.seats)
        self.census = Census(replace(snapshot, seats=tuple(seats)))
        self.are_more_queued = any(crowd.is_queued for crowd in snapshot.crowds)
        self.starts: list[Operation] = []
        self.granted: list[Operation] = []
        self.vetoes: list[Veto] = []

    def run(self) -> Admissions:
        for action in Want:
            if action is Want.UPDATE and (veto := self._surveying()):
                self.vetoes.append(veto)
                continue
            while action is Want.UPDATE and self._admit_one(self._surges(), []):
                pass
            while self._admit_one(self._proposals(action), self.vetoes):
                pass
        obstacles = [veto.wait for veto in self.vetoes]
        has_slots_left = self.are_more_queued and self.starts and not obstacles  # for the next in line
        again_at = self.now if has_slots_left else soonest(*(veto.until for veto in self.vetoes))
        if skipped := [seat for seat in self._queued() if seat.member.skip]:
            obstacles.append(Wait("NodesSkipped", f"Skipped: {slots.skips(skipped)}"))
        starts, granted = tuple(self.starts), tuple(self.granted)
        return Admissions(starts, granted, self.census.snapshot, self.verdicts, tuple(obstacles), again_at)

    def _surveying(self) -> Veto | None:
        """The order needs every member judged, but one whose pass keeps failing must not stall the others."""
        snapshot = self.census.snapshot
        until = (snapshot.memory.revised_at or LONG_AGO) + JUDGING_TIME
        if self.now < until and not slots.all_judged(snapshot) and self._candidates(Want.UPDATE):
            return Veto(Wait("Surveying", "Looking at each member"), until)
        return None

    def _queued(self) -> list[Seat]:
        def is_free(seat: Seat) -> bool:
            """A termination may take over from a drain that has no provider call ahead of it."""
            if seat.member.want in (Want.TERMINATE, Want.REPAIR):
                return seat.operation is None or slots.is_in(seat, Kind.DRAIN, Kind.PRESERVE)
            is_held = bool(seat.member.skip) and slots.is_in(seat, Kind.DRAIN)
            return seat.operation is None or is_held or (seat.member.want is Want.UPDATE and slots.awaits_slot(seat))

        wanting = (seat for seat in self.census.seats if seat.member.want and not seat.is_gone)
        return [seat for seat in wanting if slots.is_judged(self.census.snapshot, seat) and is_free(seat)]

    def _candidates(self, action: Want) -> list[Seat]:
        due = [seat for seat in self._queued() if seat.member.want is action and not seat.member.skip]
        if due and action is Want.UPDATE and self.group:
            surge_nodes = slots.standing_in(self.census.seats)
            return update_order(self.group, [one for one in due if one.uid not in surge_nodes], self.census.seats)
        due = [seat for seat in due if not (action is Want.REPAIR and seat.auto_preserve)]
        return sorted(due, key=lambda seat: (seat.created_at, seat.name))

    def _proposals(self, action: Want) -> Iterator[Proposal]:
        candidates = self._candidates(action)
        if action is Want.UPDATE:  # a surge node gives its slot to all the others before its own node goes
            others = [seat for seat in candidates if seat.uid not in self.census.surged]
            candidates = others if others or self.are_more_queued else candidates
        return (proposal_for(self.census, seat, action) for seat in candidates)

    def _surges(self) -> list[Proposal]:
        """As kOps does, from the end of the order: those nodes go last, and their surge nodes add slots meanwhile."""
        candidates = self._candidates(Want.UPDATE) if self.group and self.group.spec.rollout.surges else []
        workers = [
            one for one in candidates if not (one.is_control_plane or one.operation or one.uid in self.census.surged)
        ]
        return [
            Proposal(self.census, seat, Want.UPDATE, Plan.SURGE_REPLACE, adds_a_machine=True) for seat in workers[-1:]
        ]

    def _admit_one(self, proposals: Iterable[Proposal], report_to: list[Veto]) -> bool:
        refused = []
        for proposal in proposals:
            if (veto := first_veto(proposal)) is None:
                self._start(proposal)
                return True
            refused.append(veto)
            if veto.is_for_all:
                break
        report_to += refused[:1]
        return False

    def _start(self, proposal: Proposal) -> None:
        seat, snapshot = proposal.seat, self.census.snapshot
        memory = snapshot.memory
        if seat.operation and slots.awaits_slot(seat):
            self.granted.append(operation := replace(seat.operation, slot=Slot.HELD))
        else:
            operation = self._new_operation(proposal)
            if proposal.action is Want.UPDATE:
                new = RolloutRecord(phases.new_id(operation.group, "rollout", self.now), operation.actor.name, self.now)
                memory = replace(memory, rollout=(rollout := memory.rollout or new))
                operation = replace(operation, rollout_id=rollout.id)
            self.starts.append(operation)
        if proposal.action is Want.UPDATE and not proposal.adds_a_machine and not memory.has_passed_canary:
            memory = replace(memory, canary=operation.id)
        seats = tuple(replace(one, operation=operation) if one.uid == seat.uid else one for one in snapshot.seats)
        self.census = Census(replace(snapshot, seats=seats, memory=memory))

    def _new_operation(self, proposal: Proposal) -> Operation:
        seat, kind = proposal.seat, _KINDS[proposal.action]
        return Operation(
            phases.new_id(seat.uid, kind, self.now),
            kind,
            seat.name,
            seat.uid,
            self.group.name if self.group else "",
            self._actor(seat, proposal.action),
            self.now + len(self.starts) * timedelta.resolution,  # drains take turns at a budget by age
            proposal.plan,
            PLANS[proposal.plan][0].__name__,
            proposal.action,
            slot=Slot.NONE if proposal.adds_a_machine else Slot.HELD,
            zone=seat.zone,
            is_control_plane=seat.is_control_plane,
            termination_reason=seat.member.termination_reason,
        )

    def _actor(self, seat: Seat, want: Want) -> Actor:
        if want is not Want.UPDATE:
            return rule(want, "Failed and preserved" if want is Want.QUARANTINE else seat.member.termination_reason)
        roll, causes = self.group.roll if self.group else None, "; ".join(seat.member.causes)
        return Actor(roll.by, ActorKind.HOLDER, causes) if roll and roll.by else rule("rollout", causes)
