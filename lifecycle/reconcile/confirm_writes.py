"""Settling the writes that a crash or a lost answer left pending, by looking at the cluster."""

from collections import defaultdict

from lifecycle.model.audit import StoredWrite
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.rules.audit.confirm_write import Finding, finding_for


def confirm_writes(ctx: ReconcileContext) -> None:
    with ctx.state.statements() as tx:
        left_open = tx.left_open_by(ctx.owner)
    findings: dict[Finding, list[StoredWrite]] = defaultdict(list)
    for one, body in zip(left_open, ctx.cluster.find_bodies([one.pending.path for one in left_open]), strict=True):
        findings[finding_for(one.pending, body)].append(one)
    with ctx.commit() as (tx, _):
        tx.pending_writes_about(one.pending.uid for one in left_open)  # all locks at once, in the watcher's order
        tx.settle(findings[Finding.HAPPENED], findings[Finding.NOT_HAPPENED])
        tx.settle(findings[Finding.UNCONFIRMED], flag="unconfirmed")
