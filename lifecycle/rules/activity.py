"""What a node's operation is doing or waiting for, as far as the cluster alone shows it."""

from collections.abc import Iterable
from datetime import datetime

from lifecycle.model import names
from lifecycle.model.groups import Fleet, Group
from lifecycle.model.marks import OperationMark, read_marks
from lifecycle.model.objects import Node
from lifecycle.model.operation import Kind, Want
from lifecycle.model.text import stamp
from lifecycle.rules.gates import NO_PROVIDER, closed_gate, provider_of
from lifecycle.rules.hooks import hook_wait


def activity_of(node: Node, groups: Iterable[Group], fleet: Fleet, now: datetime) -> str:
    """The empty string if nothing is under way."""
    if (operation := read_marks(node).operation) is None:
        in_line = "waiting for its turn to be terminated" if names.TERMINATE in node.annotations else ""
        return node.annotations.get(names.WAITING, in_line)
    group = next((group for group in groups if group.name == operation.group), None)
    if halt := next((halt for halt in (group.halts if group else ()) if halt.operation == operation.id), None):
        return f"halted: {halt.cause}. `nodelife retry {node.name}` goes on"
    if waiting := node.annotations.get(names.WAITING):
        return waiting
    if operation.kind is Kind.SURGE:
        return "adding a machine to stand in for it"
    if operation.acted_at and node.boot_id != operation.boot_id:
        hook = hook_wait(node, names.POST_ACTION_HOOK)
        return hook.message if hook else "rebooted"
    if operation.acted_at:
        return f"with the provider since {stamp(operation.acted_at)}"
    if node.status.status_of(names.DRAINED) == "True" and operation.kind in (Kind.UPDATE, Kind.TERMINATE):
        return _before_the_provider(node, operation, group, fleet, now)
    drain = node.status.condition(names.DRAIN_IN_PROGRESS)
    if drain and names.PROGRESS in node.annotations:
        return drain.message
    return "cordoned" if node.spec.unschedulable else "put back"


def _before_the_provider(node: Node, operation: OperationMark, group: Group | None, fleet: Fleet, now: datetime) -> str:
    want = Want.UPDATE if operation.kind is Kind.UPDATE else Want.TERMINATE
    if hook := hook_wait(node, names.PRE_ACTION_HOOK):
        return hook.message
    if provider_of(group, want) is None:
        return NO_PROVIDER.message
    gate = closed_gate(want, group, fleet, now)
    return f"Drained. {gate.wait.message}" if gate else "Drained; the provider is next"
