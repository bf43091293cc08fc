"""One pass over one due object, whatever its kind."""

from collections.abc import Callable

from lifecycle.model import hypervisor, work
from lifecycle.model.work import Claim
from lifecycle.reconcile.fleet import reconcile_fleet
from lifecycle.reconcile.group import reconcile_group
from lifecycle.reconcile.hypervisor import reconcile_hypervisor
from lifecycle.reconcile.leftovers import settle_leftovers
from lifecycle.reconcile.node import reconcile_node
from lifecycle.reconcile.passes import Pass
from lifecycle.reconcile.ports import Ports
from lifecycle.reconcile.withdrawing import reconcile_detached_pods

RECONCILERS: dict[str, Callable[[Pass], work.Next]] = {
    work.NODE: reconcile_node,
    work.NODE_GROUP: reconcile_group,
    work.FLEET: reconcile_fleet,
    work.DETACHED_PODS: reconcile_detached_pods,
    hypervisor.KIND: reconcile_hypervisor,
}


def reconcile(ports: Ports, claim: Claim) -> work.Next:
    if claim.key.kind == work.PROBE:
        return work.Next()
    with ports.state.statements() as tx:
        situation = tx.read_situation(claim.key)
    if not ports.database_id or situation.acting_database != ports.database_id or not situation.knows_policies:
        return work.Next(topics=frozenset({work.PERMISSION}))
    this = Pass(ports, claim, situation)
    if situation.has_open_intents:
        settle_leftovers(this)
    return RECONCILERS[claim.key.kind](this)
