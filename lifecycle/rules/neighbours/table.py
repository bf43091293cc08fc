"""The neighbours. Of two that do the same to a node, the first has asked the second to."""

from msgspec.structs import replace

from lifecycle.model.marks import marks_to_show
from lifecycle.model.neighbours import Activity, Doing, KnownMachine
from lifecycle.model.objects import Node
from lifecycle.rules.neighbours.cloud_controller import CloudController
from lifecycle.rules.neighbours.cluster_api import ClusterApi
from lifecycle.rules.neighbours.cluster_autoscaler import ClusterAutoscaler
from lifecycle.rules.neighbours.gardener import Gardener
from lifecycle.rules.neighbours.karpenter import Karpenter
from lifecycle.rules.neighbours.neighbour import Neighbour
from lifecycle.rules.neighbours.other import Other

NEIGHBOURS: tuple[type[Neighbour], ...] = (
    ClusterAutoscaler,
    Karpenter,
    Gardener,
    ClusterApi,
    CloudController,
    Other,
)

IN_PLACE = "set"  # what the Node says once its Machine is shielded
BY_NAME = {one.name: one for one in NEIGHBOURS}
NODE_SHIELDS = {one.node_shield.owned: one.node_shield.annotation for one in NEIGHBOURS if one.node_shield}
LONGEST_CAUSE, LONGEST_DETAIL = 300, 1500
_CORDONED, _DELETING = "cordoned", "deleting"


def neighbours_of(node: Node) -> list[type[Neighbour]]:
    return [one for one in NEIGHBOURS if one.is_present(node)]


def keeper_of(node: Node) -> type[Neighbour] | None:
    """The one that keeps a record of the node's machine."""
    return next((one for one in NEIGHBOURS if one.provider and one.is_present(node)), None)


def is_handed_over(node: Node) -> bool:
    """What happens to it now may be what our provider was asked for."""
    marks = marks_to_show(node)
    return marks.cordoned and marks.operation is not None and marks.operation.committed_at is not None


def _is_our_providers_doing(node: Node, activity: Activity) -> bool:
    """Once a provider is done, it may still have a Node deleted, but it has no neighbour begin a removal."""
    mark = marks_to_show(node).operation
    is_done = mark is not None and mark.step == "AwaitReturn"
    return is_handed_over(node) and not (is_done and activity.doing is Doing.REMOVING)


def activity_on(node: Node, known: KnownMachine | None = None) -> Activity | None:
    """The gravest thing that a neighbour is doing to the node."""
    states = {known.neighbour: known.state} if known and not known.state.problem else {}
    found = [activity for one in neighbours_of(node) if (activity := one.activity(node, states.get(one.name)))]
    gravest = min(found, key=lambda activity: list(Doing).index(activity.doing), default=None)
    if gravest is None or _is_our_providers_doing(node, gravest):
        return None
    return replace(
        gravest, cause=_storable(gravest.cause, LONGEST_CAUSE), detail=_storable(gravest.detail, LONGEST_DETAIL)
    )


def _storable(text: str, longest: int) -> str:
    return text[:longest].replace("\0", "\ufffd")


def signs_on(node: Node) -> str:
    """What shows on the Node that a neighbour may be at work. Each change is a reason to read its machine's record."""
    activity = activity_on(node)
    signs = [activity.doing] if activity else []
    if not keeper_of(node) or is_handed_over(node):
        return " ".join(signs)
    is_cordoned_by_another = node.spec.unschedulable and not marks_to_show(node).cordoned
    return " ".join([*signs, *[_CORDONED] * is_cordoned_by_another, *[_DELETING] * node.is_deleting])


def hide_a_removal(signs: str) -> bool:
    """Whether a removal could begin with no further change to the Node."""
    return not {_CORDONED, _DELETING}.isdisjoint(signs.split())


def is_shielded_on_machine(node: Node) -> bool:
    return (keeper := keeper_of(node)) is not None and keeper.is_shielded_on_machine
