"""`nodelife drain`: leave a request on each node, and follow what the service makes of it."""

import secrets
import shlex
import time
from collections.abc import Sequence
from typing import Annotated

import msgspec

from lifecycle.kube import node_workloads, paths
from lifecycle.kube.api import Api
from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.holds import Batch, read_hold
from lifecycle.model.marks import DrainState, Progress, read_progress
from lifecycle.model.objects import Node
from lifecycle.model.policy import OnTimeout
from lifecycle.model.text import digest, join_truncated, slug
from lifecycle.rules.drain.pod_filters import daemon_set_of
from nodelife.cli.common import Context, Format, Kubeconfig, Output, cluster, print_json, say
from nodelife.cli.display import Lines, display
from nodelife.cli.drain_flags import (
    AllowDowntime,
    DeleteData,
    DisableEviction,
    Force,
    IgnoreDoNotDisrupt,
    PodSelector,
    Surge,
    policy_fields,
)
from nodelife.cli.following import GIVE_UP_SECONDS, NO_SERVICE, Failures, Feed, Patience
from nodelife.cli.hold_times import At, For, time_fields
from nodelife.cli.parameters import Option
from nodelife.cli.placing import is_picked_up, place, request_value, standing
from nodelife.cli.serving import Local, refuse_later, served
from nodelife.cli.shields import warn_if_unshielded
from nodelife.cli.targets import (
    Holder,
    NodeNames,
    NodeSelector,
    NoWait,
    Reason,
    find_nodes,
    holder_name,
    read_duration,
)


class Result(msgspec.Struct):
    node: str
    state: str
    message: str = ""


