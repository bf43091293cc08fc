"""Whether a node, or its replacement, is back: healthy, open to pods, and running what it ran before."""

from collections.abc import Iterable, Mapping, Sequence

from lifecycle.model import names
from lifecycle.model.controllers import Controller
from lifecycle.model.groups import Group
from lifecycle.model.objects import Node
from lifecycle.model.operation import Before
from lifecycle.model.steps import Look
from lifecycle.model.text import digest, some
from lifecycle.model.workloads import Pod
from lifecycle.rules import health
from lifecycle.rules.fates import daemon_set_of
from lifecycle.rules.shortage import describe_unready


def before_of(node: Node, pods: Iterable[Pod], ready: Mapping[str, int]) -> Before:
    critical = [pod for pod in pods if pod.is_system_critical and not pod.is_deleting]
    return Before(
        tuple(sorted(taint for taint in _barring_taints(node) if not taint.startswith(names.PASSING_TAINTS))),
        tuple(sorted({_daemon_set(pod) for pod in critical} - {""})),
        {pod.uid: _runs(pod) for pod in critical},
        ready,
    )


def _barring_taints(node: Node) -> set[str]:
    return {f"{taint.key}:{taint.effect}" for taint in node.spec.taints if taint.effect != "PreferNoSchedule"}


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
) -> str | Look:
    """What it is still waiting for, or the empty string."""
    if ailing := health.ailments(node, group.spec.health) if group else [] if node.is_ready else ["not Ready"]:
        return f"the node to be healthy ({some(ailing)})"
    taints = {taint for taint in _barring_taints(node) if not taint.startswith(f"{names.UNSCHEDULABLE_TAINT}:")}
    known = before.taints if before else [taint for taint in taints if not taint.startswith(names.PASSING_TAINTS)]
    if new := taints.difference(known):
        return f"the taint {some(new)} to go, which the node did not have before"

    critical = [pod for pod in pods if pod.is_system_critical and not pod.is_finished and not pod.is_deleting]
    if unready := [describe_unready(pod) for pod in critical if not pod.is_ready]:
        return f"system-critical pods to be Ready: {some(unready)}"
    if before is None:
        return ""
    # A kubelet posts its new boot ID before the status of any pod.
    if stale := [pod.key for pod in critical if not set(before.runs.get(pod.uid, ())).isdisjoint(_runs(pod))]:
        return f"the kubelet to report on system-critical pods since the reboot: {some(stale)}"
    if not (missing := set(before.daemon_sets) - set(map(_daemon_set, critical))):
        return ""
    if daemon_sets is None:
        return Look.DAEMON_SETS
    due = [one.key for one in daemon_sets if one.key in missing and one.spec.template.spec.selects(node)]
    return f"system-critical DaemonSets to run there again: {some(due)}" if due else ""
