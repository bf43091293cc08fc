"""One pass over one due object, whatever its kind."""

from collections.abc import Callable
from datetime import timedelta

from msgspec.structs import replace

from lifecycle.model import hypervisor, work
from lifecycle.model.errors import DeferredError
from lifecycle.model.reconcile_state import ReconcileState
from lifecycle.model.work import WorkLease
from lifecycle.reconcile import failing
from lifecycle.reconcile.confirm_writes import confirm_writes
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.reconcile.fleet import reconcile_fleet
from lifecycle.reconcile.gates import reconcile_gates
from lifecycle.reconcile.group import reconcile_group
from lifecycle.reconcile.hypervisor import reconcile_hypervisor
from lifecycle.reconcile.node import reconcile_node
from lifecycle.reconcile.ports import Ports
from lifecycle.reconcile.reboot_check import reconcile_reboot_check
from lifecycle.reconcile.withdrawing import reconcile_detached_pods

RECONCILERS: dict[str, Callable[[ReconcileContext], work.Requeue]] = {
    work.NODE: reconcile_node,
    work.NODE_GROUP: reconcile_group,
    work.FLEET: reconcile_fleet,
    work.DETACHED_PODS: reconcile_detached_pods,
    work.GATES: reconcile_gates,
    work.REBOOT_CHECK: reconcile_reboot_check,
    hypervisor.KIND: reconcile_hypervisor,
}


def reconcile(ports: Ports, claim: WorkLease) -> work.Requeue:
    if claim.key.kind == work.PROBE:
        return work.Requeue()
    if not _is_in_scope(ports, claim.key):
        return work.Requeue(topics=frozenset({work.PERMISSION}))
    with ports.state.statements() as tx:
        asked_at, stored = ports.clock.monotonic(), tx.read_reconcile_state(claim.key)
    if not ports.database_id or stored.acting_database != ports.database_id or not stored.knows_policies:
        return work.Requeue(topics=frozenset({work.PERMISSION}))
    if _by_the_servers_clock(ports, stored, asked_at).skew:
        ports.cluster.server_version()  # its last answer may be from before this machine was suspended
        stored = _by_the_servers_clock(ports, stored, asked_at)
    ctx = ReconcileContext(ports, claim, stored)
    try:
        if stored.has_pending_writes:
            confirm_writes(ctx)
        after = RECONCILERS[claim.key.kind](ctx)
    except Exception as error:
        if claim.key.kind == work.NODE and not isinstance(error, DeferredError):
            failing.report(ctx, error)
        raise
    return replace(after, at=after.at - stored.skew) if after.at else after


def _is_in_scope(ports: Ports, key: work.Key) -> bool:
    is_of_a_node = key.kind in (work.NODE, work.DETACHED_PODS, hypervisor.KIND)
    return ports.only_nodes is None or (is_of_a_node and key.name in ports.only_nodes)


def _by_the_servers_clock(ports: Ports, stored: ReconcileState, read_at: float) -> ReconcileState:
    age, now = timedelta(seconds=ports.clock.monotonic() - read_at), ports.cluster.now()
    return stored.by_the_clock_of(now, age) if now else stored
