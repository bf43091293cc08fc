"""Reading what the safety checks need, for a group's pass and for a node's."""

from msgspec.structs import replace

from lifecycle.model.groups import Fleet, Group
from lifecycle.model.objects import Node
from lifecycle.model.operation import Operation
from lifecycle.model.snapshot import GroupMemory, GroupSnapshot, NodeSnapshot
from lifecycle.reconcile.passes import Pass
from lifecycle.reconcile.ports import Records
from lifecycle.rules.group import refreshed, split_seats


def server_version_for(this: Pass, group: Group | None) -> str:
    return this.cluster.server_version() if group and group.spec.up_to_date.kubelet_version else ""


def observe_group(
    this: Pass, tx: Records, group: Group | None, groups: tuple[Group, ...], fleet: Fleet, memory: GroupMemory
) -> GroupSnapshot:
    seats, crowds = tx.seats_and_crowds(group, memory.revision)
    own, others = split_seats(seats, group, groups)
    fleet_size = 0 if fleet.spec.max_unavailable is None else tx.fleet_size()
    is_fresh = this.situation.seeing_since is not None
    return GroupSnapshot(this.now(), group, fleet, own, others, fleet_size, is_fresh, memory, tuple(crowds), groups)


def observe_for_operation(this: Pass, snapshot: NodeSnapshot, operation: Operation) -> GroupSnapshot:
    """The nodes that this one's safety hangs on are read from the API server, and the rest from the watcher's view."""
    group = snapshot.group_of(operation)
    memory = GroupMemory(group.revision(snapshot.fleet) if group else "")
    with this.state.statements() as tx:
        observed = observe_group(this, tx, group, snapshot.groups, snapshot.fleet, memory)
    seats, version = (*observed.seats, *observed.outsiders), server_version_for(this, group)
    fresh: dict[str, Node | None] = {
        seat.uid: this.read_node(seat.name, seat.uid) for seat in seats if seat.uid == snapshot.member.stand_in
    }
    if operation.is_control_plane or version:
        fresh |= dict.fromkeys(seat.uid for seat in seats if seat.is_control_plane)
        fresh |= {node.uid: node for node in this.cluster.control_plane_nodes()}
    own, others = split_seats(refreshed(seats, fresh), group, snapshot.groups)
    return replace(observed, seats=own, outsiders=others, server_version=version)
