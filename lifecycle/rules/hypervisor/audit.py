"""Audit rows for a change to a Hypervisor.

A worker and the watcher both see what we write. They describe it with the same function, so that its rows have the
same `dedupe`, and whichever of them comes first records it.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from lifecycle.model import hypervisor as kvm
from lifecycle.model import names
from lifecycle.model.audit import Action, Actor, ActorKind, Transition, field_manager, rule
from lifecycle.model.objects import Condition, HasConditions
from lifecycle.rules.audit import object_diff
from lifecycle.rules.audit.object_diff import Described

ACTOR = rule("hypervisors")


def rows_for(before: Described | None, after: Described | None, *, is_first_look: bool = False) -> list[Transition]:
    if before and after and before.uid != after.uid:
        return rows_for(before, None) + rows_for(None, after)
    rows = object_diff.rows_for(kvm.KIND, _spec_only(before), _spec_only(after), is_first_look=is_first_look)
    if after is None:
        return rows
    stage = f"{after.uid}:{after.metadata.generation}" if before else after.uid
    keyed = [replace(row, dedupe=f"{row.action}:{stage}:{row.detail.get('field', '')}") for row in rows]
    return [*keyed, *_condition_rows(before, after)]


def _spec_only(one: Described | None) -> Described | None:
    return one and Described(replace(one.metadata, annotations={}), one.spec)


def _state(condition: Condition | None) -> object:
    """An input also moves on by its reason alone, as Onboarding does from Initial to Testing."""
    return condition and (condition.status, condition.reason if condition.type in kvm.INPUTS else "")


def _condition_rows(before: Described | None, after: Described) -> Iterator[Transition]:
    earlier = before.status if before else HasConditions()
    for kind in dict.fromkeys(one.type for one in (*after.status.conditions, *earlier.conditions)):
        was, now = earlier.condition(kind), after.status.condition(kind)
        if _state(was) != _state(now):
            yield Transition(
                kvm.KIND,
                after.name,
                after.uid,
                Action.CONDITION,
                _writer(after, now) if now else Actor(),
                was.status if was else None,
                now.status if now else None,
                detail={"type": kind, "message": now.message if now else ""},
                dedupe=f"condition:{after.uid}:{before.version}:{kind}" if before else None,
            )


def _writer(hypervisor: Described, condition: Condition) -> Actor:
    managers_of, path = hypervisor.metadata.managers_of, ("f:status", "f:conditions")
    entry = (*path, f'k:{{"type":"{condition.type}"}}')
    managers = managers_of(*entry, "f:reason") or managers_of(*entry) or managers_of(*path)
    if condition.type not in kvm.OUTPUTS:  # we copy the others back as they are
        managers = [one for one in managers if one != names.FIELD_MANAGER]
    return field_manager(managers, condition.reason)


def as_ours(rows: Iterable[Transition], operation_id: str | None = None) -> tuple[Transition, ...]:
    operation_id = object_diff.valid_uuid(
        operation_id or ""
    )  # it comes from an annotation, which anyone may have edited
    return tuple(replace(row, actor=replace(ACTOR, reason=row.actor.reason), operation_id=operation_id) for row in rows)


def for_the_watcher(seen: Iterable[Transition], declared: Iterable[Transition]) -> Iterator[Transition]:
    """The rows that the watcher offers, given those of the writes that are still pending."""
    by_key = {(row.dedupe, row.to_state): row for row in declared}
    for row in seen:
        own = by_key.get((row.dedupe, row.to_state)) if row.dedupe else None
        is_ours = (row.actor.name, row.actor.kind) == (names.FIELD_MANAGER, ActorKind.FIELD_MANAGER)
        # A field that was removed has no manager.
        if own and (is_ours or row.actor.kind is ActorKind.UNKNOWN):
            yield own
        elif is_ours and row.action is Action.CREATE:  # its pending write could not know the UID
            yield from as_ours([row])
        elif not is_ours or row.action is Action.DISCOVER:
            yield row
