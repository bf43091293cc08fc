"""Who has deleted a Node. The API server does not say, but a neighbour leaves signs."""

from msgspec.structs import replace

from lifecycle.model.audit import Actor
from lifecycle.model.neighbours import Activity
from lifecycle.model.objects import LONG_AGO, Node
from lifecycle.rules.neighbours.table import activity_on, is_handed_over


def remover(node: Node | None, recorded: Activity | None, *, is_over: bool) -> Actor:
    """`recorded` is what the node's last pass found, which may have the cause.

    Only what a neighbour showed beforehand says that it began the deletion. Its finalizer says that it ended it.
    """
    if node and is_handed_over(node):
        return Actor()
    as_if = node and replace(node, metadata=replace(node.metadata, deletion_timestamp=LONG_AGO if is_over else None))
    candidates = (recorded, activity_on(as_if) if as_if else None)
    return next((one.actor for one in candidates if one and one.takes_it_away and one.neighbour), Actor())
