"""Cluster API cordons and drains, ends the machine, and only then deletes the Node. Its Machine tells the most."""

from lifecycle.model import names
from lifecycle.model.neighbours import Activity, Doing
from lifecycle.model.objects import Node
from lifecycle.model.provider import MachineState
from lifecycle.rules.neighbours.neighbour import Neighbour

OUTDATED = "node.cluster.x-k8s.io/outdated-revision"


class ClusterApi(Neighbour):
    name, provider = "cluster-api", "clusterAPI"
    is_shielded_on_machine = True

    @classmethod
    def is_present(cls, node: Node) -> bool:
        return names.CLUSTER_API_MACHINE in node.annotations or node.has_taint(OUTDATED)

    @classmethod
    def activity(cls, node: Node, machine: MachineState | None) -> Activity | None:
        is_outdated = node.has_taint(OUTDATED)
        if machine and machine.is_deleting:
            cause = machine.cause or "Rollout" * is_outdated
            return Activity(cls.name, Doing.REMOVING, cause, machine.detail, cause == names.SCALE_DOWN)
        is_unknown = machine is None or machine.is_gone
        if (is_unknown and _has_cordoned(node)) or (machine and machine.is_gone and node.is_deleting):
            return Activity(cls.name, Doing.REMOVING, "Rollout" * is_outdated)
        if is_outdated and not (machine and machine.awaits_deletion):
            return Activity(cls.name, Doing.ROLLING, machine.cause if machine else "")
        return None


def _has_cordoned(node: Node) -> bool:
    """Its field manager is named after its program, so it is known by the annotation that it also wrote."""
    own = node.metadata.managers_of("f:metadata", "f:annotations", f"f:{names.CLUSTER_API_MACHINE}")
    return node.spec.unschedulable and not set(own).isdisjoint(node.metadata.managers_of("f:spec", "f:unschedulable"))
