"""What a trigger is given, and what it answers."""

from collections.abc import Callable

from msgspec import Struct

from lifecycle.model.audit import Actor
from lifecycle.model.groups import Fleet, Group
from lifecycle.model.objects import Node
from lifecycle.model.operation import NodeRecord, Operation, RequestedAction
from lifecycle.rules.triggers.matching import Match


class Candidate(Struct, frozen=True):
    """A node that is in one group, or in none."""

    node: Node
    record: NodeRecord  # with its health, its preservation and why it is out of date
    group: Group | None
    fleet: Fleet
    taken_by: str  # why it is someone else's for now, if it is
    operation: Operation | None = None
    firing: tuple[Match, ...] = ()  # of its group's triggers
    is_going: bool = False  # a trigger says that its machine goes at a deadline

    @property
    def removed_by(self) -> str:
        """Which neighbour is draining it and ending its machine, and why, if one is."""
        return self.record.removal.summary if self.record.removal else ""


class ActionRequest(Struct, frozen=True):
    action: RequestedAction
    termination_reason: str = ""
    skip: str = ""  # why it must be passed over, if it must
    actor: Actor | None = None  # if one of its group's triggers asks


Trigger = Callable[[Candidate], ActionRequest | None]
