"""Audit rows for a change to a NodeGroup, the Fleet, the Lease or any other object with a spec and conditions."""

from collections.abc import Iterator, Mapping
from typing import Any
from uuid import UUID

import msgspec

from lifecycle.model import names, work
from lifecycle.model.audit import Action, Actor, Transition, field_manager, rule
from lifecycle.model.groups import read_halt, read_roll
from lifecycle.model.objects import HasConditions, Object
from lifecycle.model.signatures import stamped_by
from lifecycle.rules.audit.node_diff import difference, is_ours


class Described(Object, frozen=True):
    spec: Mapping[str, Any] = {}
    status: HasConditions = HasConditions()


def _fields(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mapping) and value:
        for key, inner in value.items():
            yield from _fields(inner, (*path, key))
    elif path:
        yield path, value


def _shown(path: tuple[str, ...], value: Any) -> str | None:
    """A provider's or a gate's URL, or a pod template, may hold a secret, so the trail says only that it changed."""
    if value is None:
        return None
    if path[0] == "provider":
        return "(set)"
    if path == ("rollout", "gates") and isinstance(value, list):
        return ", ".join(str(gate.get("name")) for gate in value if isinstance(gate, dict))
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def rows_for(kind: str, before: Described | None, after: Described | None, *, is_first_look: bool) -> list[Transition]:
    if before and after and before.uid != after.uid:
        return rows_for(kind, before, None, is_first_look=False) + rows_for(kind, None, after, is_first_look=False)
    if (subject := after or before) is None:
        return []

    def row(action: Action, actor: Actor, was: str | None, now: str | None, **detail: Any) -> Transition:
        group = subject.name if kind == work.NODE_GROUP else None
        made = Transition(kind, subject.name, subject.uid, action, actor, was, now, group, detail=detail)
        return msgspec.structs.replace(made, is_request=bool(actor.user))

    def author(*path: str) -> Actor:
        return field_manager(after.metadata.managers_of(*(f"f:{part}" for part in path)) if after else [])

    if kind == work.LEASE:
        was, now = (one.spec.get("holderIdentity") if one else None for one in (before, after))
        return [row(Action.LEASE, author("spec", "holderIdentity"), was, now)] if was != now else []
    if after is None:
        return [row(Action.DELETE, Actor(), None, "Deleted")]
    if before is None:
        spec = {".".join(path): _shown(path, value) for path, value in _fields(after.spec)}
        rows = [row(Action.DISCOVER if is_first_look else Action.CREATE, author("spec"), None, "Created", spec=spec)]
        before = Described(msgspec.structs.replace(after.metadata, annotations={}), after.spec)
    else:
        old, new = dict(_fields(before.spec)), dict(_fields(after.spec))
        rows = [
            row(
                Action.SPEC,
                author("spec", *path),
                _shown(path, old.get(path)),
                _shown(path, new.get(path)),
                field=".".join(path),
            )
            for path in sorted({*old, *new})
            if old.get(path) != new.get(path)
        ]
    changes = difference(before.annotations, after.annotations)
    stamp = changes.pop(names.CHANGED_BY, None)
    for key, now in changes.items():
        asker = _asker(key, now) or stamped_by(stamp, f"annotation/{key}", now)
        was, actor = before.annotations.get(key), asker or author("metadata", "annotations", key)
        if key.startswith(names.HALT_PREFIX):
            halt = read_halt(key, now or was or "")
            states = ("Halted", "Cleared") if now is None else (None, "Halted")
            halted = row(Action.HALT, rule("halt", halt.cause) if now else actor, *states, node=halt.node)
            rows.append(msgspec.structs.replace(halted, operation_id=valid_uuid(halt.operation)))
        elif is_ours(key):
            rows.append(row(Action.ANNOTATION, actor, was, now, key=key))
    for condition in after.status.conditions:
        if (was := before.status.status_of(condition.type)) != condition.status:
            actor = field_manager(after.metadata.managers_of("f:status", "f:conditions"), condition.reason)
            rows.append(
                row(Action.CONDITION, actor, was, condition.status, type=condition.type, message=condition.message)
            )
    return rows


def valid_uuid(text: str) -> str | None:
    try:
        return str(UUID(text))
    except ValueError:
        return None


def _asker(key: str, value: str | None) -> Actor | None:
    try:
        roll = read_roll(value) if key == names.ROLL else None
    except msgspec.DecodeError:
        return None
    return roll.actor() if roll and not roll.only else None  # we narrow it
