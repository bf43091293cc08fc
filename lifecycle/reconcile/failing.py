"""Making known that a node's pass keeps failing: on the Node, on its operation and in the audit trail."""

from contextlib import suppress

from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError, UnreachableError
from lifecycle.model import names, work
from lifecycle.model.audit import Action, Transition, rule
from lifecycle.model.errors import DatabaseError, NodelifeError
from lifecycle.model.objects import Node
from lifecycle.model.operation import Blocker
from lifecycle.model.text import printable
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.rules.operation import phases

OF_AN_OUTAGE = 6  # failures, which take 4 to 8 s
LONGEST_CAUSE = 1000


def _failures_to_report(error: Exception) -> int:
    is_busy = isinstance(error, ApiError) and (error.is_busy or error.code == 401)
    return OF_AN_OUTAGE if is_busy or isinstance(error, UnreachableError) else work.FAILURES_TO_REPORT


def report(ctx: ReconcileContext, error: Exception) -> None:
    """It reads as little as it can, as the cause may be in what the pass has read."""
    if isinstance(error, DatabaseError) or ctx.claim.failures + 1 < _failures_to_report(error):
        return
    said = str(error) if isinstance(error, NodelifeError) else f"an error in nodelife, see the worker's log: {error!r}"
    cause = f"Its pass keeps failing: {printable(said[:LONGEST_CAUSE])}"
    with suppress(NodelifeError):  # if the API server is away, that is no one node's trouble
        (body,) = ctx.cluster.find_bodies([paths.of(paths.NODES, ctx.key.name)])
        _make_stuck(ctx, cause, is_news=names.FAILING not in (body or {}).get("metadata", {}).get("annotations", {}))
        ctx.cluster.report_on_node(ctx.key.name, ctx.key.uid, names.FAILING, cause)


def _make_stuck(ctx: ReconcileContext, cause: str, *, is_news: bool) -> None:
    row = Transition(work.NODE, ctx.key.name, ctx.key.uid, Action.STUCK, rule("pass", cause), None, "Failing")
    row = replace(row, dedupe=f"failing:{ctx.key.uid}:{ctx.now():%F %H}")  # in case the annotation is refused too
    with ctx.commit() as (tx, wakes):
        if operation := tx.read_reconcile_state(ctx.key).operation:
            tx.save_operation(phases.wait_for(operation, Blocker("Failing", cause, True), ctx.now()).operation)
            wakes.add(work.group_key(operation.group), urgent=False)
            row = phases.row_of(operation, replace(row, detail={"kind": operation.kind}))
        tx.record([row] * is_news)


def clear(ctx: ReconcileContext, node: Node | None) -> None:
    if node and names.FAILING in node.annotations:
        if ctx.stored.operation is None:  # else that says so
            row = Transition(work.NODE, node.name, node.uid, Action.RESOLVED, rule("pass"), "Failing")
            with ctx.commit() as (tx, _):
                tx.record([replace(row, dedupe=f"resolved:{node.uid}:{ctx.now():%F %H}")])
        ctx.cluster.report_on_node(node.name, node.uid, names.FAILING, None)
