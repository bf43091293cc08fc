"""What the passes of nodes and of the Fleet need to know about hypervisors."""

from datetime import timedelta

from msgspec.structs import replace

from lifecycle.kube.errors import ApiError
from lifecycle.model import hypervisor as kvm
from lifecycle.model import names, work
from lifecycle.model.groups import Fleet
from lifecycle.model.objects import Condition, Node
from lifecycle.model.operation import Wait
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.steps import Look
from lifecycle.reconcile.passes import Pass
from lifecycle.rules.conditions import condition
from lifecycle.rules.guests import wait_for_guests

RECHECK = timedelta(seconds=10)  # no event tells of a permission that was granted or taken away


def after_look(this: Pass, snapshot: NodeSnapshot, look: Look) -> NodeSnapshot:
    """The Hypervisor is read whenever the pods are, so all that rests on a look at them rests on it too."""
    if snapshot.contents is None or look not in (Look.CONTENTS, Look.CONFIRMATION, Look.POLICIES):
        return snapshot
    return replace(snapshot, guests=_wait(this, snapshot.node, snapshot.fleet))


def _wait(this: Pass, node: Node | None, fleet: Fleet) -> Wait | None:
    """From the API server, never from the watcher's copy."""
    if node and fleet.problem and names.VIRT_DRIVER in node.labels:
        return Wait("InvalidFleet", f"It may run virtual machines, and the Fleet cannot be read. {fleet.problem}", True)
    if node is None or not fleet.spec.hypervisors.enabled:
        return None
    try:
        hypervisor = this.cluster.hypervisor_of(node)
    except ApiError as error:
        if error.code != 403:
            raise
        return Wait("HypervisorForbidden", f"It may run virtual machines, and {error}", True)
    return wait_for_guests(node, hypervisor, fleet.spec.hypervisors, this.now())


def fleet_conditions(this: Pass) -> tuple[list[Condition], work.Next]:
    if not this.situation.fleet.spec.hypervisors.enabled:
        return [], work.Next()
    if (refusal := this.cluster.hypervisor_refusal()) is None:
        found = condition(kvm.FLEET_CONDITION, True, "Watching", "Nodes that run virtual machines get a Hypervisor")
    elif refusal.code == 404:
        message = f"The {kvm.KIND} CRD of {kvm.API_VERSION} is not installed; it is picked up when it appears"
        found = condition(kvm.FLEET_CONDITION, False, "CRDMissing", message)
    else:
        found = condition(kvm.FLEET_CONDITION, False, "Forbidden", str(refusal))
    return [found], work.Next(this.now() + RECHECK)
