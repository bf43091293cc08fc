"""Settling the intents that a crash or a lost answer left open, by looking at the cluster."""

from collections import defaultdict

from lifecycle.model.audit import Declared
from lifecycle.reconcile.passes import Pass
from lifecycle.rules.evidence import Finding, finding_for


def settle_leftovers(this: Pass) -> None:
    with this.state.statements() as tx:
        left_open = tx.left_open_by(this.owner)
    findings: dict[Finding, list[Declared]] = defaultdict(list)
    for one, body in zip(left_open, this.cluster.find_bodies([one.intent.path for one in left_open]), strict=True):
        findings[finding_for(one.intent, body)].append(one)
    with this.commit() as (tx, _):
        tx.declared_about(one.intent.uid for one in left_open)  # all locks at once, in the watcher's order
        tx.settle(findings[Finding.HAPPENED], findings[Finding.NOT_HAPPENED])
        tx.settle(findings[Finding.UNCONFIRMED], flag="unconfirmed")
