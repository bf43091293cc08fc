"""What a node's operation is doing or waiting for, as far as the cluster alone shows it."""

from collections.abc import Iterable

from lifecycle.model import names
from lifecycle.model.groups import Group
from lifecycle.model.marks import marks_to_show
from lifecycle.model.objects import Node
from lifecycle.model.operation import Plan
from lifecycle.model.text import format_rfc3339
from lifecycle.rules.operation.hooks import hook_blocker


def activity_of(node: Node, groups: Iterable[Group]) -> str:
    """The empty string if nothing is under way."""
    if failing := node.annotations.get(names.FAILING):
        return failing
    if (operation := (marks := marks_to_show(node)).operation) is None:
        in_line = "waiting for its turn to be terminated" if names.TERMINATE in node.annotations else ""
        return node.annotations.get(names.WAITING, in_line)
    group = next((group for group in groups if group.name == operation.group), None)
    if halt := next((halt for halt in (group.halts if group else ()) if halt.operation == operation.id), None):
        return f"halted: {halt.cause}. `nodelife retry {node.name}` goes on"
    if waiting := node.annotations.get(names.WAITING):
        return waiting
    if operation.plan is Plan.SURGE_REPLACE and not node.spec.unschedulable:
        return "waiting for its turn to be removed" if marks.surge_node else "adding a machine to stand in for it"
    if operation.committed_at:
        has_rebooted = node.boot_id != operation.boot_id
        if marks.fenced and not has_rebooted:
            return "fenced: its machine was confirmed off"
        return "rebooted" if has_rebooted else f"with the provider since {format_rfc3339(operation.committed_at)}"
    if node.status.status_of(names.DRAINED) == "True" and operation.kind.ends_with_a_provider:
        return hook.message if (hook := hook_blocker(node, names.PRE_ACTION_HOOK)) else "Drained"
    drain = node.status.condition(names.DRAIN_IN_PROGRESS)
    if drain and names.PROGRESS in node.annotations:
        return drain.message
    return "cordoned" if node.spec.unschedulable else "put back"
