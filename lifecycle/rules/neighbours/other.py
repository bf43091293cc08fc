"""Any other tool, or a person, that says it is maintaining a node or is deleting one that we do not hold back."""

from lifecycle.model import names
from lifecycle.model.marks import marks_to_show
from lifecycle.model.neighbours import Activity, Doing
from lifecycle.model.objects import Node
from lifecycle.model.operation import Kind
from lifecycle.model.provider import MachineState
from lifecycle.model.text import join_truncated
from lifecycle.rules.neighbours.neighbour import Neighbour


class Other(Neighbour):
    name = ""

    @classmethod
    def activity(cls, node: Node, machine: MachineState | None) -> Activity | None:
        if node.is_deleting and not _is_ours_to_finish(node):
            held_by = join_truncated(node.metadata.finalizers)
            return Activity("", Doing.DELETING, detail=held_by and f"Waiting for finalizers: {held_by}")
        said = node.status.condition(names.MAINTENANCE_IN_PROGRESS)
        if said is None or not said.is_true or said.reason == names.UPDATE_REASON:
            return None
        writers = set(node.writers_of(said.type, "f:status") + node.writers_of(said.type, "f:reason"))
        return Activity(min(writers - {names.FIELD_MANAGER}, default=""), Doing.MAINTAINING, said.reason, said.message)


def _is_ours_to_finish(node: Node) -> bool:
    mark = marks_to_show(node).operation
    return names.FINALIZER in node.metadata.finalizers or (mark is not None and mark.kind is Kind.TERMINATE)
