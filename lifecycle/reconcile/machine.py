"""Reading the Machine or NodeClaim behind a node, and shielding it, through the provider that knows its kind."""

from msgspec.structs import replace

from lifecycle.model import names, work
from lifecycle.model.audit import Action, PendingWrite, Transition
from lifecycle.model.effects import ReadMachine, ShieldMachine
from lifecycle.model.neighbours import KnownMachine
from lifecycle.model.provider import MachineState, Shield
from lifecycle.model.snapshot import NodeSnapshot
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.reconcile.journal import Journal
from lifecycle.reconcile.ports import ProviderClient
from lifecycle.rules.neighbours.table import BY_NAME
from lifecycle.rules.operation.providers import provider_named


def _client(ctx: ReconcileContext, snapshot: NodeSnapshot, neighbour: str) -> ProviderClient:
    return ctx.provider_for(provider_named(BY_NAME[neighbour].provider, (*snapshot.matching_groups, *snapshot.groups)))


def _remember(journal: Journal, known: KnownMachine, state: MachineState) -> None:
    is_shielded = known.is_shielded if state.problem else state.shield is Shield.OURS and not state.is_leaving
    cause = state.cause or (known.state.cause if state.is_leaving else "")  # it goes with the object
    known = replace(
        known, state=replace(state, name=state.name or known.state.name, cause=cause), is_shielded=is_shielded
    )
    journal.note(None, record=replace(journal.record, machine=known))


def read(ctx: ReconcileContext, journal: Journal, snapshot: NodeSnapshot, effect: ReadMachine) -> NodeSnapshot:
    state, earlier = _client(ctx, snapshot, effect.neighbour).describe(effect.target), journal.record.machine
    is_located = any(
        one.provider and one.provider.name == BY_NAME[effect.neighbour].provider for one in snapshot.groups
    )
    if state.is_gone and not is_located and not (earlier and earlier.state.name):  # it may be in another cluster
        state = MachineState(
            problem="its machine is not in this cluster, and no group's spec.provider says where it is"
        )
    is_marked = snapshot.node is not None and names.MACHINE_SHIELD in snapshot.node.annotations
    before = (earlier.state, effect.signs, earlier.is_shielded) if earlier else (state, effect.signs, is_marked)
    _remember(journal, KnownMachine(effect.neighbour, effect.target, ctx.now(), *before), state)
    return replace(snapshot, has_read_machine=True)


def shield(ctx: ReconcileContext, journal: Journal, snapshot: NodeSnapshot, effect: ShieldMachine) -> NodeSnapshot:
    known = replace(effect.known, is_shielded=True)  # in case we never hear
    journal.note(None, record=replace(journal.record, machine=known))
    row = Transition(
        work.NODE,
        snapshot.name,
        snapshot.uid,
        Action.SHIELD,
        effect.actor,
        to_state="Shielded" if effect.is_wanted else "Lifted",
        node_group=snapshot.group.name if snapshot.group else None,
        operation_id=journal.operation.id if journal.operation else None,
        detail={"object": known.state.name},
    )
    declared = journal.declare(PendingWrite((row,)))
    state = _client(ctx, snapshot, known.neighbour).shield(known.target, is_wanted=effect.is_wanted)
    has_happened = not state.problem and not state.is_leaving and (state.shield is Shield.OURS) == effect.is_wanted
    ctx.settle(declared if has_happened else [], [] if has_happened else declared)
    _remember(journal, known, state)
    return replace(snapshot, has_shielded_machine=True)
