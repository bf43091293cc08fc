"""Data that is on a node's own machine, and would go with it."""

from collections.abc import Iterable

from lifecycle.model.groups import Group
from lifecycle.model.holds import read_holds
from lifecycle.model.marks import marks_to_show
from lifecycle.model.objects import Node
from lifecycle.model.operation import Blocker, RequestedAction
from lifecycle.model.policy import Updates
from lifecycle.model.termination import read_termination
from lifecycle.model.text import join_truncated
from lifecycle.model.volumes import LocalVolume
from lifecycle.rules.operation.providers import provider_of

REASON = "LocalVolumes"


def are_at_stake(node: Node, group: Group | None, action: RequestedAction | None) -> bool:
    """Whether this may end the machine, and nobody has allowed the loss of its volumes."""
    if group is None or (provider := provider_of(group, action)) is None:
        return False
    keeps_it = provider.capabilities.updates in (Updates.REBOOT, Updates.IN_PLACE)
    if action is RequestedAction.FENCE or (keeps_it and action is RequestedAction.REBOOT):
        return False
    if keeps_it and action is RequestedAction.UPDATE and not _may_be_surged(node, group):
        return False
    holds = (hold for hold in read_holds(node.annotations) if hold.at is None or hold.key in marks_to_show(node).holds)
    requests = [group.spec.drain, read_termination(node), *(hold.options for hold in holds)]
    return not any(request and request.delete_local_volumes for request in requests)


def _may_be_surged(node: Node, group: Group) -> bool:
    """A node for which a machine was added is removed, not rebooted."""
    return (group.spec.rollout.surges and not node.is_control_plane) or bool(marks_to_show(node).surge_node)


def loss_of(volumes: Iterable[LocalVolume], group: Group, action: RequestedAction | None) -> Blocker | None:
    if not (listed := list(map(str, volumes))):
        return None
    ways = ["move the data and delete the claims"]
    is_update = action in (RequestedAction.UPDATE, RequestedAction.REBOOT)
    if is_update and group.provider and group.provider.capabilities.updates is None:
        ways.append(f"set spec.provider.{group.provider.name}.updates to Reboot if that is all it does")
    flag = "`nodelife terminate --delete-local-volumes` or " if not is_update else ""
    ways.append(f"or allow the loss with {flag}spec.drain.deleteLocalVolumes")
    message = f"ending its machine would destroy the local volumes {join_truncated(listed, 5)}; {', '.join(ways)}"
    return Blocker(REASON, message, True)
