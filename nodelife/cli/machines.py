"""`nodelife terminate` and `nodelife preserve`."""

import sys
from collections.abc import Sequence
from typing import Annotated

import click

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.nodes import annotate
from lifecycle.kube.policies import fetch_groups
from lifecycle.kube.users import user_name
from lifecycle.kube.volumes import local_volumes
from lifecycle.model import names
from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.groups import groups_of
from lifecycle.model.marks import marks_to_show
from lifecycle.model.objects import Node
from lifecycle.model.operation import Kind, RequestedAction
from lifecycle.model.termination import Termination, termination_reason
from lifecycle.model.text import count, format_rfc3339, join_truncated
from lifecycle.rules.health.preservation import Preserve
from lifecycle.rules.neighbours.table import activity_on
from lifecycle.rules.operation.local_volumes import are_at_stake, loss_of
from nodelife.cli.common import Context, Kubeconfig, cluster, say
from nodelife.cli.parameters import Option
from nodelife.cli.shields import warn_if_unshielded, warn_of_neighbours
from nodelife.cli.stamping import check_length, stamped
from nodelife.cli.targets import NodeNames, NodeSelector, Reason, find_nodes, read_duration


def terminate(
    nodes: NodeNames = None,
    selector: NodeSelector = "",
    reason: Annotated[str, Option(help="ScaleDown removes the node; Unhealthy also replaces it.")] = names.SCALE_DOWN,
    note: Annotated[str, Option(help="Why, for the audit trail.")] = "",
    delete_local_volumes: Annotated[
        bool, Option("--delete-local-volumes", help="Also if bound volumes would go with the machine.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Drain nodes and end their machines. Once a termination has begun it cannot be cancelled."""
    if (value := termination_reason(reason)) is None:
        raise UsageError(f"--reason must be {names.SCALE_DOWN} or {names.UNHEALTHY}; say why with --note")
    check_length(note, "--note")
    api = cluster(kubeconfig, context)
    found = find_nodes(api, nodes, selector)
    if not delete_local_volumes:
        _refuse_to_lose_volumes(api, found)
    if not yes:
        if not sys.stdin.isatty():
            raise UsageError("there is no terminal to ask on; pass --yes to terminate")
        listed = join_truncated((node.name for node in found), 20)
        click.confirm(f"Terminate {count(len(found), 'node')} of {api.host} for good ({listed})?", abort=True)
    request = Termination(value, delete_local_volumes, note.strip()).as_value(user_name(api))
    for node in found:
        annotate(api, paths.NODES, node, {names.TERMINATE: request})
        say(f"{node.name}: termination requested ({value}). `nodelife status {node.name}` shows how it stands")
        _warn_if_it_may_be_replaced(node)
        if value == names.SCALE_DOWN and (theirs := activity_on(node)):
            say(f"{node.name}: {theirs.summary}. If that ends it first, its pool is not shrunk", error=True)


def _refuse_to_lose_volumes(api: Api, nodes: Sequence[Node]) -> None:
    groups, volumes = fetch_groups(api), local_volumes(api, nodes)
    for node in nodes:
        for group in groups_of(node.labels, groups):
            loss = loss_of(volumes[node.name], group, RequestedAction.TERMINATE)
            if loss and are_at_stake(node, group, RequestedAction.TERMINATE):
                raise NodelifeError(f"{node.name}: {loss.message}")


def preserve(
    nodes: NodeNames = None,
    selector: NodeSelector = "",
    length: Annotated[str, Option("--for", help="For this long from now, as in 48h. It also extends.")] = "",
    when_failed: Annotated[bool, Option("--when-failed", help="Only once the node has Failed.")] = False,
    stop: Annotated[bool, Option("--stop", help="End the preservation, and allow no automatic one.")] = False,
    reason: Reason = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Protect nodes from repair, rolling updates and other controllers, until an expiry."""
    if bool(length) + when_failed + stop > 1:
        raise UsageError("pass only one of --for, --when-failed and --stop")
    check_length(reason, "--reason")
    value = Preserve.NEVER if stop else Preserve.WHEN_FAILED if when_failed else Preserve.NOW
    annotations = {names.PRESERVE: value.value}
    lasting = read_duration(length, "--for") if length else None
    api = cluster(kubeconfig, context)
    found, groups = find_nodes(api, nodes, selector), fetch_groups(api)
    if lasting is not None:
        annotations[names.PRESERVED_UNTIL] = format_rfc3339(api.present() + lasting)
    if strays := [node.name for node in found if not node.is_gardeners and len(groups_of(node.labels, groups)) != 1]:
        raise NodelifeError(f"only a member of exactly one NodeGroup can be preserved, unlike {join_truncated(strays)}")
    if length and (theirs := [node.name for node in found if node.is_gardeners]):
        raise NodelifeError(f"Gardener keeps the expiry of {join_truncated(theirs)} on the Machine; extend it there")
    if not stop and (lost := [node.name for node in found if node.is_terminating]):
        raise NodelifeError(f"it is too late to preserve {join_truncated(lost)}: the termination has begun")
    warn_of_neighbours([] if stop else found)
    signed = stamped(api, annotations, key=names.PRESERVED_BY, reason=reason)
    asked = [annotate(api, paths.NODES, node, signed) for node in found]
    for node in found:
        say(f"{node.name}: preserve={value}" + (f" until {annotations[names.PRESERVED_UNTIL]}" if length else ""))
        _warn_if_it_may_be_replaced(node)
    warn_if_unshielded(api, [node for node in asked if value is Preserve.NOW and not node.is_gardeners])


def _warn_if_it_may_be_replaced(node: Node) -> None:
    if (mark := marks_to_show(node).operation) and mark.kind is Kind.UPDATE and mark.committed_at:
        say(f"{node.name}: its provider is updating it; if that replaces the Node, this request goes too", error=True)
