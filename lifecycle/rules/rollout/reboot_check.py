"""What the reboot check has found on a node. Its pod reports that, and we keep it in an annotation of the Node."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec

from lifecycle.model import names
from lifecycle.model.decoding import decode_annotation
from lifecycle.model.groups import Group
from lifecycle.model.objects import Node, Part
from lifecycle.model.operation import Blocker
from lifecycle.model.snapshot import GroupMemory, GroupSnapshot
from lifecycle.model.text import join_truncated, printable
from lifecycle.model.workloads import Pod
from lifecycle.rules.drain.shortage import fault_of

CAUSE = "reboot required"
LONGEST_TEXT = 200
RESYNC, RETRY = timedelta(minutes=5), timedelta(seconds=10)


class Report(Part, frozen=True):
    boot_id: str = ""
    cause: str = ""  # why a reboot is required, if one is
    problem: str = ""  # why its pod cannot tell


def is_wanted(group: Group | None) -> bool:
    return group is not None and group.spec.up_to_date.reboot_required


def is_check(pod: Pod) -> bool:
    """Anyone can label a pod of their own."""
    return pod.metadata.namespace == names.NAMESPACE and names.REBOOT_CHECK in pod.labels


def reported_by(pods: Sequence[Pod], node: Node) -> Report | None:
    """The last word of any of their containers about this boot."""
    live = [pod for pod in pods if not pod.is_deleting]
    containers = (one for pod in live for one in (*pod.status.init_containers, *pod.status.containers))
    ends = (end for one in containers for end in (one.last_state.terminated, one.state.terminated) if end)
    own = [end for end in ends if node.boot_id and end.message.partition(" ")[0] == node.boot_id]
    if problem := next(filter(None, map(fault_of, live)), "") * (not own):
        return Report(node.boot_id, problem=printable(problem[:LONGEST_TEXT]))
    last = max(reversed(own), key=lambda end: end.finished_at or "", default=None)
    return Report(node.boot_id, printable(last.message.partition(" ")[2].strip()[:LONGEST_TEXT])) if last else None


def report_on(node: Node) -> Report | None:
    """None until there is one for this boot."""
    try:
        report = decode_annotation(node.annotations.get(names.REBOOT_CHECK, ""), Report)
    except msgspec.DecodeError:
        return None
    return report if report.boot_id == node.boot_id else None


def doubt(node: Node, group: Group | None) -> str:
    """Why we cannot tell whether it needs a reboot, if we should and cannot."""
    if not is_wanted(group):
        return ""
    if (report := report_on(node)) is None:
        return "the reboot check has not reported since the node booted"
    return report.problem and f"the reboot check cannot run ({report.problem})"


def next_sync(group: Group, memory: GroupMemory) -> datetime | None:
    """Someone may have deleted its DaemonSet."""
    if group.problem or not is_wanted(group) or memory.reboot_check_synced_at is None:
        return None
    return memory.reboot_check_synced_at + (RETRY if memory.reboot_check_problem else RESYNC)


def blocker_of(snapshot: GroupSnapshot) -> Blocker | None:
    failing = [f"{one.name} ({why})" for one in snapshot.members if (why := one.record.reboot_check_problem)]
    if problem := snapshot.memory.reboot_check_problem:
        return Blocker("RebootCheckFailing", f"The reboot check cannot run: {problem}", True)
    if failing:
        return Blocker("RebootCheckFailing", f"The reboot check cannot run on {join_truncated(failing)}", True)
    return None
