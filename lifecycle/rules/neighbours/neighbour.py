"""What each neighbour answers: is it removing or rolling this node, why, and how is a node shielded from it?"""

from typing import ClassVar

from msgspec import Struct

from lifecycle.model.marks import Owned
from lifecycle.model.neighbours import Activity
from lifecycle.model.objects import Node
from lifecycle.model.provider import MachineState


class NodeShield(Struct, frozen=True):
    """An annotation on the Node, which the neighbour heeds while it is "true"."""

    annotation: str
    owned: Owned


class Neighbour:
    name: ClassVar[str]  # in the audit trail
    node_shield: ClassVar[NodeShield | None] = None
    provider: ClassVar[str] = ""  # the one that can read its record of the machine, if it keeps one
    is_shielded_on_machine: ClassVar[bool] = False  # by that provider
    launches_only_for_pods: ClassVar[bool] = False  # so no machine need come for one that goes

    @classmethod
    def is_present(cls, node: Node) -> bool:
        return True

    @classmethod
    def activity(cls, node: Node, machine: MachineState | None) -> Activity | None:
        """`machine` is None if its record has not been read, or cannot be."""
        raise NotImplementedError
