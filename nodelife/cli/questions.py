"""`nodelife who-cordoned`, `why-evicted`, `operation` and `nodes-at`."""

from datetime import UTC, datetime
from typing import Annotated, Any

from lifecycle.model.text import count, format_rfc3339, printable
from lifecycle.store.history import answers, known, operations, search
from lifecycle.store.history.reading import NotRecordedError
from nodelife.cli.audit import ROW_COLUMNS
from nodelife.cli.common import Context, Format, Kubeconfig, Output, print_json, say
from nodelife.cli.history import (
    Cluster,
    ListAs,
    Listing,
    history,
    print_records,
    short,
    warn_if_pruned,
    with_cluster,
)
from nodelife.cli.parameters import Argument, Option
from nodelife.history import wording
from nodelife.history.filters import node_name, pod_key
from nodelife.history.hints import nearest
from nodelife.history.tables import Columns
from nodelife.history.times import read_span
from nodelife.history.wording import length

STEP_COLUMNS: Columns = {
    "STEP": lambda step: step.step,
    "STARTED": lambda step: format_rfc3339(step.started_at),
    "TOOK": wording.took,
}
COST_COLUMNS: Columns = {
    "WAITED FOR": lambda cost: cost.workload,
    "BUDGET": lambda cost: cost.budget,
    "TIME": lambda cost: length(cost.seconds),
    "FOR THE BUDGET": lambda cost: None if cost.budget_seconds is None else length(cost.budget_seconds),
}
NODE_COLUMNS: Columns = {
    "NODE": lambda node: node.node,
    "GROUP": lambda node: node.node_group,
    "STATUS": lambda node: wording.status(node.ready == "True", node.is_cordoned),
    "KUBELET": lambda node: node.kubelet,
    "HOLDERS": lambda node: ", ".join(node.holders),
    "OPERATION": lambda node: node.operation_id and f"{short(node.operation_id)} {node.operation_kind} {node.step}",
}


def _argument(metavar: str, about: str) -> Any:
    return Argument(metavar=metavar, help=about)


def _line(text: str) -> None:
    """One line, even if a reason has line breaks."""
    say(printable(text))


def _who(one: answers.Cordon | answers.Eviction | operations.Summary) -> str:
    return wording.who(one.actor, one.actor_kind, one.reason, one.username, one.is_verified)


