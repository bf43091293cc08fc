"""Gardener's machine-controller-manager sets `Terminating`, drains, ends the machine, and deletes the Node."""

from lifecycle.model import names
from lifecycle.model.neighbours import Activity, Doing
from lifecycle.model.objects import Node
from lifecycle.model.provider import MachineState
from lifecycle.rules.neighbours.neighbour import Neighbour

FINALIZER = "node.machine.sapcloud.io/machine-controller"
OUTDATED = "deployment.machine.sapcloud.io/prefer-no-schedule"
UPDATING_IN_PLACE = "node.machine.sapcloud.io/selected-for-update"


class Gardener(Neighbour):
    name = provider = "gardener"
    is_shielded_on_machine = True

    @classmethod
    def is_present(cls, node: Node) -> bool:
        return node.is_gardeners or FINALIZER in node.metadata.finalizers

    @classmethod
    def activity(cls, node: Node, machine: MachineState | None) -> Activity | None:
        said = node.status.condition(names.TERMINATING)
        if said and said.is_true and not node.is_written_by_us(names.TERMINATING):
            return Activity(cls.name, Doing.REMOVING, said.reason, said.message)
        # It deletes the Machine of a Node that anyone deletes.
        if (node.is_deleting and FINALIZER in node.metadata.finalizers) or (machine and machine.is_deleting):
            return Activity(cls.name, Doing.REMOVING)
        if UPDATING_IN_PLACE in node.labels:
            return Activity(cls.name, Doing.MAINTAINING, "InPlaceUpdate")
        return Activity(cls.name, Doing.ROLLING) if node.has_taint(OUTDATED) else None
