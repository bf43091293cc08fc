"""A control-plane node waits until all the others are there, Ready and in service. The last is never ended."""

from lifecycle.model import names
from lifecycle.model.operation import Blocker, RequestedAction
from lifecycle.model.policy import Updates
from lifecycle.model.text import join_truncated
from lifecycle.model.view import GroupNode
from lifecycle.rules.node.control_plane import read_peers
from lifecycle.rules.operation.providers import provider_of
from lifecycle.rules.rollout import slots
from lifecycle.rules.safety.check import Proposal, Veto


def quorum(proposal: Proposal) -> Veto | None:
    member, control_plane = proposal.member, proposal.census.control_plane
    if not member.is_control_plane:
        return None
    peers = [one for one in control_plane if one.uid != member.uid]
    if out := tuple(peer for peer in peers if not _is_in_service(peer, member)):
        message = (
            f"Waiting for control-plane nodes to be Ready and in service: {join_truncated(one.name for one in out)}"
        )
        if not member.is_ready and all(peer.is_ready and peer.operation for peer in out):  # they wait for this one
            message += f". If they cannot go on without {member.name}, bring it back or replace it by hand"
        return Veto(Blocker("ControlPlaneBusy", message), waits_for=out)
    expected = {name for one in control_plane for name in read_peers(one.control_plane_peers)}
    if missing := expected - {one.name for one in control_plane}:
        remedy = f"add another, or run `nodelife retry {min(missing)}` if the control plane is meant to be smaller"
        blocker = Blocker(
            "ControlPlaneMissing", f"These control-plane nodes have gone: {join_truncated(missing)}; {remedy}", True
        )
        return Veto(blocker, waits_for=())
    for roles in (names.API_SERVER_ROLES, (names.ETCD_ROLE,)):
        own = [role for role in roles if role in member.labels]
        if own and not any(role in peer.labels for peer in peers for role in roles) and _ends_the_machine(proposal):
            return Veto(Blocker("LastControlPlane", f"The last node labelled {own[0]} is never terminated", True))
    return None


def _is_in_service(peer: GroupNode, member: GroupNode) -> bool:
    is_taken = slots.is_taken_by_neighbour(peer)
    is_leaving = is_taken or (peer.is_deleting and not member.is_deleting)  # two that we delete still go in turn
    return peer.is_ready and not peer.is_cordoned and peer.operation is None and not is_leaving


def _ends_the_machine(proposal: Proposal) -> bool:
    provider = provider_of(proposal.census.group, proposal.action)
    replaces = provider is not None and provider.capabilities.updates is Updates.REPLACE
    return replaces or proposal.action in (RequestedAction.TERMINATE, RequestedAction.REPAIR)
