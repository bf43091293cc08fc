"""A worker waits until the control plane has the version that it is to get: a kubelet must not be newer."""

from datetime import timedelta

from lifecycle.model.groups import groups_of
from lifecycle.model.operation import Blocker, RequestedAction
from lifecycle.model.text import join_truncated
from lifecycle.model.versions import is_later_minor, satisfies
from lifecycle.model.view import GroupNode
from lifecycle.rules.safety.check import Census, Proposal, Veto

RECHECK = timedelta(seconds=30)  # no event tells of an API server's upgrade


def version_skew(proposal: Proposal) -> Veto | None:
    census, member = proposal.census, proposal.member
    wanted = census.group.spec.up_to_date.kubelet_version if census.group else None
    if (
        proposal.action is not RequestedAction.UPDATE
        or member.is_control_plane
        or not wanted
        or satisfies(member.kubelet_version, wanted)
    ):
        return None
    present = (one for one in census.control_plane if not one.is_gone)
    if behind := tuple(one for one in present if is_later_minor(wanted, one.kubelet_version) or _is_due(census, one)):
        listed = join_truncated(f"{one.name} ({one.kubelet_version})" for one in behind)
        message = f"A kubelet must not be newer than the control plane, so {wanted} waits for the upgrade of {listed}"
        return Veto(Blocker("VersionSkew", message, True), waits_for=behind)
    if is_later_minor(wanted, version := census.snapshot.server_version):
        message = f"kubeletVersion {wanted} is newer than the API server ({version}); upgrade that first"
        return Veto(Blocker("VersionSkew", message, True), census.now + RECHECK, waits_for=())
    return None


def _is_due(census: Census, member: GroupNode) -> bool:
    """By its group's spec, whether or not its own pass has seen that yet."""
    versions = (group.spec.up_to_date.kubelet_version for group in groups_of(member.labels, census.snapshot.groups))
    return any(wanted and not satisfies(member.kubelet_version, wanted) for wanted in versions)
