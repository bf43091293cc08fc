"""Taking back what an operation made: detached pods, and a Job that has not finished."""

from datetime import timedelta

from msgspec.structs import replace

from lifecycle.kube import leftovers
from lifecycle.kube.evictions import pod_path
from lifecycle.model import names, work
from lifecycle.model.audit import Action, Intent, Transition, rule
from lifecycle.model.groups import groups_of
from lifecycle.model.marks import read_marks
from lifecycle.model.objects import Node
from lifecycle.model.steps import Withdraw
from lifecycle.model.workloads import Leftovers, Pod
from lifecycle.reconcile.passes import Pass
from lifecycle.rules.evictions import pod_row

SETTLING_TIME = timedelta(seconds=1)  # for a ReplicaSet to drop the pod that it now has too many


def withdraw(this: Pass, node: Node, step: Withdraw) -> None:
    groups = groups_of(node.labels, this.situation.groups)

    def of_the_operation(row: Transition) -> tuple[Transition]:
        return (replace(row, operation_id=step.operation_id, node_group=groups[0].name if len(groups) == 1 else None),)

    def reattach(pod: Pod) -> None:
        rows = of_the_operation(pod_row(pod, node.uid, Action.REATTACH, step.actor))
        intent = Intent(rows, pod_path(pod), pod.uid, shows={"metadata": {"labels": {names.DETACHED: None}}})
        with this.settling(declared := this.declare(intent)):
            if not this.cluster.reattach(pod):
                declared[0] = declared[0]._replace(intent=replace(intent, rows=()))

    for pod in step.leftovers.detached:
        reattach(pod)
    if job := step.leftovers.job:
        row = Transition(work.NODE, node.name, node.uid, Action.DELETE_JOB, step.actor, None, "Deleted")
        row = replace(row, detail={"job": job.key}, dedupe=f"{Action.DELETE_JOB}:{job.uid}")
        with this.settling(this.declare(Intent(of_the_operation(row), leftovers.job_path(job), job.uid, removes=True))):
            this.cluster.delete_job(job, step.leftovers.job_pods)


def reconcile_detached_pods(this: Pass) -> work.Next:
    """A node's own pass gives its pods back. This is for a detachment that landed late, or marks that were wiped."""
    if not (pods := this.cluster.detached_pods(this.key.name, since=this.situation.position(work.PODS))):
        return work.Next()
    if (node := this.cluster.find_node(this.key.name)) is None:
        return work.Next()  # Kubernetes deletes the pods of a Node that has gone
    if not ((marks := read_marks(node)).cordoned and marks.operation):
        withdraw(this, node, Withdraw(Leftovers(tuple(pods)), rule("leftovers", "no drain is under way on its node")))
    return work.Next(topics=frozenset({work.node(node.name)}), is_waiting=True)
