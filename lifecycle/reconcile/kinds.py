"""One pass over one due object, whatever its kind."""

from collections.abc import Callable

from lifecycle.model import hypervisor, work
from lifecycle.reconcile.fleet import reconcile_fleet
from lifecycle.reconcile.group import reconcile_group
from lifecycle.reconcile.hypervisor import reconcile_hypervisor
from lifecycle.reconcile.leftovers import settle_leftovers
from lifecycle.reconcile.node import reconcile_node
from lifecycle.reconcile.passes import Pass, Service
from lifecycle.reconcile.withdrawing import reconcile_detached_pods
from lifecycle.store.situation import read_situation
from lifecycle.store.work import Claim

RECONCILERS: dict[str, Callable[[Pass], work.Next]] = {
    work.NODE: reconcile_node,
    work.NODE_GROUP: reconcile_group,
    work.FLEET: reconcile_fleet,
    work.DETACHED_PODS: reconcile_detached_pods,
    hypervisor.KIND: reconcile_hypervisor,
}


def reconcile(service: Service, claim: Claim) -> work.Next:
    if claim.key.kind == work.PROBE:
        return work.Next()
    with service.store.statements() as tx:
        situation = read_situation(tx, claim.key)
    if service.observe_only or situation.acting_database != service.database_id or not situation.knows_policies:
        return work.Next(topics=frozenset({work.PERMISSION}))
    this = Pass(service, claim, situation)
    if situation.has_open_intents:
        settle_leftovers(this)
    return RECONCILERS[claim.key.kind](this)