def who_cordoned(
    node: Annotated[str, _argument("NODE", "The node's name.")],
    output: Output = Format.TABLE,
    cluster: Cluster = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say who last cordoned a node, when and why, and who holds it now."""
    store, name = history(cluster, kubeconfig, context), node_name(node)
    try:
        found = answers.custody(store, name)
    except NotRecordedError:
        if close := nearest(name, known.around(store, known.NODES, name)):
            raise NotRecordedError(
                f"no node named {name!r} is in the history; did you mean {' or '.join(close)}?"
            ) from None
        raise
    if output is Format.JSON:
        print_json(found)
        return
    if cordon := found.cordon:
        when = f"some time before {format_rfc3339(cordon.at)}" if cordon.is_late else f"at {format_rfc3339(cordon.at)}"
        _line(f"{found.node} was cordoned {when} by {_who(cordon)}")
        if cordon.operation_id:
            _line(f"That was part of operation {cordon.operation_id}")
        if cordon.lifted_at:
            lifter = wording.who(
                cordon.lifted_by or "",
                cordon.lifted_by_kind or "",
                "",
                cordon.lifted_by_username,
                cordon.is_lift_verified,
            )
            _line(f"It was uncordoned at {format_rfc3339(cordon.lifted_at)} by {lifter}")
    else:
        _line(f"{found.node} has no cordon in the history")
    for hold in found.holds:
        since = f" since {format_rfc3339(hold.since)}" if hold.since else ""
        holder = wording.who(hold.holder, "holder", hold.reason, hold.username, hold.is_verified)
        _line(f"It is held ({hold.request}){since} by {holder}")
    if not found.holds:
        _line("Nobody holds it now" if found.is_present else "It is no longer in the cluster")


def why_evicted(
    pod: Annotated[str, _argument("NS/NAME", "The pod, with its namespace.")],
    limit: Annotated[int, Option(min=1, max=10**6, metavar="N", help="Only the latest N evictions.")] = 10,
    output: Output = Format.TABLE,
    cluster: Cluster = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a pod was evicted, by which operation, and at whose request. Newest first."""
    key = pod_key(pod)
    store = history(cluster, kubeconfig, context)
    found = answers.evictions(store, key, limit + 1)
    if output is Format.JSON:
        print_json(found[:limit])
    elif not found:
        advice = "A plain `kubectl delete pod` leaves none"
        if search.exists(store, search.Filter(pod=f"{key}*")) and not search.exists(store, search.Filter(pod=key)):
            advice = f"`nodelife audit --pod {key}` lists the pods whose names start so"
        raise NotRecordedError(f"no eviction of {key} is on record. {advice}")
    else:
        for eviction in found[:limit]:
            _tell_eviction(eviction)
    if len(found) > limit:
        say(f"Only the latest {count(limit, 'eviction')}; there are more. Raise --limit to see them.", error=True)


def _tell_eviction(one: answers.Eviction) -> None:
    how = "evicted" if one.action == "evict" else "deleted, not evicted,"
    doubt = " (unconfirmed: a worker stopped before it saw the answer)" if one.is_unconfirmed else ""
    _line(f"{one.pod} was {how} from {one.node} at {format_rfc3339(one.at)}{doubt}")
    _line(f"  Asked by:   {_who(one)}")
    if one.operation_id:
        is_another = one.started_by not in (None, one.actor)
        starter = f", started by {one.started_by}" if is_another else ""
        _line(f"  Operation:  {one.operation_id} ({one.operation_kind or 'kind unknown'}{starter})")
    if one.workload:
        _line(f"  Workload:   {one.workload}{f', under budget {one.budget}' if one.budget else ''}")


def operation(
    operation_id: Annotated[str, _argument("ID", "The operation's id, or the start of it.")],
    output: Output = Format.TABLE,
    cluster: Cluster = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show one operation: its steps with their durations, what it waited for, and all its rows."""
    store = history(cluster, kubeconfig, context)
    story = operations.story(store, search.operation_id(store, operation_id))
    one = story.operation
    warn_if_pruned(store, one.finished_at or datetime.now(UTC))
    if output is Format.JSON:
        print_json(story)
        return
    seconds = ((one.finished_at or datetime.now(UTC)) - one.started_at).total_seconds()
    _line(f"Operation:  {one.id}")
    _line(f"What:       {one.kind} of {one.node}{f' in group {one.node_group}' if one.node_group else ''}")
    _line(f"Asked by:   {_who(one)}")
    if one.holders:
        _line(f"Held by:    {', '.join(one.holders)}")
    if one.rollout_id:
        _line(f"Rollout:    {one.rollout_id}")
    _line(f"State:      {one.phase}, {length(seconds)} {'in all' if one.finished_at else 'so far'}")
    if one.blocker:
        since = f" (since {format_rfc3339(one.waiting_since)})" if one.waiting_since else ""
        _line(f"{'Stuck:' if one.is_stuck else 'Waiting:':<12}{one.blocker}{since}")
    row_columns = {name: cell for name, cell in ROW_COLUMNS.items() if name != "OPERATION"}
    tables: list[tuple[Columns, list[Any]]] = [
        (STEP_COLUMNS, story.steps),
        (COST_COLUMNS, story.costs),
        (row_columns, story.rows),
    ]
    for columns, records in tables:
        if records:
            say()
            print_records(Listing.TABLE, type(records[0]), columns, [records])


def nodes_at(
    moment: Annotated[str, _argument("TIME", "Such as 2h, 'tuesday 14:30' or RFC 3339.")],
    output: ListAs = Listing.TABLE,
    cluster: Cluster = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the state that each node was in at a moment."""
    at = read_span(moment, datetime.now(UTC)).start
    store = history(cluster, kubeconfig, context)
    warn_if_pruned(store, at)
    found = answers.nodes_at(store, at)
    print_records(output, answers.NodeThen, with_cluster(store, NODE_COLUMNS), [found])
    if output is Listing.TABLE:
        say(f"{count(len(found), 'node')} on record at {format_rfc3339(at)}.", error=True)
