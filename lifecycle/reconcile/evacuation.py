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
from lifecycle.rules.hypervisor.evacuation import is_managed, wait_for_guests, without_signal
from lifecycle.rules.node.conditions import condition

RECHECK = timedelta(seconds=10)  # no event tells of a permission that was granted or taken away


def after_fetch(ctx: ReconcileContext, snapshot: NodeSnapshot, look: Fetch) -> NodeSnapshot:
    """The Hypervisor is read whenever the pods are, so all that rests on a look at them rests on it too."""
    if snapshot.node_workloads is None or look not in (Fetch.NODE_WORKLOADS, Fetch.CONFIRMATION, Fetch.POLICIES):
        return snapshot
    hypervisor, blocker = _wait(ctx, snapshot.node, snapshot.fleet)
    if hypervisor and hypervisor.has_other_writer:  # its budget opens only for good, once the host is offboarded
        snapshot = replace(snapshot, node_workloads=without_signal(snapshot.node_workloads))
    return replace(snapshot, guests=blocker)


def _wait(ctx: ReconcileContext, node: Node | None, fleet: Fleet) -> tuple[kvm.Hypervisor | None, Blocker | None]:
    """From the API server, never from the watcher's copy."""
    if node and fleet.problem and names.VIRT_DRIVER in node.labels:
        message = f"It may run virtual machines, and the Fleet cannot be read. {fleet.problem}"
        return None, Blocker("InvalidFleet", message, True)
    if node is None or not fleet.spec.hypervisors.enabled:
        return None, None
    try:
        hypervisor = ctx.cluster.hypervisor_of(node)
    except ApiError as error:
        if error.code != 403:
            raise
        return None, Blocker("HypervisorForbidden", f"It may run virtual machines, and {error}", True)
    managed = hypervisor if is_managed(node, hypervisor, fleet.spec.hypervisors) else None
    return managed, wait_for_guests(node, hypervisor, fleet.spec.hypervisors, ctx.now())


def fleet_conditions(ctx: ReconcileContext) -> tuple[list[Condition], work.Requeue]:
    if not ctx.stored.fleet.spec.hypervisors.enabled:
        return [], work.Requeue()
    if (refusal := ctx.cluster.hypervisor_refusal()) is None and (left := ctx.cluster.hypervisors_with_other_writer()):
        message = (
            f"Another controller ({left[0].labels[kvm.OTHER_WRITER]}) keeps the Deployments and budgets of Hypervisors "
            f"such as {left[0].name}, so nodelife leaves those to it. Its drains still wait for the virtual machines"
        )
        found = condition(kvm.FLEET_CONDITION, False, "OtherWriter", message)
    elif refusal is None:
        found = condition(kvm.FLEET_CONDITION, True, "Watching", "Nodes that run virtual machines get a Hypervisor")
    elif refusal.code == 404:
        message = f"The {kvm.KIND} CRD of {kvm.API_VERSION} is not installed; it is picked up when it appears"
        found = condition(kvm.FLEET_CONDITION, False, "CRDMissing", message)
    else:
        found = condition(kvm.FLEET_CONDITION, False, "Forbidden", str(refusal))
    return [found], work.Requeue(ctx.now() + RECHECK)