def drain(
    nodes: NodeNames = None,
    selector: NodeSelector = "",
    reason: Reason = "",
    holder: Holder = "",
    at: At = None,
    length: For = None,
    no_wait: NoWait = False,
    local: Local = False,
    force: Force = None,
    delete_emptydir_data: DeleteData = None,
    allow_downtime: AllowDowntime = None,
    ignore_do_not_disrupt: IgnoreDoNotDisrupt = None,
    ignore_daemonsets: Annotated[bool, Option(help="Leave DaemonSets' pods; else refuse if there are any.")] = True,
    grace_period: Annotated[int, Option(help="Seconds for each pod to stop. Negative: the pod's own.")] = -1,
    timeout: Annotated[str, Option(help="How long it may take, as in 5m. 0: no limit.")] = "",
    on_timeout: Annotated[
        OnTimeout | None,
        Option(
            help="Then go on waiting, stop evicting, or delete pods past their budgets. With --timeout: Abort.",
        ),
    ] = None,
    pod_selector: PodSelector = "",
    disable_eviction: DisableEviction = False,
    skip_wait_for_delete_timeout: Annotated[
        int, Option(help="Do not wait for pods that have been overdue to stop for this many seconds.")
    ] = 0,
    surge: Surge = None,
    max_parallel: Annotated[int, Option(min=1, help="How many of the nodes to drain at once.")] = 1,
    dry_run: Annotated[bool, Option(help="Show the plan, and change nothing.")] = False,
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Cordon nodes and evict their pods. They stay so until `nodelife uncordon`."""
    fields = policy_fields(
        force=force,
        delete_empty_dir_data=delete_emptydir_data,
        allow_downtime=allow_downtime,
        ignore_do_not_disrupt=ignore_do_not_disrupt,
        pod_selector=pod_selector,
        disable_eviction=disable_eviction,
        surge=surge,
    )
    limit = read_duration(timeout, "--timeout").total_seconds() if timeout else 0
    fields |= {"timeout": timeout.strip(), "onTimeout": OnTimeout.ABORT} if timeout else {}
    fields |= {"onTimeout": on_timeout} if on_timeout else {}
    limit *= fields.get("onTimeout") is OnTimeout.ABORT
    refuse_later(local, at=at, for_=length, no_wait=no_wait)
    fields |= {"gracePeriodSeconds": grace_period} if grace_period >= 0 else {}
    fields |= {"skipWaitForDeleteTimeout": skip_wait_for_delete_timeout} if skip_wait_for_delete_timeout > 0 else {}
    api = cluster(kubeconfig, context)
    found, times = find_nodes(api, nodes, selector), time_fields(api, at, length)
    no_wait = no_wait or "at" in times
    if not ignore_daemonsets:
        _refuse_daemon_sets(api, found)
    if dry_run:
        from nodelife.cli.plan import plan_nodes

        plan_nodes(api, found, fields, output)
        return

    holder = holder_name(api, holder)
    key, request_id = names.DRAIN_PREFIX + slug(holder), secrets.token_hex(4)
    batches = [{"batch": Batch(request_id, position, len(found), max_parallel)} for position in range(len(found))]
    values = [
        request_value(api, holder, reason, fields | times | {"id": request_id} | (one if found[1:] else {}))
        for one in batches
    ]

    def request(is_local: bool) -> list[Result]:
        try:
            with standing(api, found, key, values, is_local=is_local) as asked:
                warn_if_unshielded(api, asked)
                with display(quiet=output is Format.JSON) as screen:
                    results = _follow(api, asked, key, limit, screen)
        except KeyboardInterrupt:
            cancel = shlex.join(["nodelife", "uncordon", *(node.name for node in found), "--holder", holder])
            say(f"Detached; the drain goes on. To cancel it: {cancel}", error=True)
            raise SystemExit(130) from None
        if is_local:
            release = shlex.join(["nodelife", "uncordon", *(nodes or ["-l", selector]), "--holder", holder, "--local"])
            say(f"The request stands, and the next service to run will keep to it. To end it: {release}", error=True)
        return results

    if no_wait:
        results = [Result(node.name, "Requested") for node in place(api, found, key, values)]
        period = read_hold(key, values[0]).period
        for node in found:
            say(f"{node.name}: drain requested by {holder} {period}".rstrip(), error=output is Format.JSON)
    else:
        results = served(request, api, found, kubeconfig, local=local, lasts="until" in times)
    if output is Format.JSON:
        print_json(results)
    if not no_wait and any(result.state != DrainState.DRAINED for result in results):
        raise SystemExit(1)


def _refuse_daemon_sets(api: Api, nodes: Sequence[Node]) -> None:
    if pods := [
        pod.key for node in nodes for pod in node_workloads.pods_on(api, node.name, since="") if daemon_set_of(pod)
    ]:
        raise NodelifeError(
            f"DaemonSets' pods cannot be evicted: {join_truncated(pods)}. Leave them with --ignore-daemonsets"
        )


def _follow(api: Api, asked: Sequence[Node], key: str, limit: float, screen: Lines) -> list[Result]:
    """Only progress that carries this request's digest counts, never a condition left by an earlier one."""
    values = {node.uid: node.annotations[key] for node in asked}
    results: dict[str, Result] = {}
    overdue_at: dict[str, float] = {}
    patience: Patience | None = Patience()
    failures = Failures()
    for seen in Feed(api).add(paths.NODES, asked):
        if seen and isinstance(node := seen.object, Node) and node.uid in values and node.uid not in results:
            progress = _progress(node, key, values[node.uid])
            if progress or is_picked_up(node, key, values[node.uid]):
                patience = None
            if result := _result(node, seen.is_gone, node.annotations.get(key) == values[node.uid], progress):
                results[node.uid] = result
                overdue_at.pop(node.uid, None)
                screen.tell(node.name, f"{result.state}. {result.message}")
            elif progress:
                screen.show(node.name, progress.message, progress.total - progress.left, progress.total)
                if limit and progress.state is DrainState.DRAINING and progress.left:
                    overdue_at.setdefault(node.uid, time.monotonic() + limit + GIVE_UP_SECONDS)
                else:
                    overdue_at.pop(node.uid, None)
            failures.see(node, is_awaited=node.uid not in results)
        if len(results) == len(asked):
            break
        failures.check(len(asked) - len(results))
        if patience and not failures:
            patience.check()
        if any(at < time.monotonic() for at in overdue_at.values()):
            raise NodelifeError(f"timed out, and the service has stopped reporting. {NO_SERVICE}")
    return [results[node.uid] for node in asked]


def _progress(node: Node, key: str, value: str) -> Progress | None:
    progress = read_progress(node).get(key)
    if progress is None or progress.digest != digest(value):
        return None
    shared = node.status.condition(names.DRAIN_IN_PROGRESS)
    return msgspec.structs.replace(progress, message=progress.message or (shared.message if shared else ""))


def _result(node: Node, is_gone: bool, stands: bool, progress: Progress | None) -> Result | None:
    if is_gone:
        return Result(node.name, "Deleted", "The Node was deleted before it was drained")
    if not stands:
        return Result(node.name, "Cancelled", "The request was withdrawn, replaced or over, or the node was uncordoned")
    return Result(node.name, progress.state, progress.message) if progress and not progress.state.is_under_way else None
