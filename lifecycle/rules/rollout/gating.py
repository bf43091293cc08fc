"""When a group's gates are asked, and what the audit trail learns of their answers."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from lifecycle.model import work
from lifecycle.model.audit import Action, Transition, rule
from lifecycle.model.gates import ClosedGate
from lifecycle.model.groups import Group
from lifecycle.model.snapshot import GroupSnapshot
from lifecycle.rules.safety import gates

OPEN, CLOSED, BROKEN = "Open", "Closed", "Broken"


class Gating(Struct, frozen=True):
    is_due: bool = False  # to be asked now
    again_at: datetime | None = None
    states: Mapping[str, str] = {}
    rows: tuple[Transition, ...] = ()


def broken(snapshot: GroupSnapshot) -> tuple[ClosedGate, ...]:
    return tuple(one for one in snapshot.gate_answers.closed if one.is_broken) if snapshot.gate_answers else ()


def gating(snapshot: GroupSnapshot, group: Group, reasons: set[str]) -> Gating:
    """New gates are asked once although no node waits, so that a mistake in one shows before the night of the roll."""
    answers, before = snapshot.gate_answers, snapshot.memory.closed_gates
    if group.problem or (answers is None and group.spec.rollout.gates):
        return Gating(not group.problem, states=before)
    closed = {one.name: one for one in (answers.closed if answers else ())}
    told = {name: one for name, one in closed.items() if one.is_broken or gates.CLOSED in reasons or name in before}
    states = {name: BROKEN if one.is_broken else CLOSED for name, one in told.items()}
    rows = tuple(
        Transition(
            work.NODE_GROUP,
            group.name,
            group.resource.uid,
            Action.GATE,
            rule("gates", str(told[name]) if name in told else f"Gate {name} is no longer closed"),
            before.get(name),
            states.get(name, OPEN),
            group.name,
            detail={"gate": name},
            rollout_id=snapshot.memory.rollout.id if snapshot.memory.rollout else None,
        )
        for name in sorted(before.keys() | states.keys())
        if before.get(name) != states.get(name)
    )
    if answers is None or not (gates.CLOSED in reasons or broken(snapshot)):
        return Gating(gates.ASKING in reasons, None, states, rows)
    again_at = answers.at + gates.RECHECK
    return Gating(True, None, states, rows) if again_at <= snapshot.now else Gating(False, again_at, states, rows)
