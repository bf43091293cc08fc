"""The pass that asks a group's gates. It is not the group's own, so that a slow gate holds up nothing else."""

from lifecycle.model import work
from lifecycle.model.gates import GateAnswers, digest_of
from lifecycle.reconcile.context import ReconcileContext


def reconcile_gates(ctx: ReconcileContext) -> work.Requeue:
    name = ctx.key.name
    if gates := next((group.spec.rollout.gates for group in ctx.stored.groups if group.name == name), ()):
        with ctx.calling(work.Callee("gates", frozenset({name}))):
            closed = ctx.cluster.closed_gates(gates)
        with ctx.commit() as (tx, wakes):
            tx.save_gate_answers(name, GateAnswers(digest_of(gates), ctx.now(), closed))
            wakes.add(work.group_key(name))
    return work.Requeue()
