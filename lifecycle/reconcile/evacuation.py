"""What the passes of nodes and of the Fleet need to know about hypervisors."""

from datetime import timedelta

from msgspec.structs import replace

from lifecycle.kube.errors import ApiError
from lifecycle.model import hypervisor as kvm
from lifecycle.model import names, work
from lifecycle.model.effects import Fetch
from lifecycle.model.groups import Fleet
from lifecycle.model.objects import Condition, Node
from lifecycle.model.operation import Blocker
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.rules.hypervisor.evacuation import wait_for_guests
from lifecycle.rules.node.conditions import condition

RECHECK = timedelta(seconds=10)  # no event tells of a permission that was granted or taken away


def after_fetch(ctx: ReconcileContext, snapshot: NodeSnapshot, look: Fetch) -> NodeSnapshot:
    """The Hypervisor is read whenever the pods are, so all that rests on a look at them rests on it too."""
    if snapshot.node_workloads is None or look not in (Fetch.NODE_WORKLOADS, Fetch.CONFIRMATION, Fetch.POLICIES):
        return snapshot
    return replace(snapshot, guests=_wait(ctx, snapshot.node, snapshot.fleet))


def _wait(ctx: ReconcileContext, node: Node | None, fleet: Fleet) -> Blocker | None:
    """From the API server, never from the watcher's copy."""
    if node and fleet.problem and names.VIRT_DRIVER in node.labels:
        return Blocker(
            "InvalidFleet", f"It may run virtual machines, and the Fleet cannot be read. {fleet.problem}", True
        )
    if node is None or not fleet.spec.hypervisors.enabled:
        return None
    try:
        hypervisor = ctx.cluster.hypervisor_of(node)
    except ApiError as error:
        if error.code != 403:
            raise
        return Blocker("HypervisorForbidden", f"It may run virtual machines, and {error}", True)
    return wait_for_guests(node, hypervisor, fleet.spec.hypervisors, ctx.now())


def fleet_conditions(ctx: ReconcileContext) -> tuple[list[Condition], work.Requeue]:
    if not ctx.stored.fleet.spec.hypervisors.enabled:
        return [], work.Requeue()
    if (refusal := ctx.cluster.hypervisor_refusal()) is None:
        found = condition(kvm.FLEET_CONDITION, True, "Watching", "Nodes that run virtual machines get a Hypervisor")
    elif refusal.code == 404:
        message = f"The {kvm.KIND} CRD of {kvm.API_VERSION} is not installed; it is picked up when it appears"
        found = condition(kvm.FLEET_CONDITION, False, "CRDMissing", message)
    else:
        found = condition(kvm.FLEET_CONDITION, False, "Forbidden", str(refusal))
    return [found], work.Requeue(ctx.now() + RECHECK)
