"""A control-plane node waits until all the others are there, Ready and in service. The last is never ended."""

from lifecycle.model import names
from lifecycle.model.operation import Wait, Want
from lifecycle.model.policy import Updates
from lifecycle.model.text import some
from lifecycle.model.view import Seat
from lifecycle.rules.control_plane import read_peers
from lifecycle.rules.providers import provider_of
from lifecycle.rules.safety.check import Proposal, Veto


def quorum(proposal: Proposal) -> Veto | None:
    seat, control_plane = proposal.seat, proposal.census.control_plane
    if not seat.is_control_plane:
        return None
    peers = [one for one in control_plane if one.uid != seat.uid]
    if out := tuple(peer for peer in peers if not _is_in_service(peer, seat)):
        message = f"Waiting for control-plane nodes to be Ready and in service: {some(one.name for one in out)}"
        return Veto(Wait("ControlPlaneBusy", message), waits_for=out)
    expected = {name for one in control_plane for name in read_peers(one.control_plane_peers)}
    if missing := expected - {one.name for one in control_plane}:
        remedy = f"add another, or run `nodelife retry {min(missing)}` if the control plane is meant to be smaller"
        wait = Wait("ControlPlaneMissing", f"These control-plane nodes have gone: {some(missing)}; {remedy}", True)
        return Veto(wait, waits_for=())
    if not peers and _ends_the_machine(proposal):
        return Veto(Wait("LastControlPlane", f"The last node labelled {names.CONTROL_PLANE} is never terminated", True))
    return None


def _is_in_service(peer: Seat, seat: Seat) -> bool:
    is_leaving = peer.is_deleting and not seat.is_deleting  # two that are deleted together still go in turn
    return peer.is_ready and not peer.is_cordoned and peer.operation is None and not is_leaving


def _ends_the_machine(proposal: Proposal) -> bool:
    provider = provider_of(proposal.census.group, proposal.action)
    replaces = provider is not None and provider.capabilities.updates is Updates.REPLACE
    return replaces or proposal.action in (Want.TERMINATE, Want.REPAIR)
