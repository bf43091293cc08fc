"""The cluster autoscaler taints a node, drains it, and has the cloud end its machine."""

from lifecycle.model import names
from lifecycle.model.marks import Owned
from lifecycle.model.neighbours import Activity, Doing
from lifecycle.model.objects import Node
from lifecycle.model.provider import MachineState
from lifecycle.rules.neighbours.neighbour import Neighbour, NodeShield

TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"


class ClusterAutoscaler(Neighbour):
    """Nothing on a Node shows that it runs, so every node is shielded from it."""

    name = "cluster-autoscaler"
    node_shield = NodeShield(names.AUTOSCALER_SHIELD, Owned.SHIELD)

    @classmethod
    def activity(cls, node: Node, machine: MachineState | None) -> Activity | None:
        scale_down = Activity(cls.name, Doing.REMOVING, names.SCALE_DOWN, shrinks_pool=True)
        return scale_down if node.has_taint(TO_BE_DELETED) else None
