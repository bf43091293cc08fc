"""A node's pass: decide, take the one effect that was asked for, and decide again, until there is none."""

from contextlib import nullcontext

from msgspec.structs import replace

from lifecycle.model import work
from lifecycle.model.effects import (
    CallProvider,
    CheckProvider,
    DeletePods,
    Effect,
    Evict,
    Fetch,
    FetchWorkloads,
    PostHalt,
    ReadMachine,
    RemoveNode,
    ShieldMachine,
    Withdraw,
    WriteNode,
)
from lifecycle.model.errors import DeferredError, NodelifeError
from lifecycle.model.provider import Provider
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.model.workloads import Leftovers
from lifecycle.reconcile import evacuation, evicting, failing, machine, reads, withdrawing, writes
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.reconcile.journal import Journal
from lifecycle.rules.node.decide import decide

MOST_EFFECTS = 100  # far more than any pass needs, unless another writer keeps undoing ours


def reconcile_node(ctx: ReconcileContext) -> work.Requeue:
    stored, key = ctx.stored, ctx.key
    journal = Journal(ctx)
    snapshot = NodeSnapshot(
        stored.now,
        key.name,
        key.uid,
        None,
        stored.groups,
        stored.fleet,
        auto_preserve=stored.auto_preserve,
        seeing_since=stored.seeing_since,
    )
    snapshot = reads.with_node(ctx, journal, snapshot, ctx.read_node(key.name, key.uid))
    for _ in range(MOST_EFFECTS):
        snapshot = replace(snapshot, now=ctx.now(), record=journal.record, operation=journal.operation)
        if snapshot.unknown_operation in journal.operation_ids:  # this pass has taken it up, and may have ended it
            snapshot = replace(snapshot, unknown_operation="")
        decision = decide(snapshot)
        journal.note(decision.operation, decision.rows, decision.record)
        if decision.effect is None:
            journal.save()
            failing.clear(ctx, snapshot.node)
            return decision.requeue
        try:
            with ctx.calling(callee) if (callee := _callee(ctx, snapshot, decision.effect)) else nullcontext():
                snapshot = _take(ctx, journal, snapshot, decision.effect)
        except DeferredError:
            journal.save()
            raise
    journal.save()
    raise NodelifeError(
        f"the node did not settle in {MOST_EFFECTS} reads and writes; is another controller undoing our changes?"
    )


def _callee(ctx: ReconcileContext, snapshot: NodeSnapshot, effect: Effect) -> Provider | work.Callee | None:
    """What may keep this effect waiting, other than the API server itself."""
    match effect:
        case CallProvider():
            return effect.provider
        case CheckProvider():
            return snapshot.group.provider if snapshot.group else None
        case ReadMachine():
            return work.machines(effect.neighbour)
        case ShieldMachine():
            return work.machines(effect.known.neighbour)
        case Evict():
            pods = [*(one.pod for one in effect.removals), *(one.pod for one in effect.detachments)]
            return work.admission(*(pod.metadata.namespace for pod in pods))
        case RemoveNode() | DeletePods() | Withdraw():
            return work.admission("leftover pods")
        case WriteNode() | PostHalt() if ctx.claim.failures:  # the first try may be a person's cordon
            return work.admission("failing writes")
    return None


def _take(ctx: ReconcileContext, journal: Journal, snapshot: NodeSnapshot, effect: Effect) -> NodeSnapshot:
    if isinstance(effect, Fetch):
        return evacuation.after_fetch(ctx, reads.fetch(ctx, journal, snapshot, effect), effect)
    if isinstance(effect, FetchWorkloads):
        return reads.with_workloads(ctx, snapshot, effect.names)
    if isinstance(effect, CheckProvider):
        return reads.with_provider_checked(ctx, snapshot, effect)
    if isinstance(effect, ReadMachine):
        return machine.read(ctx, journal, snapshot, effect)
    # A write takes time, so what must be checked at the last moment is checked again after it.
    snapshot = replace(snapshot, policies_are_fresh=False)
    match effect:
        case WriteNode():
            return writes.write(ctx, journal, snapshot, effect)
        case Evict():
            return evicting.evict(ctx, journal, snapshot, effect)
        case Withdraw():
            assert snapshot.node is not None, "this effect needs the Node"
            withdrawing.withdraw(ctx, snapshot.node, effect)
            # What we have read of these pods no longer holds, so nothing is evicted in this pass.
            again_at = ctx.now() + withdrawing.SETTLING_TIME
            return replace(snapshot, leftovers=Leftovers(), has_evicted=True, evict_again_at=again_at)
        case CallProvider():
            return writes.call_provider(ctx, journal, snapshot, effect)
        case RemoveNode():
            return writes.remove_node(ctx, journal, snapshot)
        case DeletePods():
            writes.delete_pods(ctx, journal, effect.pods)
            return replace(snapshot, has_evicted=True)
        case ShieldMachine():
            return machine.shield(ctx, journal, snapshot, effect)
        case PostHalt():
            return writes.post_halt(ctx, journal, snapshot, effect)
