"""We undo only what we did. Whatever we set on a Node is marked as ours in the same patch."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.marks import Marks, Owned, read_marks, with_marks
from lifecycle.model.objects import Node, Taint
from lifecycle.rules.neighbours.table import NODE_SHIELDS

_FIELDS = {
    Owned.CORDON: ("f:spec", "f:unschedulable"),
    **{shield: ("f:metadata", "f:annotations", f"f:{key}") for shield, key in NODE_SHIELDS.items()},
    Owned.EXCLUSION: ("f:metadata", "f:labels", f"f:{names.LOAD_BALANCER_EXCLUSION}"),
}
_UPDATE_TAINT = Taint(names.UPDATE_TAINT, "PreferNoSchedule")
OUT_OF_SERVICE = Taint(names.OUT_OF_SERVICE_TAINT, "NoExecute", names.FIELD_MANAGER)  # Kubernetes heeds only the key


class DesiredNodeState(Struct, frozen=True):
    """How we want a node to be. With the defaults, everything of ours is lifted."""

    things: frozenset[Owned] = frozenset()
    taint: bool = False
    finalizer: bool = False
    hooks: tuple[str, ...] | None = ()  # to stamp in place of those that we stamped before. None changes none
    annotations: Mapping[str, str | None] = {}
    marks: Marks = Marks()


def _is_present(node: Node, thing: Owned) -> bool:
    match thing:
        case Owned.CORDON:
            return node.spec.unschedulable
        case Owned.EXCLUSION:
            return names.LOAD_BALANCER_EXCLUSION in node.labels
        case _:
            return node.annotations.get(NODE_SHIELDS[thing]) == "true"  # no other value is heeded


def is_ours(node: Node, marks: Marks, thing: Owned) -> bool:
    """Our mark is not enough: someone may have lifted the thing and set it again, which makes it theirs."""
    if thing not in marks.owned or not _is_present(node, thing):
        return False
    return set(node.metadata.managers_of(*_FIELDS[thing])) <= {names.FIELD_MANAGER}


def has_foreign_cordon(node: Node, marks: Marks) -> bool:
    return node.spec.unschedulable and not is_ours(node, marks, Owned.CORDON)


def was_uncordoned_by_hand(node: Node, marks: Marks) -> bool:
    if not marks.cordoned:
        return False
    if not node.spec.unschedulable:
        return True
    managers = node.metadata.managers_of(*_FIELDS[Owned.CORDON]) if Owned.CORDON in marks.owned else []
    return bool(managers) and names.FIELD_MANAGER not in managers


def apply(node: Node, desired_state: DesiredNodeState) -> Node:
    """The node in the desired state. Whatever we set before, and no longer want, is lifted."""
    marks = read_marks(node)
    ours = {thing for thing in Owned if is_ours(node, marks, thing)}
    added = {thing for thing in desired_state.things if not _is_present(node, thing)}
    values = dict.fromkeys(added, "true") | dict.fromkeys(ours - desired_state.things)
    hooks, hook_changes = _hooks(node, marks, desired_state)
    owned = tuple(sorted(added | (ours & desired_state.things)))
    displaced = {shield: was for shield, was in marks.displaced.items() if shield not in added} | {
        shield: node.annotations[key]
        for shield, key in NODE_SHIELDS.items()
        if shield in added and key in node.annotations
    }
    new_marks = replace(
        desired_state.marks,
        owned=owned,
        displaced={shield: was for shield, was in displaced.items() if shield in owned},
        hooks=hooks,
        cordoned=Owned.CORDON in desired_state.things,
    )

    annotations = {**node.annotations, **desired_state.annotations, **hook_changes}
    labels: dict[str, str | None] = dict(node.labels)
    annotations |= {key: values[one] or displaced.get(one) for one, key in NODE_SHIELDS.items() if one in values}
    if Owned.EXCLUSION in values:
        labels[names.LOAD_BALANCER_EXCLUSION] = values[Owned.EXCLUSION]
    metadata = replace(
        node.metadata,
        annotations=without_none(annotations),
        labels=without_none(labels),
        finalizers=_finalizers(node, desired_state.finalizer),
    )
    cordoned = values[Owned.CORDON] is not None if Owned.CORDON in values else node.spec.unschedulable
    taints = _taints(node, desired_state.taint)
    if marks.fenced and not new_marks.fenced:
        taints = tuple(one for one in taints if replace(one, time_added=None) != OUT_OF_SERVICE)
    spec = replace(node.spec, unschedulable=cordoned, taints=taints)
    return with_marks(replace(node, metadata=metadata, spec=spec), new_marks)


def fenced(node: Node) -> Node:
    """For the step that has just seen the machine off. A desired state can keep this taint, but never add it."""
    taints = node.spec.taints if node.has_taint(OUT_OF_SERVICE.key) else (*node.spec.taints, OUT_OF_SERVICE)
    return with_marks(replace(node, spec=replace(node.spec, taints=taints)), replace(read_marks(node), fenced=True))


def without_none(values: Mapping[str, str | None]) -> dict[str, str]:
    return {key: value for key, value in values.items() if value is not None}


def _hooks(node: Node, marks: Marks, desired_state: DesiredNodeState) -> tuple[tuple[str, ...], dict[str, str | None]]:
    after = desired_state.marks.operation
    if desired_state.hooks is None:
        return marks.hooks, {}
    changes: dict[str, str | None] = dict.fromkeys(marks.hooks)
    stamped = tuple(key for key in desired_state.hooks if key in marks.hooks or key not in node.annotations)
    return stamped, changes | dict.fromkeys(stamped, after.id if after else "")


def _taints(node: Node, wanted: bool) -> tuple[Taint, ...]:
    others = tuple(taint for taint in node.spec.taints if taint.key != names.UPDATE_TAINT)
    if not wanted:
        return others
    return node.spec.taints if others != node.spec.taints else (*others, _UPDATE_TAINT)


def _finalizers(node: Node, wanted: bool) -> tuple[str, ...]:
    current = node.metadata.finalizers
    if not wanted:
        return tuple(name for name in current if name != names.FINALIZER)
    # The API server refuses a new finalizer on an object that is being deleted.
    return current if names.FINALIZER in current or node.is_deleting else (*current, names.FINALIZER)
