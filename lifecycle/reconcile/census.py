"""Reading what the safety checks need, for a group's pass and for a node's."""

from msgspec.structs import replace

from lifecycle.model.gates import digest_of
from lifecycle.model.groups import Fleet, Group
from lifecycle.model.objects import Node
from lifecycle.model.operation import Operation
from lifecycle.model.snapshot import GroupMemory, GroupSnapshot, NodeSnapshot
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.reconcile.ports import Records
from lifecycle.rules.rollout.decide import refreshed, split_members
from lifecycle.rules.safety import fresh_view


def server_version_for(ctx: ReconcileContext, group: Group | None) -> str:
    return ctx.cluster.server_version() if group and group.spec.up_to_date.kubelet_version else ""


def observe_group(
    ctx: ReconcileContext,
    tx: Records,
    group: Group | None,
    groups: tuple[Group, ...],
    fleet: Fleet,
    memory: GroupMemory,
) -> GroupSnapshot:
    members, node_counts = tx.group_nodes(group, memory.revision, ctx.stored.skew)
    own, others = split_members(members, group, groups)
    fleet_size = 0 if fleet.spec.max_unavailable is None else tx.fleet_size()
    is_fresh = fresh_view.is_fresh(ctx.stored.seeing_since, ctx.now())
    found = GroupSnapshot(
        ctx.now(), group, fleet, own, others, fleet_size, is_fresh, memory, tuple(node_counts), groups
    )
    if group and (gates := group.spec.rollout.gates) and (answers := tx.gate_answers(group.name)):
        return replace(found, gate_answers=answers if answers.of == digest_of(gates) else None)
    return found


def observe_for_operation(ctx: ReconcileContext, snapshot: NodeSnapshot, operation: Operation) -> GroupSnapshot:
    """The nodes that this one's safety hangs on are read from the API server, and the rest from the watcher's view."""
    group = snapshot.group_of(operation)
    memory = GroupMemory(group.revision(snapshot.fleet) if group else "")
    with ctx.state.statements() as tx:
        observed = observe_group(ctx, tx, group, snapshot.groups, snapshot.fleet, memory)
    members, version = (*observed.members, *observed.other_nodes), server_version_for(ctx, group)
    fresh: dict[str, Node | None] = {
        member.uid: ctx.read_node(member.name, member.uid)
        for member in members
        if member.uid == snapshot.record.surge_node
    }
    if operation.is_control_plane or version:
        fresh |= dict.fromkeys(member.uid for member in members if member.is_control_plane)
        fresh |= {node.uid: node for node in ctx.cluster.control_plane_nodes()}
    own, others = split_members(refreshed(members, fresh), group, snapshot.groups)
    return replace(observed, members=own, other_nodes=others, server_version=version)
