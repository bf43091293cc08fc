"""Whether a node, or its replacement, is back: healthy, open to pods, and running what it ran before."""

from collections.abc import Iterable, Mapping, Sequence

from lifecycle.model import names
from lifecycle.model.controllers import Controller
from lifecycle.model.effects import Fetch
from lifecycle.model.groups import Group
from lifecycle.model.objects import Node, Taint
from lifecycle.model.operation import Before
from lifecycle.model.text import digest, join_truncated
from lifecycle.model.workloads import Pod, PodSpec
from lifecycle.rules.drain.pod_filters import daemon_set_of
from lifecycle.rules.drain.shortage import describe_unready
from lifecycle.rules.health import checks


def before_of(node: Node, pods: Iterable[Pod], ready: Mapping[str, int]) -> Before:
    """A DaemonSet's pod, such as an ingress controller's, is not evicted, but it goes down with the machine."""
    needed = [
        pod for pod in pods if not pod.is_deleting and (pod.is_system_critical or (daemon_set_of(pod) and pod.is_ready))
    ]
    daemon_sets = tuple(sorted(set(map(_daemon_set, needed)) - {""}))
    return Before(_lasting_taints(node), daemon_sets, {pod.uid: _runs(pod) for pod in needed}, ready)


def _barring_taints(node: Node) -> list[Taint]:
    barring = (one for one in node.spec.taints if one.effect != "PreferNoSchedule")
    return [one for one in barring if one.key != names.UNSCHEDULABLE_TAINT and not _restates_ready(one)]


def _restates_ready(taint: Taint) -> bool:
    """Kubernetes lifts these up to 5 s after a node is Ready, and lets every pod tolerate them by default."""
    return taint.effect == "NoExecute" and taint.key in names.NOT_READY_TAINTS


def _lasting_taints(node: Node) -> tuple[str, ...]:
    return tuple(
        sorted(f"{one.key}:{one.effect}" for one in _barring_taints(node) if one.key not in names.PASSING_TAINTS)
    )


def _daemon_set(pod: Pod) -> str:
    return pod.workload.partition(" ")[2] if daemon_set_of(pod) else ""


def _runs(pod: Pod) -> tuple[str, ...]:
    """No container outlives a reboot. Where a runtime names none, a change of the Ready condition must do."""
    ready = pod.status.condition(names.READY)
    since = ready.last_transition_time if ready else None
    runs = [f"{one.name} {one.restart_count} {one.container_id or since}" for one in pod.status.containers]
    return tuple(map(digest, runs or [str(since)]))


def trouble(
    node: Node,
    pods: Sequence[Pod],
    group: Group | None,
    before: Before | None,
    daemon_sets: Iterable[Controller] | None,
) -> str | Fetch:
    """What it is still waiting for, or the empty string."""
    if (
        ailing := checks.failing_conditions(node, group.spec.health)
        if group
        else []
        if node.is_ready
        else ["not Ready"]
    ):
        return f"the node to be healthy ({join_truncated(ailing)})"
    before = before or Before(_lasting_taints(node))
    if new := {f"{taint.key}:{taint.effect}" for taint in _barring_taints(node)}.difference(before.taints):
        return f"the taint {join_truncated(new)} to go"

    live = (pod for pod in pods if not pod.is_finished and not pod.is_deleting)
    needed = [pod for pod in live if pod.is_system_critical or _daemon_set(pod) in before.daemon_sets]
    if unready := [describe_unready(pod) for pod in needed if not pod.is_ready]:
        return f"system-critical and DaemonSet pods to be Ready: {join_truncated(unready)}"
    # A kubelet posts its new boot ID before the status of any pod.
    if stale := [pod.key for pod in needed if not set(before.runs.get(pod.uid, ())).isdisjoint(_runs(pod))]:
        return f"the kubelet to report on these pods since the reboot: {join_truncated(stale)}"
    if not (missing := set(before.daemon_sets) - set(map(_daemon_set, needed))):
        return ""
    if daemon_sets is None:
        return Fetch.DAEMON_SETS
    due = [one.key for one in daemon_sets if one.key in missing and _would_run(one.spec.template.spec, node)]
    return f"DaemonSets to run there again: {join_truncated(due)}" if due else ""


def _would_run(spec: PodSpec, node: Node) -> bool:
    return spec.selects(node) and all(map(spec.tolerates, _barring_taints(node)))
