"""Karpenter taints a node, never cordons it, and deletes the Node before its first eviction."""

from lifecycle.model import names
from lifecycle.model.marks import Owned
from lifecycle.model.neighbours import Activity, Doing
from lifecycle.model.objects import Node
from lifecycle.model.provider import MachineState
from lifecycle.rules.neighbours.neighbour import Neighbour, NodeShield


class Karpenter(Neighbour):
    name = provider = "karpenter"
    node_shield = NodeShield(names.DO_NOT_DISRUPT, Owned.KARPENTER_SHIELD)
    launches_only_for_pods = True

    @classmethod
    def is_present(cls, node: Node) -> bool:
        has_its_finalizer = names.KARPENTER_FINALIZER in node.metadata.finalizers
        return (
            names.KARPENTER_NODE_POOL in node.labels or has_its_finalizer or node.has_taint(names.KARPENTER_DISRUPTED)
        )

    @classmethod
    def activity(cls, node: Node, machine: MachineState | None) -> Activity | None:
        # Whoever deletes the Node, its finalizer then drains the node and ends the machine.
        is_finalizing = node.is_deleting and names.KARPENTER_FINALIZER in node.metadata.finalizers
        machine = machine or MachineState()
        if is_finalizing or node.has_taint(names.KARPENTER_DISRUPTED) or machine.is_deleting:
            return Activity(cls.name, Doing.REMOVING, machine.cause, machine.detail, machine.cause == "Empty")
        return None
