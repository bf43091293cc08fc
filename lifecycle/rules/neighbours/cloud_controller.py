"""A cloud controller deletes the Node of a machine that no longer exists. Nothing shields a node from that."""

from lifecycle.model.neighbours import Activity, Doing
from lifecycle.model.objects import Node
from lifecycle.model.provider import MachineState
from lifecycle.rules.neighbours.neighbour import Neighbour

SHUT_DOWN = "node.cloudprovider.kubernetes.io/shutdown"
_PROGRAMS = ("cloud-controller", "cloud-node")


class CloudController(Neighbour):
    name = "cloud-controller"

    @classmethod
    def is_present(cls, node: Node) -> bool:
        """It labels each Node that it initialises."""
        return any(program in entry.manager for entry in node.metadata.managed_fields for program in _PROGRAMS)

    @classmethod
    def activity(cls, node: Node, machine: MachineState | None) -> Activity | None:
        """A deletion names nobody. It deletes only Nodes that are not Ready, and taints those that are merely off."""
        is_lost = node.is_deleting and not node.is_ready and not node.has_taint(SHUT_DOWN)
        return Activity(cls.name, Doing.DELETING, "the machine seems to be lost") if is_lost else None
