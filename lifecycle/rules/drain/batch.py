"""Whose turn it is, among nodes that one command drains in order."""

from datetime import datetime, timedelta

from lifecycle.model import work
from lifecycle.model.holds import Batch
from lifecycle.model.operation import Blocker
from lifecycle.model.text import join_truncated
from lifecycle.model.view import NodeView

# The command may have died before it asked for every node, or a request may have been withdrawn.
ASSEMBLY_TIME = timedelta(seconds=30)


def wait_for_turn(
    batch: Batch, uid: str, peers: tuple[NodeView, ...], asked_at: datetime, now: datetime
) -> tuple[Blocker, work.Requeue] | None:
    others = sorted(
        (peer for peer in peers if peer.uid != uid and batch.id in peer.batches),
        key=lambda peer: peer.batches[batch.id].position,
    )
    ahead = [
        peer.name
        for peer in others
        if not (place := peer.batches[batch.id]).is_over and (place.position < batch.position or place.is_running)
    ]
    if len(ahead) >= batch.max_parallel:
        # One of the nearest must end before this node's turn can come, so the others need not wake it.
        nearest = frozenset(map(work.node, ahead[-batch.max_parallel :]))
        return Blocker("Queued", f"Waiting for its turn, after {join_truncated(ahead)}"), work.Requeue(topics=nearest)
    cordoned = sum(peer.is_cordoned for peer in others)
    if (
        cordoned < batch.size - 1
        and now < asked_at + ASSEMBLY_TIME
        and not any(peer.batches[batch.id].is_over for peer in others)
    ):
        blocker = Blocker("Queued", "Waiting until the command's other nodes are cordoned")
        return blocker, work.Requeue(asked_at + ASSEMBLY_TIME, frozenset({work.batch(batch.id)}))
    return None
