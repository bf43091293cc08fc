"""What a safety check is given, and what it answers."""

from collections.abc import Callable
from datetime import datetime
from functools import cached_property

from msgspec import Struct

from lifecycle.model.operation import Blocker, Plan, RequestedAction
from lifecycle.model.snapshot import GroupSnapshot
from lifecycle.model.view import GroupNode
from lifecycle.rules.rollout import slots


class Census:
    """A group's snapshot, with the counts that checks share."""

    def __init__(self, snapshot: GroupSnapshot) -> None:
        self.snapshot, self.now, self.group, self.fleet = snapshot, snapshot.now, snapshot.group, snapshot.fleet
        self.members = snapshot.members

    @cached_property
    def everyone(self) -> list[GroupNode]:
        return [*self.members, *self.snapshot.other_nodes]

    @cached_property
    def selected(self) -> list[GroupNode]:
        """With the nodes that joined during another group's operation. They are out of service for this one too."""
        others = (one for one in self.snapshot.other_nodes if not one.is_gone)
        return [*self.members, *(one for one in others if self.group and self.group.selects(one.labels))]

    @cached_property
    def control_plane(self) -> list[GroupNode]:
        return [member for member in self.everyone if member.is_control_plane]

    @cached_property
    def size(self) -> int:
        return slots.size_of(self.members, self.snapshot.counted_size)

    @cached_property
    def surged(self) -> set[str]:
        return slots.surged(self.members)

    @cached_property
    def rolling(self) -> list[GroupNode]:
        return list(filter(slots.is_rolling, self.members))


class Proposal(Struct, frozen=True):
    """To act on one node."""

    census: Census
    member: GroupNode
    action: RequestedAction
    plan: Plan
    adds_a_machine: bool = False  # and leaves the node in service for now
    is_admitted: bool = False  # it has had its turn, so checks about the order no longer apply

    @property
    def asks_for_a_turn_to_update(self) -> bool:
        return self.action is RequestedAction.UPDATE and not self.is_admitted


class Veto(Struct, frozen=True):
    blocker: Blocker
    until: datetime | None = None  # when it may end by time alone
    is_for_all: bool = False  # no other node would fare better
    # The nodes that it is about. If set, an operation that can still put its node back does so in time.
    waits_for: tuple[GroupNode, ...] | None = None


SafetyCheck = Callable[[Proposal], Veto | None]
