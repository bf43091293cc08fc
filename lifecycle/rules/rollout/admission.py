"""Handing out a group's slots: which nodes start what, and what holds up the rest."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model.audit import Actor, rule
from lifecycle.model.decoding import LONG_AGO
from lifecycle.model.effects import soonest
from lifecycle.model.neighbours import Doing
from lifecycle.model.operation import Blocker, Kind, Operation, Plan, RequestedAction, Slot
from lifecycle.model.snapshot import GroupSnapshot, RolloutRecord
from lifecycle.model.view import GroupNode
from lifecycle.rules.health.auto_preserve import auto_preserve_changes
from lifecycle.rules.operation import phases
from lifecycle.rules.operation.plans import PLANS
from lifecycle.rules.rollout import slots
from lifecycle.rules.rollout.order import update_order
from lifecycle.rules.safety import approval, gates
from lifecycle.rules.safety.check import Census, Proposal, Veto
from lifecycle.rules.safety.table import first_veto

_KINDS = {
    RequestedAction.TERMINATE: Kind.TERMINATE,
    RequestedAction.REPAIR: Kind.TERMINATE,
    RequestedAction.QUARANTINE: Kind.PRESERVE,
    RequestedAction.FENCE: Kind.REPAIR,
    RequestedAction.REBOOT: Kind.REPAIR,
    RequestedAction.DRAIN: Kind.TRIGGER,
    RequestedAction.CORDON: Kind.TRIGGER,
    RequestedAction.UPDATE: Kind.UPDATE,
}
_ONLY_PLANS = {
    RequestedAction.QUARANTINE: Plan.QUARANTINE,
    RequestedAction.FENCE: Plan.FENCE,
    RequestedAction.REBOOT: Plan.UPDATE,
    RequestedAction.DRAIN: Plan.TRIGGERED_DRAIN,
    RequestedAction.CORDON: Plan.TRIGGERED_CORDON,
}
EVALUATION_TIME = timedelta(seconds=10)


class Admissions(Struct, frozen=True):
    starts: tuple[Operation, ...]
    granted: tuple[Operation, ...]  # these had been waiting for their slot
    snapshot: GroupSnapshot  # as it is after both
    auto_preserve: Mapping[str, bool | None]  # the decisions that changed, by UID
    blockers: tuple[Blocker, ...]
    again_at: datetime | None


def admit(snapshot: GroupSnapshot) -> Admissions:
    return _Admission(snapshot).run()


def proposal_for(census: Census, member: GroupNode, action: RequestedAction) -> Proposal:
    """To take the node out of service now."""
    if action is RequestedAction.UPDATE and member.operation and slots.awaits_slot(member):
        plan = member.operation.plan
    elif action is RequestedAction.UPDATE:
        plan = Plan.REMOVE_SURGED if member.uid in census.surged else Plan.UPDATE
    elif action in _ONLY_PLANS:
        plan = _ONLY_PLANS[action]
    else:
        plan = slots.termination_plan(member.record.termination_reason, census.group, member, census.members)
    return Proposal(census, member, action, plan)


def _of_gates(vetoes: Iterable[Veto]) -> list[Veto]:
    """These are never hidden behind another, as only they get the gates asked."""
    return [veto for veto in vetoes if veto.blocker.reason in (gates.ASKING, gates.CLOSED)]


class _Admission:
    def __init__(self, snapshot: GroupSnapshot) -> None:
        self.group, self.now = snapshot.group, snapshot.now
        self.auto_preserve = auto_preserve_changes(self.group, list(snapshot.members)) if self.group else {}
        members = (
            replace(one, auto_preserve=self.auto_preserve.get(one.uid, one.auto_preserve)) for one in snapshot.members
        )
        self.census = Census(replace(snapshot, members=tuple(members)))
        self.are_more_queued = any(counted.is_queued for counted in snapshot.node_counts)
        self.starts: list[Operation] = []
        self.granted: list[Operation] = []
        self.vetoes: list[Veto] = []

    def run(self) -> Admissions:
        for action in RequestedAction:
            if action is RequestedAction.UPDATE and (veto := self._surveying()):
                self.vetoes.append(veto)
                continue
            of_surges: list[Veto] = []
            while action is RequestedAction.UPDATE and self._admit_one(self._surges(), of_surges):
                pass
            self.vetoes += _of_gates(of_surges)
            while self._admit_one(self._proposals(action), self.vetoes):
                pass
        blockers = [veto.blocker for veto in self.vetoes]
        has_slots_left = self.are_more_queued and self.starts and not blockers  # for the next in line
        again_at = self.now if has_slots_left else soonest(*(veto.until for veto in self.vetoes))
        skipped = [member for member in self._queued(*RequestedAction) if member.record.skip]
        if skipped := skipped + self._kept_from_the_roll():
            blockers.append(Blocker("NodesSkipped", f"Skipped: {slots.skips(skipped)}"))
        starts, granted = tuple(self.starts), tuple(self.granted)
        return Admissions(starts, granted, self.census.snapshot, self.auto_preserve, tuple(blockers), again_at)

    def _kept_from_the_roll(self) -> list[GroupNode]:
        """A trigger's cordon or drain comes before an update."""
        if self.group is None or not self.group.is_rolling(self.census.fleet):
            return []
        return [
            replace(one, record=replace(one.record, skip=f"held by {one.operation.actor.name}"))
            for one in self.census.members
            if one.operation and one.operation.kind is Kind.TRIGGER and one.record.action is one.operation.action
            if one.record.drift_reasons and self.group.rolls(one.name)
        ]

    def _surveying(self) -> Veto | None:
        """The order needs every member evaluated, but one whose pass keeps failing must not stall the others."""
        snapshot = self.census.snapshot
        until = (snapshot.memory.revised_at or LONG_AGO) + EVALUATION_TIME
        if self.now < until and not slots.all_evaluated(snapshot) and self._candidates(RequestedAction.UPDATE):
            return Veto(Blocker("Surveying", "Looking at each member"), until)
        return None

    def _queued(self, *actions: RequestedAction) -> list[GroupNode]:
        def is_free(member: GroupNode) -> bool:
            """A termination or a repair may take over from a drain that has no provider call ahead of it."""
            if (action := member.record.action) and (action is RequestedAction.TERMINATE or action.is_repair):
                return member.operation is None or not member.operation.kind.ends_with_a_provider
            if member.operation and member.operation.kind is Kind.TRIGGER:
                return action not in (RequestedAction.CORDON, RequestedAction.DRAIN)
            is_held = bool(member.record.skip) and slots.is_in(member, Kind.DRAIN)
            return (
                member.operation is None
                or is_held
                or (member.record.action is RequestedAction.UPDATE and slots.awaits_slot(member))
            )

        wanting = (member for member in self.census.members if member.record.action in actions and not member.is_gone)
        return [member for member in wanting if slots.is_evaluated(self.census.snapshot, member) and is_free(member)]

    def _candidates(self, action: RequestedAction) -> list[GroupNode]:
        due = [member for member in self._queued(action) if not member.record.skip]
        if due and action is RequestedAction.UPDATE and self.group:
            in_use = slots.surge_nodes(self.census.members)
            return update_order(self.group, [one for one in due if one.uid not in in_use], self.census.members)
        due = [member for member in due if not (action.is_repair and member.auto_preserve)]
        return sorted(due, key=lambda member: (member.created_at, member.name))

    def _proposals(self, action: RequestedAction) -> Iterator[Proposal]:
        candidates = self._candidates(action)
        if action is RequestedAction.UPDATE:  # a surge node gives its slot to all the others before its own node goes
            others = [member for member in candidates if member.uid not in self.census.surged]
            candidates = others if others or self.are_more_queued else candidates
        return (proposal_for(self.census, member, action) for member in candidates)

    def _surges(self) -> list[Proposal]:
        """As kOps does, from the end of the order: those nodes go last, and their surge nodes add slots meanwhile."""
        candidates = self._candidates(RequestedAction.UPDATE) if self.group and self.group.spec.rollout.surges else []
        idle = (one for one in candidates if not (slots.is_in(one, Kind.UPDATE) or slots.has_slot(one)))
        workers = [one for one in idle if not (one.is_control_plane or one.uid in self.census.surged)]
        return [
            Proposal(self.census, member, RequestedAction.UPDATE, Plan.SURGE_REPLACE, adds_a_machine=True)
            for member in workers[-1:]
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
        report_to += refused[:1] + _of_gates(refused[1:])
        return False

    def _start(self, proposal: Proposal) -> None:
        member, snapshot = proposal.member, self.census.snapshot
        memory, is_of_the_rollout = (
            snapshot.memory,
            proposal.action is RequestedAction.UPDATE and not member.record.triggered_by,
        )
        if member.operation and slots.awaits_slot(member):
            self.granted.append(operation := replace(member.operation, slot=Slot.HELD))
        else:
            operation = self._new_operation(proposal)
            if is_of_the_rollout:
                new = RolloutRecord(phases.new_id(operation.group, "rollout", self.now), operation.actor.name, self.now)
                memory = replace(memory, rollout=(rollout := memory.rollout or new))
                operation = replace(operation, rollout_id=rollout.id)
            self.starts.append(operation)
        if is_of_the_rollout and not proposal.adds_a_machine and not memory.has_passed_canary:
            memory = approval.with_trial(replace(memory, canary=operation.id), self.group, operation.id)
        members = tuple(replace(one, operation=operation) if one.uid == member.uid else one for one in snapshot.members)
        self.census = Census(replace(snapshot, members=members, memory=memory))

    def _new_operation(self, proposal: Proposal) -> Operation:
        member, kind = proposal.member, _KINDS[proposal.action]
        return Operation(
            phases.new_id(member.uid, kind, self.now),
            kind,
            member.name,
            member.uid,
            self.group.name if self.group else "",
            self._actor(member, proposal.action),
            self.now + len(self.starts) * timedelta.resolution,  # drains take turns at a budget by age
            proposal.plan,
            PLANS[proposal.plan][0].__name__,
            proposal.action,
            slot=Slot.NONE if proposal.adds_a_machine else Slot.HELD,
            zone=member.zone,
            is_control_plane=member.is_control_plane,
            termination_reason=member.record.termination_reason,
        )

    def _actor(self, member: GroupNode, action: RequestedAction) -> Actor:
        if action is RequestedAction.TERMINATE and member.record.terminated_by:
            return member.record.terminated_by
        if member.record.triggered_by:
            return member.record.triggered_by
        if _KINDS[action] is Kind.REPAIR:
            return rule(Kind.REPAIR, action.capitalize())
        if (theirs := member.record.neighbour) and theirs.doing is Doing.DELETING and theirs.neighbour:
            return theirs.actor  # it has deleted a Node that our finalizer holds
        if action is not RequestedAction.UPDATE:
            return rule(
                action,
                "Failed and preserved" if action is RequestedAction.QUARANTINE else member.record.termination_reason,
            )
        roll, drift_reasons = self.group.roll if self.group else None, "; ".join(member.record.drift_reasons)
        return (roll and roll.actor(drift_reasons)) or rule("rollout", drift_reasons)
