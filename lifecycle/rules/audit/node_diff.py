"""A node as a flat map of facts, and the audit rows for a change between two such maps.

Workers describe their own writes with this, and the watcher everyone else's, so both speak alike.
"""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.audit import Action, Actor, Transition, field_manager
from lifecycle.model.holds import is_hold, read_hold, read_holds
from lifecycle.model.marks import DrainState, read_progress
from lifecycle.model.near_misses import OUR_NAME, near_misses
from lifecycle.model.objects import Node
from lifecycle.model.signatures import stamped_by
from lifecycle.model.termination import terminated_by
from lifecycle.model.view import AuditedFields, NodeView, Place
from lifecycle.rules.neighbours.table import NODE_SHIELDS

_RECORDED_ANNOTATIONS = (names.NEEDS_UPDATE, names.PRESERVE, *NODE_SHIELDS.values())
_REPORTS = (
    names.PROGRESS,
    names.WAITING,
    names.FAILING,
    names.FAILED,
    names.SKIPPED,
    names.TRIGGERS,
)  # what they say has rows of its own
_VERSION_FIELDS = {"kubelet": "kubeletVersion", "kernel": "kernelVersion", "os": "osImage"}
MARKS_FIELD = f"annotation/{names.MARKS}"
_STAMPS = (f"annotation/{names.CHANGED_BY}", f"annotation/{names.PRESERVED_BY}")
_WITHOUT_ROWS = (MARKS_FIELD, f"annotation/{names.MACHINE_SHIELD}", *_STAMPS)  # the first two say what we must undo
SAFETY_FIELDS = ("deleting", "version/kubelet", f"annotation/{names.CONTROL_PLANE_PEERS}")


def is_ours(key: str) -> bool:
    domain = key.partition("/")[0]
    return domain == names.GROUP or domain.endswith(f".{names.GROUP}")


def audited_fields_of(node: Node) -> dict[str, str]:
    info = node.status.node_info
    maybe = {
        "cordon": "cordoned" if node.spec.unschedulable else "",
        "deleting": "deleting" if node.is_deleting else "",
        f"finalizer/{names.FINALIZER}": "set" if names.FINALIZER in node.metadata.finalizers else "",
        "boot": info.boot_id,
        "version/kubelet": info.kubelet_version,
        "version/kernel": info.kernel_version,
        "version/os": info.os_image,
    }
    facts = {key: value for key, value in maybe.items() if value}
    facts |= {f"taint/{taint.key}:{taint.effect}": taint.value for taint in node.spec.taints}
    facts |= {f"condition/{condition.type}": condition.status for condition in node.status.conditions}
    if names.LOAD_BALANCER_EXCLUSION in node.labels:
        facts[f"label/{names.LOAD_BALANCER_EXCLUSION}"] = node.labels[names.LOAD_BALANCER_EXCLUSION]
    for key, value in node.annotations.items():
        if (is_ours(key) or key in _RECORDED_ANNOTATIONS) and key not in _REPORTS:
            facts[f"annotation/{key}"] = value
    for field in near_misses(node):
        kind, _, key = field.partition("/")
        facts[field] = (node.labels if kind == "label" else node.annotations)[key]
    # Postgres cannot store NUL, and what is stored must compare equal to what is seen.
    return {key.replace("\0", "\ufffd"): value.replace("\0", "\ufffd") for key, value in facts.items()}


def view_of(node: Node) -> NodeView:
    return NodeView(
        node.uid,
        node.name,
        node.created_at,
        node.labels,
        node.is_ready,
        node.spec.unschedulable,
        audited_fields_of(node),
        _places(node),
    )


def _places(node: Node) -> dict[str, Place]:
    places = {}
    for hold in read_holds(node.annotations):
        if hold.options and (batch := hold.options.batch):
            progress = read_progress(node).get(hold.key)
            state = progress.state if progress and progress.digest == hold.digest else DrainState.WAITING
            is_running = state in (DrainState.EVACUATING, DrainState.DRAINING)
            places[batch.id] = Place(batch.position, is_running, not state.is_under_way)
    return places


def asks_anything(facts: AuditedFields) -> bool:
    """Whether a node carries a request to us, a near miss of one, or a mark of ours."""
    keys = (key for key in facts if key.startswith(("annotation/", "finalizer/", "label/")))
    return any(OUR_NAME.search(key) for key in keys)


def difference(before: AuditedFields, after: AuditedFields) -> dict[str, str | None]:
    return {key: after.get(key) for key in sorted({*before, *after}) if before.get(key) != after.get(key)}


