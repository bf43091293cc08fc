"""Which out-of-date node goes next."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from lifecycle.model.groups import Group
from lifecycle.model.operation import NodeRecord, Phase, Slot
from lifecycle.model.view import GroupNode
from lifecycle.model.workloads import NodeWorkloads
from lifecycle.rules.drain.pod_filters import PodAction, PodDecision
from lifecycle.rules.rollout import slots

_BEFORE_DRAINED = (Phase.STARTING, Phase.PRE_DRAIN, Phase.DRAINING)


def update_order(group: Group, members: list[GroupNode], everyone: Sequence[GroupNode]) -> list[GroupNode]:
    """Control plane first and stood-in-for last. Between them, the node whose drain would end soonest."""
    surged = slots.surged(everyone)
    ahead = Counter(budget for member in everyone for budget in _still_needed(member))
    by_zone = group.spec.rollout.one_zone_at_a_time

    def rank(member: GroupNode) -> tuple[object, ...]:
        own = Counter(member.record.budgets)
        longest_queue = max((ahead[budget] + pods for budget, pods in own.items()), default=0)
        shared = sum(budget in ahead for budget in own)
        zone = member.zone if by_zone else ""
        drain = member.record.would_stall, longest_queue, shared
        return not member.is_control_plane, member.uid in surged, zone, drain, member.created_at, member.name

    return sorted(members, key=rank)


def with_budgets(
    record: NodeRecord, decisions: Iterable[PodDecision], node_workloads: NodeWorkloads, *, is_recount: bool = False
) -> NodeRecord:
    """A pod that is still Pending counts too, as it will be running when its node's turn comes."""
    moving = [decision.pod for decision in decisions if decision.action is PodAction.EVICT]
    needed = [budget for budget in node_workloads.budgets for pod in moving if budget.covers(pod)]
    # Once the rollout is under way, a budget is also full whenever one of its pods is moving.
    would_stall = any(not budget.disruptions_allowed for budget in needed) and (record.would_stall or not is_recount)
    return replace(record, budgets=tuple(sorted(budget.key for budget in needed)), would_stall=would_stall)


def _still_needed(member: GroupNode) -> tuple[str, ...]:
    """The budget of each pod that a drain under way has yet to evict."""
    operation = member.operation
    if operation is None or operation.phase not in _BEFORE_DRAINED or operation.slot is Slot.AWAITED:
        return ()
    is_moving = operation.phase is Phase.DRAINING and not (operation.blocker and operation.blocker.is_stuck)
    return operation.drain.queued_on if is_moving else member.record.budgets
