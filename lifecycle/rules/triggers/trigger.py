"""What a trigger is given, and what it answers."""

from collections.abc import Callable

from msgspec import Struct

from lifecycle.model.groups import Fleet, Group
from lifecycle.model.objects import Node
from lifecycle.model.operation import Member, Want


class Candidate(Struct, frozen=True):
    """A node that is in one group, or in none."""

    node: Node
    member: Member  # with its health, its preservation and why it is out of date
    group: Group | None
    fleet: Fleet
    claim: str  # why it is someone else's for now, if it is


class ActionRequest(Struct, frozen=True):
    action: Want
    termination_reason: str = ""
    skip: str = ""  # why it must be passed over, if it must


Trigger = Callable[[Candidate], ActionRequest | None]
