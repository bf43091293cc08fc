"""`nodelife cordon` and `nodelife uncordon`, and placing a hold of either kind."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.node_workloads import in_parallel
from lifecycle.kube.nodes import annotate, read_node
from lifecycle.kube.users import user_name
from lifecycle.model import limits, names
from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.holds import HOLD_PREFIXES, Hold, is_hold, read_hold, read_holds
from lifecycle.model.marks import marks_to_show
from lifecycle.model.objects import Node
from lifecycle.model.signatures import signed
from lifecycle.model.text import digest, join_truncated, slug
from lifecycle.rules.node.ownership import has_foreign_cordon
from nodelife.cli.common import Context, Kubeconfig, cluster, say
from nodelife.cli.following import Failures, Feed, NoServiceError, Patience
from nodelife.cli.hold_times import At, For, time_fields
from nodelife.cli.parameters import Option
from nodelife.cli.serving import Local, refuse_later, require_service, served
from nodelife.cli.shields import warn_if_unshielded, warn_of_neighbours
from nodelife.cli.stamping import stamped
from nodelife.cli.targets import Holder, NodeNames, NodeSelector, NoWait, Reason, find_nodes, holder_name

REQUEST_STANDS = "It stands until `nodelife uncordon` withdraws it"


def request_value(api: Api, holder: str, reason: str, fields: Mapping[str, Any]) -> str:
    given = {"reason": reason.strip(), "holder": "" if slug(holder) == holder else holder}
    return signed(user_name(api), {name: value for name, value in given.items() if value} | dict(fields))


def place(api: Api, nodes: Sequence[Node], key: str, values: Sequence[str]) -> list[Node]:
    """Every request is checked before the first is written."""
    for node, value in zip(nodes, values, strict=True):
        if (hold := read_hold(key, value)).problem:
            raise UsageError(hold.problem.removesuffix(". Correct the annotation or remove it"))
        is_held = is_hold(key, node.annotations.get(key))
        if hold.at and is_held and read_hold(key, node.annotations[key]).has_begun(api.present()):
            raise NodelifeError(
                f"{hold.holder} holds {node.name} now, and this would end that hold. Use another --holder"
            )
        if not is_held and len(read_holds(node.annotations)) >= limits.HOLDERS:
            raise NodelifeError(f"{node.name} already has {limits.HOLDERS} holders, the limit. Release some first")
    warn_of_neighbours(nodes)
    return in_parallel(lambda one: annotate(api, paths.NODES, one[0], {key: one[1]}), zip(nodes, values, strict=True))


@contextmanager
def standing(
    api: Api, nodes: Sequence[Node], key: str, values: Sequence[str], *, is_local: bool
) -> Iterator[list[Node]]:
    """Places requests to follow. One that nobody is left to serve is withdrawn, or it would strike long afterwards."""
    require_service(api, is_local=is_local)
    try:
        yield place(api, nodes, key, values)
    except BaseException as error:
        if not (is_local or isinstance(error, NoServiceError | KeyboardInterrupt)):
            raise
        present = in_parallel(lambda node: read_node(api, node.name, node.uid), nodes)
        placed = [
            (before, now)
            for before, now, value in zip(nodes, present, values, strict=True)
            if now and now.annotations.get(key) == value
        ]
        unserved = [
            (before, now) for before, now in placed if is_local or not is_picked_up(now, key, now.annotations[key])
        ]
        if isinstance(error, KeyboardInterrupt) and unserved != placed:  # a service is at work
            raise
        # The holder's earlier request, if they had one, stands again.
        in_parallel(lambda one: annotate(api, paths.NODES, one[1], {key: one[0].annotations.get(key)}), unserved)
        if not isinstance(error, NodelifeError):
            say("The request is withdrawn, as no service would go on with it.", error=True)
            raise SystemExit(130) if isinstance(error, KeyboardInterrupt) else error from None
        which = "" if unserved == placed else f" for {join_truncated(now.name for _, now in unserved)}"
        said = f"{str(error).removesuffix(f'. {REQUEST_STANDS}')}, so it is withdrawn{which}"
        raise (
            (NoServiceError if isinstance(error, NoServiceError) else NodelifeError)(said) if placed else error
        ) from None


def is_picked_up(node: Node, key: str, value: str) -> bool:
    return marks_to_show(node).holds.get(key) == digest(value)


def _once(api: Api, nodes: Sequence[Node], is_done: Callable[[Node], bool], advice: str) -> Iterator[Node]:
    waiting, patience, failures = {node.uid for node in nodes}, Patience(), Failures(advice)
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
            for node in _once(api, asked, is_served, REQUEST_STANDS):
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
            for node in released if no_wait else _once(api, released, lambda one: not _awaits_release(one), advice):
                why = f"released, and still cordoned: {_why_cordoned(node)}"
                say(f"{node.name}: {why if node.spec.unschedulable else 'uncordoned'}")
        except NoServiceError as error:
            raise NoServiceError(f"{error}. {advice}") from None

    served(request, api, found, kubeconfig, local=local)
    if any(node.spec.unschedulable for node in untouched):
        raise SystemExit(1)


def _awaits_release(node: Node) -> bool:
    """A hold is gone, and no service has acted on that yet."""
    served_holds = (key for key in marks_to_show(node).holds if key.startswith(HOLD_PREFIXES))
    return any(not is_hold(key, node.annotations.get(key)) for key in served_holds)
