"""What a trigger is given, and what it answers."""

from collections.abc import Callable

from msgspec import Struct

from lifecycle.model.groups import Fleet, Group
from lifecycle.model.objects import Node
from lifecycle.model.operation import NodeRecord, RequestedAction


class Candidate(Struct, frozen=True):
    """A node that is in one group, or in none."""

    node: Node
    record: NodeRecord  # with its health, its preservation and why it is out of date
    group: Group | None
    fleet: Fleet
    taken_by: str  # why it is someone else's for now, if it is

    @property
    def removed_by(self) -> str:
        """Which neighbour is draining it and ending its machine, and why, if one is."""
        return self.record.removal.summary if self.record.removal else ""


class ActionRequest(Struct, frozen=True):
    action: RequestedAction
    termination_reason: str = ""
    skip: str = ""  # why it must be passed over, if it must


Trigger = Callable[[Candidate], ActionRequest | None]
