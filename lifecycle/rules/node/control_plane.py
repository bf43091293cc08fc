"""Which control-plane nodes there should be. A Node that has vanished leaves no trace but in its peers' memory."""

from lifecycle.model import names
from lifecycle.model.objects import Node
from lifecycle.model.snapshot import ControlPlane


def read_peers(annotation: str) -> set[str]:
    return {name for part in annotation.split(",") if (name := part.strip())}


def peers_of(node: Node) -> set[str]:
    return read_peers(node.annotations.get(names.CONTROL_PLANE_PEERS, ""))


def as_peers(peers: set[str]) -> str | None:
    return ",".join(sorted(peers)) or None


def expected_peers(node: Node, control_plane: ControlPlane) -> set[str]:
    """Those that are there, and those that have gone unasked and that no new node has replaced."""
    # Where etcd has nodes of its own, only they can stand in for one another.
    alike = {name for name, is_etcd in control_plane.present.items() if is_etcd == (names.ETCD_ROLE in node.labels)}
    known, present = peers_of(node), alike - {node.name}
    missing = sorted(known - control_plane.present.keys() - control_plane.scaled_down)[len(present - known) :]
    # Other tools add a control-plane node before they remove one, and so pass through an even number.
    was_one_too_many = len(missing) == 1 and len(present) >= 2 and len(present) % 2 == 0
    return present if was_one_too_many else present.union(missing)
