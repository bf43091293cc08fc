"""One pass over one due object, whatever its kind."""

from collections.abc import Callable

from lifecycle.model import hypervisor, work
from lifecycle.model.work import WorkLease
from lifecycle.reconcile.confirm_writes import confirm_writes
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.reconcile.fleet import reconcile_fleet
from lifecycle.reconcile.group import reconcile_group
from lifecycle.reconcile.hypervisor import reconcile_hypervisor
from lifecycle.reconcile.node import reconcile_node
from lifecycle.reconcile.ports import Ports
from lifecycle.reconcile.withdrawing import reconcile_detached_pods

RECONCILERS: dict[str, Callable[[ReconcileContext], work.Requeue]] = {
    work.NODE: reconcile_node,
    work.NODE_GROUP: reconcile_group,
    work.FLEET: reconcile_fleet,
    work.DETACHED_PODS: reconcile_detached_pods,
    hypervisor.KIND: reconcile_hypervisor,
}


def reconcile(ports: Ports, claim: WorkLease) -> work.Requeue:
    if claim.key.kind == work.PROBE:
        return work.Requeue()
    with ports.state.statements() as tx:
        stored = tx.read_reconcile_state(claim.key)
    if not ports.database_id or stored.acting_database != ports.database_id or not stored.knows_policies:
        return work.Requeue(topics=frozenset({work.PERMISSION}))
    ctx = ReconcileContext(ports, claim, stored)
    if stored.has_pending_writes:
        confirm_writes(ctx)
    return RECONCILERS[claim.key.kind](ctx)
