"""What another controller is doing to a node, and what its own record of the node's machine says."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from lifecycle.model.audit import Actor, ActorKind
from lifecycle.model.provider import MachineState, Target


class Doing(StrEnum):
    """The gravest first."""

    REMOVING = "Removing"  # it drains the node and ends its machine
    DELETING = "Deleting"  # the Node alone
    MAINTAINING = "Maintaining"
    ROLLING = "Rolling"  # the node is in service until its turn in that rollout


_WORDS = {
    Doing.REMOVING: "is removing it",
    Doing.DELETING: "is deleting its Node",
    Doing.MAINTAINING: "is maintaining it",
    Doing.ROLLING: "is going to replace it in a rollout",
}


class Activity(Struct, frozen=True, omit_defaults=True):
    neighbour: str  # empty if nothing tells who it is
    doing: Doing
    cause: str = ""
    detail: str = ""  # how it stands. It changes too often for the audit trail
    shrinks_pool: bool = False  # False also if nothing tells

    @property
    def actor(self) -> Actor:
        return Actor(self.neighbour, ActorKind.NEIGHBOUR, self.cause) if self.neighbour else Actor(reason=self.cause)

    @property
    def takes_it_away(self) -> bool:
        return self.doing in (Doing.REMOVING, Doing.DELETING)

    @property
    def summary(self) -> str:
        return f"{self.neighbour or 'someone else'} {_WORDS[self.doing]}" + (f": {self.cause}" if self.cause else "")

    def __str__(self) -> str:
        return f"{self.summary}\n{self.detail}".strip()


class KnownMachine(Struct, frozen=True, omit_defaults=True):
    """The last reading of a node's Machine or NodeClaim. With it, we can find that after the Node has gone."""

    neighbour: str
    target: Target
    read_at: datetime
    state: MachineState
    signs: str = ""  # what the Node showed then
    is_shielded: bool = False  # by us, or perhaps so: it stays True until we have seen the shield go
