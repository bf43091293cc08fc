"""`nodelife cordon` and `nodelife uncordon`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.node_workloads import in_parallel
from lifecycle.kube.nodes import annotate
from lifecycle.model import names
from lifecycle.model.errors import UsageError
from lifecycle.model.holds import HOLD_PREFIXES, Hold, is_hold, read_hold, read_holds
from lifecycle.model.marks import marks_to_show
from lifecycle.model.objects import Node
from lifecycle.model.text import join_truncated, slug
from lifecycle.rules.node.ownership import has_foreign_cordon
from nodelife.cli.common import Context, Kubeconfig, cluster, say
from nodelife.cli.following import FailingError, Failures, Feed, NoServiceError, Patience
from nodelife.cli.hold_times import At, For, time_fields
from nodelife.cli.parameters import Option
from nodelife.cli.placing import is_picked_up, place, request_value, standing
from nodelife.cli.serving import Local, refuse_later, require_service, served
from nodelife.cli.shields import warn_if_unshielded
from nodelife.cli.stamping import stamped
from nodelife.cli.targets import Holder, NodeNames, NodeSelector, NoWait, Reason, find_nodes, holder_name


def _once(api: Api, nodes: Sequence[Node], is_done: Callable[[Node], bool]) -> Iterator[Node]:
    waiting, patience, failures = {node.uid for node in nodes}, Patience(), Failures()
    for seen in Feed(api).add(paths.NODES, nodes) if nodes else ():
        if seen and isinstance(node := seen.object, Node) and node.uid in waiting:
            if seen.is_gone or is_done(node):
                waiting.remove(node.uid)
                patience.renew()
                yield from [] if seen.is_gone else [node]
            failures.see(node, is_awaited=node.uid in waiting)
        if not waiting:
            return
        failures.check(len(waiting))
        if not failures:
            patience.check()


def cordon(
    nodes: NodeNames = None,
    selector: NodeSelector = "",
    reason: Reason = "",
    holder: Holder = "",
    at: At = None,
    length: For = None,
    no_wait: NoWait = False,
    local: Local = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Keep nodes cordoned under your name, and evict nothing."""
    refuse_later(local, at=at, for_=length, no_wait=no_wait)
    api = cluster(kubeconfig, context)
    found, holder = find_nodes(api, nodes, selector), holder_name(api, holder)
    key, value = names.CORDON_PREFIX + slug(holder), request_value(api, holder, reason, time_fields(api, at, length))
    values, hold = [value] * len(found), read_hold(key, value)

    def is_served(node: Node) -> bool:
        return node.spec.unschedulable and is_picked_up(node, key, value)

    def request(is_local: bool) -> None:
        with standing(api, found, key, values, is_local=is_local) as asked:
            for node in _once(api, asked, is_served):
                say(f"{node.name}: cordoned by {holder} {hold.period}".rstrip())
        warn_if_unshielded(api, asked)

    if no_wait or hold.at:
        for node in place(api, found, key, values):
            say(f"{node.name}: cordon requested by {holder} {hold.period}".rstrip())
    else:
        served(request, api, found, kubeconfig, local=local, lasts=hold.until is not None)


def _held_by(node: Node, holder: str | None) -> list[Hold]:
    holds = read_holds(node.annotations)
    if holder is None:
        return holds
    exact = [hold for hold in holds if hold.key.partition("/")[2] in (holder, slug(holder))]
    alike = [hold for hold in holds if hold.holder.casefold() == holder.casefold()]
    return exact or (alike if len({hold.holder for hold in alike}) == 1 else [])


def _why_cordoned(node: Node) -> str:
    marks = marks_to_show(node)
    if holds := [hold for hold in read_holds(node.annotations) if hold.at is None or hold.key in marks.holds]:
        return f"held by {join_truncated({hold.holder for hold in holds}, 10)}"
    if marks.trigger:
        return f"{marks.trigger}; `kubectl uncordon` overrules that"
    if marks.operation:
        return f"its {marks.operation.kind} is under way"
    if has_foreign_cordon(node, marks):
        return "someone else cordoned it; `kubectl uncordon` lifts that"
    return "it is Failed" if marks.quarantined else "the service has yet to lift the cordon"


def uncordon(
    nodes: NodeNames = None,
    selector: NodeSelector = "",
    holder: Holder = "",
    all_holders: Annotated[bool, Option("--all-holders", help="Let go of everyone's holds.")] = False,
    no_wait: NoWait = False,
    local: Local = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Remove your drain or cordon request. The node is uncordoned once nobody holds it, if nodelife cordoned it."""
    if holder and all_holders:
        raise UsageError("--holder and --all-holders cannot be used together")
    refuse_later(local, no_wait=no_wait)
    api = cluster(kubeconfig, context)
    found = find_nodes(api, nodes, selector)
    who = None if all_holders else holder_name(api, holder)
    keys = {node.uid: [hold.key for hold in _held_by(node, who)] for node in found}
    held = [node for node in found if keys[node.uid]]
    removals = {node.uid: stamped(api, dict.fromkeys(keys[node.uid])) for node in held}
    untouched = [node for node in found if not keys[node.uid] and not _awaits_release(node)]
    for node in untouched:
        state = f"it stays cordoned: {_why_cordoned(node)}" if node.spec.unschedulable else "it is not cordoned"
        say(f"{node.name}: no hold{f' by {who}' if who else ''}; {state}")

    @functools.cache  # a second service to be tried finds them removed already
    def let_go() -> list[Node]:
        released = in_parallel(lambda node: annotate(api, paths.NODES, node, removals[node.uid]), held)
        return released + [node for node in found if not keys[node.uid] and _awaits_release(node)]

    def request(is_local: bool) -> None:
        advice, released = "The hold is gone, and `nodelife release` lifts the cordon without a service", let_go()
        try:
            if not no_wait and any(map(_awaits_release, released)):
                require_service(api, is_local=is_local)
            for node in released if no_wait else _once(api, released, lambda one: not _awaits_release(one)):
                why = f"released, and still cordoned: {_why_cordoned(node)}"
                say(f"{node.name}: {why if node.spec.unschedulable else 'uncordoned'}")
        except (NoServiceError, FailingError) as error:
            raise type(error)(f"{error}. {advice}") from None

    served(request, api, found, kubeconfig, local=local)
    if any(node.spec.unschedulable for node in untouched):
        raise SystemExit(1)


def _awaits_release(node: Node) -> bool:
    """A hold is gone, and no service has acted on that yet."""
    served_holds = (key for key in marks_to_show(node).holds if key.startswith(HOLD_PREFIXES))
    return any(not is_hold(key, node.annotations.get(key)) for key in served_holds)
