"""`nodelife roll`: ask for a group's rollout, and follow it."""

import time
from datetime import timedelta
from typing import Annotated

from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.nodes import annotate
from lifecycle.kube.policies import fetch_fleet
from lifecycle.kube.users import user_name
from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.groups import Group, Resource, Roll, is_aborted
from lifecycle.model.marks import marks_to_show
from lifecycle.model.objects import Condition, Node
from lifecycle.model.operation import Kind
from lifecycle.providers.table import read_group
from lifecycle.rules.node.activity import activity_of
from lifecycle.rules.safety.halted import halt_blocker
from nodelife.cli.common import Context, Kubeconfig, cluster, say
from nodelife.cli.display import Lines, display
from nodelife.cli.following import NO_SERVICE, Feed, Patience
from nodelife.cli.group_targets import find_group
from nodelife.cli.parameters import Argument, Option
from nodelife.cli.stamping import stamped
from nodelife.cli.targets import Holder, NoWait, all_nodes, holder_name

# Waiting does not end these. The later ones may also show for a moment while members are looked at.
_DEAD_ENDS = {
    "Halted": 0,
    "InvalidSpec": 0,
    "NoProvider": 0,
    "ProviderNotReady": 0,
    "NodesSkipped": 2,
    "ControlPlaneSkipped": 2,
    "OverlappingGroups": 2,
    "ControlPlaneMissing": 2,
    "VersionSkew": 2,
}


def roll(
    group: Annotated[str, Argument()],
    everything: Annotated[bool, Option("--all", help="Update every member, out of date or not.")] = False,
    holder: Holder = "",
    no_wait: NoWait = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Update the nodes of a group that are out of date."""
    api = cluster(kubeconfig, context)
    found = find_group(api, group)
    _refuse_if_futile(api, found)
    now = api.present()
    if everything:  # creation times have whole seconds, so this is the first instant that no older node can share
        request = Roll(now.replace(microsecond=0) + timedelta(seconds=1), True, holder_name(api, holder))
    elif found.roll and found.roll.all:  # it keeps its time, which says who is still due, so it outdates no refusal
        request = Roll(found.roll.at, True, holder_name(api, holder))
        for node in all_nodes(api, found.spec.selector):
            if names.DECLINED_AT in node.annotations:
                annotate(api, paths.NODES, node, stamped(api, {names.DECLINED_AT: None}))
    else:
        request = Roll(now, False, holder_name(api, holder))
    value = replace(request, user=user_name(api)).as_value()
    resource = annotate(api, paths.NODE_GROUPS, found.resource, {names.ROLL: value})
    if no_wait:
        say(f"{found.name}: roll requested")
        return
    try:
        with display() as screen:
            has_succeeded = _follow(api, read_group(resource), screen)
    except KeyboardInterrupt:
        say(f"Detached; the roll goes on. To stop it: nodelife abort {found.name}", error=True)
        raise SystemExit(130) from None
    if not has_succeeded:
        raise SystemExit(1)


def _refuse_if_futile(api: Api, group: Group) -> None:
    if group.problem and not group.problem.startswith(names.ROLL):
        raise NodelifeError(f"group {group.name}: {group.problem}")
    if group.provider is None:
        raise NodelifeError(f"group {group.name} has nothing to update its nodes with. Set spec.provider")
    if is_aborted(group, fetch_fleet(api)):
        which = f" {group.name}" if group.is_aborted else ""
        raise NodelifeError(f"the {'group' if which else 'fleet'} is aborted. Run `nodelife resume{which}` first")
    if wait := halt_blocker(group):
        raise NodelifeError(wait.message.replace("\n", "; "))


def _follow(api: Api, group: Group, screen: Lines) -> bool:
    feed = Feed(api).add(paths.NODE_GROUPS, [group.resource])
    if members := all_nodes(api, group.spec.selector):
        feed.add(paths.NODES, members, {"labelSelector": str(group.spec.selector)})
    patience: Patience | None = Patience(f"It stands until `nodelife abort {group.name}`. {NO_SERVICE}")
    busy: set[str] = set()
    dead_ends = dict(_DEAD_ENDS)
    stop: Condition | None = None
    stopped_at = 0.0
    for seen in feed:
        if seen and isinstance(seen.object, Node):
            activity = activity_of(seen.object, [group])
            _show_node(screen, seen.object, activity, seen.is_gone, busy)
            if names.UPDATE_TAINT in (taint.key for taint in seen.object.spec.taints):
                patience = None
                if seen.object.is_control_plane:  # else that reason is about a termination, which holds up no update
                    dead_ends["LastControlPlane"] = 0
        elif seen and isinstance(seen.object, Resource):
            group, status = read_group(seen.object), seen.object.status
            if seen.is_gone or group.roll is None:
                return _conclude(api, screen, group, is_gone=seen.is_gone)
            progressing = status.condition(names.PROGRESSING)
            if progressing and status.observed_roll == group.roll.at.isoformat():
                patience, text = None, f"{status.up_to_date_nodes} of {status.nodes} up to date"
                text += f". {progressing.message}" if progressing.message and progressing.reason != "Idle" else ""
                screen.show(group.name, text, status.up_to_date_nodes, status.nodes)
                stop, stopped_at = None if progressing.is_true else progressing, time.monotonic()
        if stop and stop.reason in dead_ends and stopped_at + dead_ends[stop.reason] <= time.monotonic():
            screen.tell(group.name, f"The roll cannot go on, and stays asked for. {stop.message}")
            break
        if patience:
            patience.check()
    return False


def _show_node(screen: Lines, node: Node, activity: str, is_gone: bool, busy: set[str]) -> None:
    operation = marks_to_show(node).operation
    if operation and operation.kind is Kind.UPDATE and not is_gone:
        busy.add(node.uid)
        screen.show(node.name, activity)
    elif node.uid in busy:
        busy.remove(node.uid)
        is_current = node.status.status_of(names.UP_TO_DATE) == "True"
        screen.tell(node.name, "removed" if is_gone else "updated" if is_current else "in service, and not updated yet")


def _conclude(api: Api, screen: Lines, group: Group, *, is_gone: bool) -> bool:
    """The service removes the request when it is fulfilled, and a person does to cancel it."""
    status = group.resource.status
    is_stopped = is_gone or is_aborted(group, fetch_fleet(api))
    if is_stopped or status.status_of(names.ROLLING_OUT) != "False":
        screen.tell(group.name, "The roll was cancelled")
    elif status.up_to_date_nodes < status.nodes and (progressing := status.condition(names.PROGRESSING)):
        screen.tell(group.name, f"Only {status.up_to_date_nodes} of {status.nodes} up to date. {progressing.message}")
    else:
        screen.tell(group.name, f"Done; all {status.nodes} members are up to date")
        return True
    return False
