"""Which of a group's failed members are preserved unasked."""

from lifecycle.model.decoding import LONG_AGO
from lifecycle.model.groups import Group
from lifecycle.model.operation import Kind
from lifecycle.model.view import GroupNode
from lifecycle.rules.rollout import slots


def auto_preserve_changes(group: Group, members: list[GroupNode]) -> dict[str, bool | None]:
    """The newest failures are preserved first, and a lowered cap releases the oldest nodes first."""

    def newest_first(chosen: list[GroupNode]) -> list[GroupNode]:
        return sorted(chosen, key=lambda member: (member.created_at or LONG_AGO, member.name), reverse=True)

    may = [
        member
        for member in members
        if member.record.may_auto_preserve and not slots.is_in(member, Kind.TERMINATE, Kind.UPDATE, Kind.REPAIR)
    ]
    kept = [member for member in members if member.record.is_auto_preserved or (member.auto_preserve and member in may)]
    ranked = newest_first(kept) + newest_first([member for member in may if member not in kept])
    chosen = {member.uid for member in ranked[: group.spec.preservation.auto_preserve_max]}
    changes = {
        member.uid: True if member.uid in chosen else False if member.record.is_auto_preserved else None
        for member in members
    }
    return {member.uid: changes[member.uid] for member in members if changes[member.uid] != member.auto_preserve}
