"""Who has deleted a Node. The API server does not say, but a neighbour leaves signs."""

from msgspec.structs import replace

from lifecycle.model.audit import Actor
from lifecycle.model.decoding import LONG_AGO
from lifecycle.model.neighbours import Activity, Doing
from lifecycle.model.objects import Node
from lifecycle.rules.neighbours.table import activity_on, is_handed_over


def remover(node: Node | None, recorded: Activity | None, *, is_over: bool) -> Actor:
    """`recorded` is what the node's last pass found, which may have the cause.

    Only what a neighbour showed beforehand says that it began the deletion. Its finalizer says that it ended it.
    """
    if node is None:
        candidates = [recorded]
    else:
        before, deleted = (
            replace(node, metadata=replace(node.metadata, deletion_timestamp=at)) for at in (None, LONG_AGO)
        )
        by_deletion = activity_on(deleted)
        is_telling = is_over or (by_deletion is not None and by_deletion.doing is Doing.DELETING)
        is_recorded = by_deletion is not None or not is_handed_over(node)
        candidates = [recorded if is_recorded else None, activity_on(before), by_deletion if is_telling else None]
    return next((one.actor for one in candidates if one and one.takes_it_away and one.neighbour), Actor())
