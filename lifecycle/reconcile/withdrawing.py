"""Taking back what an operation made: detached pods, and a Job that has not finished."""

from datetime import timedelta

from msgspec.structs import replace

from lifecycle.kube import leftovers
from lifecycle.kube.evictions import pod_path
from lifecycle.model import names, work
from lifecycle.model.audit import Action, PendingWrite, Transition, rule
from lifecycle.model.effects import Withdraw
from lifecycle.model.groups import groups_of
from lifecycle.model.marks import read_marks
from lifecycle.model.objects import Node
from lifecycle.model.workloads import Leftovers, Pod
from lifecycle.reconcile.context import ReconcileContext
from lifecycle.rules.drain.evictions import pod_row

SETTLING_TIME = timedelta(seconds=1)  # for a ReplicaSet to drop the pod that it now has too many


def withdraw(ctx: ReconcileContext, node: Node, effect: Withdraw) -> None:
    groups = groups_of(node.labels, ctx.stored.groups)

    def of_the_operation(row: Transition) -> tuple[Transition]:
        return (
            replace(row, operation_id=effect.operation_id, node_group=groups[0].name if len(groups) == 1 else None),
        )

    def reattach(pod: Pod) -> None:
        rows = of_the_operation(pod_row(pod, node.uid, Action.REATTACH, effect.actor))
        pending = PendingWrite(rows, pod_path(pod), pod.uid, shows={"metadata": {"labels": {names.DETACHED: None}}})
        with ctx.settling(declared := ctx.declare(pending)):
            if not ctx.cluster.reattach(pod):
                declared[0] = declared[0]._replace(pending=replace(pending, rows=()))

    for pod in effect.leftovers.detached:
        reattach(pod)
    if job := effect.leftovers.job:
        row = Transition(work.NODE, node.name, node.uid, Action.DELETE_JOB, effect.actor, None, "Deleted")
        row = replace(row, detail={"job": job.key}, dedupe=f"{Action.DELETE_JOB}:{job.uid}")
        with ctx.settling(
            ctx.declare(PendingWrite(of_the_operation(row), leftovers.job_path(job), job.uid, removes=True))
        ):
            ctx.cluster.delete_job(job, effect.leftovers.job_pods)


def reconcile_detached_pods(ctx: ReconcileContext) -> work.Requeue:
    """A node's own pass gives its pods back. This is for a detachment that landed late, or marks that were wiped."""
    if not (pods := ctx.cluster.detached_pods(ctx.key.name, since=ctx.stored.position(work.PODS))):
        return work.Requeue()
    if (node := ctx.cluster.find_node(ctx.key.name)) is None:
        return work.Requeue()  # Kubernetes deletes the pods of a Node that has gone
    if not ((marks := read_marks(node)).cordoned and marks.operation):
        why = rule("leftovers", "no drain is under way on its node")
        with ctx.calling(work.admission("leftover pods")):
            withdraw(ctx, node, Withdraw(Leftovers(tuple(pods)), why))
    return work.Requeue(topics=frozenset({work.node(node.name)}), is_waiting=True)
