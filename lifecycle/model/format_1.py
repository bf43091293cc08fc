"""Reading what format 1 stored. It had no plans or steps, so each is worked out from the phase and the flags."""

import re
from datetime import datetime
from typing import Any

import msgspec

from lifecycle.model.objects import Node, Part
from lifecycle.model.operation import Plan, RequestedAction, Slot
from lifecycle.model.provider import Outcome
from lifecycle.model.text import UUID_PATTERN

Json = dict[str, Any]

_UUID = re.compile(UUID_PATTERN)
_STEPS = {
    "Starting": "Preflight",
    "PreDrain": "PreDrainHooks",
    "Draining": "Drain",
    "Drained": "Commit",
    "Acting": "CallProvider",
    "Returning": "AwaitReturn",
    "PostAction": "PostActionHooks",
    "Settling": "Uncordon",
    "Recovering": "Recover",
}
_OTHER_STEPS = {
    "drain": {"Starting": "Cordon", "Drained": "AwaitRelease"},
    "preserve": {"Drained": "AwaitRelease"},
    "surge": {
        "Acting": "AddMachine",
        "Returning": "AwaitSurgeNode",
        "Settling": "AwaitSurgeMinReady",
        "Recovering": "AwaitSurgeMinReady",
    },
}
_ACTIONS = {
    "update": RequestedAction.UPDATE,
    "surge": RequestedAction.UPDATE,
    "terminate": RequestedAction.TERMINATE,
    "preserve": RequestedAction.QUARANTINE,
}


class _Mark(Part, frozen=True):
    id: str
    kind: str
    replace: bool = False
    acted_at: datetime | None = None
    boot_id: str = ""


def _first_plan(kind: str, replace: bool) -> Plan | None:
    return {
        "drain": Plan.DRAIN,
        "preserve": Plan.QUARANTINE,
        "surge": Plan.SURGE_REPLACE,
        "update": Plan.UPDATE if replace else Plan.REMOVE_SURGED,
        "terminate": Plan.REPLACE if replace else Plan.REMOVE,
    }.get(kind)


def _plan_and_step(old: Json) -> tuple[Plan | None, str | None]:
    kind, phase = old["kind"], old.get("phase", "Starting")
    phase = old["halted_in"] if phase == "Halted" else phase
    plan, step = _first_plan(kind, old.get("replace", False)), (_STEPS | _OTHER_STEPS.get(kind, {})).get(phase)
    if "acted_at" not in old and phase in ("PostAction", "Recovering"):
        return (Plan.PUT_BACK, "PutBack") if kind == "update" else (Plan.NO_PROVIDER, step)
    if phase == "PostAction" and old.get("machine_is_gone"):
        return Plan.MACHINE_GONE if plan is Plan.UPDATE else plan, "PostTerminationHooks"
    if plan is Plan.REPLACE and phase in ("Returning", "PostAction", "Settling"):
        return Plan.TAKEN_OVER, step
    return plan, step


def upgraded_operation(old: Json) -> Json:
    kind, (plan, step) = old["kind"], _plan_and_step(old)
    is_repair = old["actor"].get("name") == RequestedAction.REPAIR and kind == "terminate"
    call = {"attempt": old.get("attempt", 0)}
    if step in ("CallProvider", "AddMachine") and old.get("calls"):
        is_refused = old.get("phase") == "Halted" and old["halt_cause"].startswith("the provider failed")
        call |= {"count": old["calls"], "outcome": Outcome.FAILED if is_refused else Outcome.WORKING}
        call |= {"message": old.get("provider_message", "")}
    new = old | {
        "plan": plan,
        "step": step,
        "call": call,
        "action": RequestedAction.REPAIR if is_repair else _ACTIONS.get(kind),
    }
    drained_at = old.get("left_load_balancers_at") or (None if kind == "surge" else old.get("acted_at"))
    new |= {"slot": Slot.HELD if old.get("has_slot") else Slot.NONE, "drained_at": drained_at}
    new["drain"] = old.get("drain", {}) | {"has_taken_pods": bool(old.get("drain", {}).get("first_generation"))}
    if kind == "surge":
        new |= {"kind": "update", "surged_at": new.pop("acted_at", None)}
        call["attempt"] += step in ("AwaitSurgeNode", "AwaitSurgeMinReady")  # the removal is another request
    return new


def upgraded_marks(text: str, node: Node) -> Json:
    old: Json = msgspec.json.decode(text)
    stored = old.pop("operation", None)
    if stored is None or not _UUID.fullmatch((mark := msgspec.convert(stored, _Mark)).id):  # no release wrote that
        return old | {"uid": node.uid}
    plan = _first_plan(mark.kind, mark.replace)
    new = stored | {"plan": plan, "step": "Cordon", "action": _ACTIONS.get(mark.kind)}
    if mark.kind == "surge":
        step = "AddMachine" if mark.acted_at else "Preflight"
        new |= {"kind": "update", "step": step, "surgedAt": new.pop("actedAt", None)}
    elif mark.acted_at and not old.get("cordoned"):
        new |= {"plan": plan if plan is Plan.UPDATE else Plan.TAKEN_OVER, "step": "Uncordon"}
    elif mark.acted_at and plan is Plan.UPDATE and node.boot_id != mark.boot_id:
        new["step"] = "AwaitReturn"
    return old | {"uid": "" if _is_copied(mark, node, old) else node.uid, "operation": new}


def _is_copied(mark: _Mark, node: Node, old: Json) -> bool:
    """These marks name no UID, so a commit point counts only if the node itself bears it out."""
    if mark.acted_at is None:
        return False
    if mark.acted_at.timestamp() < node.created_at.timestamp():
        return True
    if mark.kind == "terminate":
        return node.status.condition("Terminating") is None
    is_back = mark.kind == "update" and mark.replace and not old.get("cordoned") and node.boot_id != mark.boot_id
    return not (is_back or node.boot_id == mark.boot_id or node.spec.unschedulable)