def applied(facts: AuditedFields, changes: Mapping[str, str | None]) -> dict[str, str]:
    return {key: value for key, value in {**facts, **changes}.items() if value is not None}


def shows(facts: AuditedFields, changes: Mapping[str, str | None]) -> bool:
    """Whether a write of ours happened. Only we write the marks, so they prove it even if the rest was undone."""
    proof = {MARKS_FIELD: changes[MARKS_FIELD]} if MARKS_FIELD in changes else changes
    return all(facts.get(key) == value for key, value in proof.items())


def changes_with_rows(before: AuditedFields, after: AuditedFields) -> dict[str, str | None]:
    return {key: now for key, now in difference(before, after).items() if key not in _WITHOUT_ROWS}


def describe(before: AuditedFields, node: Node, actor: Actor | None = None) -> list[Transition]:
    """A row for each fact that changed. Without an actor, each names whoever the Node itself points to."""
    after, rows = audited_fields_of(node), []
    new_stamps = [after[key] for key in _STAMPS if key in after and after[key] != before.get(key)]
    for key, now in changes_with_rows(before, after).items():
        asked_by = actor or _asker(node, key, now, new_stamps)
        row = _row(node, key, before.get(key), now, asked_by)
        rows.append(row if actor else replace(row, is_request=bool(row.actor.user)))
    return rows


def _asker(node: Node, key: str, now: str | None, stamps: list[str]) -> Actor | None:
    if key == f"annotation/{names.TERMINATE}" and now is not None:
        return terminated_by(node.annotations[names.TERMINATE])
    return next(filter(None, (stamped_by(stamp, key, now) for stamp in stamps)), None)


def _row(node: Node, key: str, was: str | None, now: str | None, actor: Actor | None) -> Transition:
    kind, _, subject = key.partition("/")
    detail: dict[str, Any] = {"key": subject} if subject else {}
    reason = ""
    field: tuple[str, ...] = ()
    match kind:
        case "cordon":
            action, field = Action.CORDON if now else Action.UNCORDON, ("f:spec", "f:unschedulable")
            was, now = was or "schedulable", now or "schedulable"
        case "taint":
            action, field = Action.UNTAINT if now is None else Action.TAINT, ("f:spec", "f:taints")
            detail = {"taint": subject}
        case "condition":
            action, field = Action.CONDITION, ("f:status", "f:conditions", f'k:{{"type":"{subject}"}}', "f:status")
            condition = node.status.condition(subject)
            reason = condition.reason if condition else ""
            detail = {"type": subject, "message": condition.message if condition else ""}
        case "boot":
            action, field = Action.REBOOT, ("f:status", "f:nodeInfo", "f:bootID")
        case "version":
            action, field = Action.VERSION, ("f:status", "f:nodeInfo", f"f:{_VERSION_FIELDS[subject]}")
            detail = {"component": subject}
        case "annotation" if (stands := is_hold(subject, now)) or is_hold(subject, was):
            hold = read_hold(subject, node.annotations[subject] if stands else was or "")
            action = Action.HOLD if stands else Action.RELEASE
            detail = {"key": subject, "holder": hold.holder}
            if stands:
                actor = hold.actor
                detail["field_managers"] = node.metadata.managers_of("f:metadata", "f:annotations", f"f:{subject}")
            else:
                now = None
        case "annotation" | "label":
            action, field = Action(kind), ("f:metadata", f"f:{kind}s", f"f:{subject}")
        case _:
            action = Action(kind)
    if actor is None:
        actor = field_manager(node.metadata.managers_of(*field) if field else [], reason)
    elif reason:
        actor = replace(actor, reason=reason)
    return Transition(work.NODE, node.name, node.uid, action, actor, was, now, detail=detail)


def arrival(node: Node, action: Action) -> Transition:
    state = "Ready" if node.is_ready else "NotReady"
    return Transition(work.NODE, node.name, node.uid, action, to_state=state, detail={"facts": audited_fields_of(node)})


def regrouping(node: NodeView, before: Collection[str], after: Collection[str], actor: Actor) -> list[Transition]:
    """A row for each group that the node has left or joined."""
    row = Transition(work.NODE, node.name, node.uid, Action.LEAVE_GROUP, actor, detail={"groups": sorted(after)})
    left = [replace(row, from_state=name, node_group=name) for name in before if name not in after]
    joined = (name for name in after if name not in before)
    return left + [replace(row, action=Action.JOIN_GROUP, to_state=name, node_group=name) for name in joined]


def departure(name: str, uid: str, actor: Actor | None = None) -> Transition:
    return Transition(work.NODE, name, uid, Action.DELETE, actor or Actor(), to_state="Deleted", dedupe=f"delete:{uid}")
