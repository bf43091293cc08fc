"""What a drain does with each pod. `nodelife plan` and the drain itself both ask here."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.audit import Actor
from lifecycle.model.holds import DrainOptions
from lifecycle.model.objects import Node
from lifecycle.model.operation import DrainMemory
from lifecycle.model.policy import Behavior, DrainRule
from lifecycle.model.text import choice, duration
from lifecycle.model.workloads import NodeWorkloads, Pod, PodDisruptionBudget

SYSTEM_CRITICAL_ORDER = 2**31
NODELIFE_ORDER = 2**32
_NO_RULE = DrainRule()


class PodAction(StrEnum):
    EVICT = "Evict"
    CLEAR = "Clear"  # finished: asked to go once, and never waited for
    LEAVING = "Leaving"
    WAIT = "WaitCompleted"
    BLOCK = "Block"
    STAY = "Stay"
    RETURNED = "Returned"


class Permission(StrEnum):
    """Each is a field of a request and of a rule."""

    FORCE = "force"
    DELETE_EMPTY_DIR_DATA = "delete_empty_dir_data"
    IGNORE_DO_NOT_DISRUPT = "ignore_do_not_disrupt"


_WHY_NOT = {
    Permission.FORCE: "no controller would recreate it; allow that with --force (force: true)",
    Permission.DELETE_EMPTY_DIR_DATA: (
        "its emptyDir data would be lost; allow that with --delete-emptydir-data (deleteEmptyDirData)"
    ),
    Permission.IGNORE_DO_NOT_DISRUPT: (
        'it is marked do-not-disrupt or safe-to-evict: "false"; let it finish, or evict it with '
        "--ignore-do-not-disrupt (ignoreDoNotDisrupt)"
    ),
}


class PodDecision(Struct, frozen=True):
    pod: Pod
    action: PodAction
    why: str = ""
    order: int = 0
    needs: tuple[Permission, ...] = ()  # what would unblock it
    allows_downtime: bool = False
    may_surge: bool = False
    allowed_by: Actor | None = None  # if that is not the request that this is decided for

    @property
    def is_pending(self) -> bool:
        """The node is not drained while this pod is on it."""
        return self.action in (PodAction.EVICT, PodAction.LEAVING, PodAction.WAIT, PodAction.BLOCK)


def decide_pods(
    node: Node, options: DrainOptions, node_workloads: NodeWorkloads, memory: DrainMemory, now: datetime
) -> list[PodDecision]:
    decisions = {pod.uid: _decide_pod(pod, node, options, node_workloads, memory, now) for pod in node_workloads.pods}
    return [
        replace(decision, order=order) if (order := _order(decision, decisions)) != decision.order else decision
        for decision in decisions.values()
    ]


def _order(decision: PodDecision, decisions: Mapping[str, PodDecision], seen: frozenset[str] = frozenset()) -> int:
    """A pod that another owns, such as a virtual machine's hot-plugged disk, goes after its owner."""
    owners = [
        decisions[one.uid]
        for one in decision.pod.metadata.owner_references
        if one.uid in decisions and one.uid not in seen
    ]
    if not owners:
        return decision.order
    after = (
        _order(owner, decisions, seen | {one.pod.uid for one in owners}) + 1 for owner in owners if owner.is_pending
    )
    return max([decision.order, *after])


def _decide_pod(
    pod: Pod, node: Node, options: DrainOptions, node_workloads: NodeWorkloads, memory: DrainMemory, now: datetime
) -> PodDecision:
    rule = rule_for(pod, options, node_workloads)
    behavior = rule.behavior if rule.behavior is Behavior.SKIP else _labelled_behavior(pod) or rule.behavior
    order = _default_order(pod) if rule.order is None else rule.order
    allows_downtime = options.allow_downtime or options.disable_eviction or rule.allow_downtime
    if why := _reason_to_stay(pod, options, node_workloads, behavior):
        return PodDecision(pod, PodAction.STAY, why, allows_downtime=allows_downtime)
    # A kubelet reports an evicted pod as finished before it lets go of it, which it does by ending the grace period.
    if pod.is_finished and not pod.metadata.deletion_grace_period_seconds:
        was_asked = pod.is_deleting or pod.uid in memory.evicted or pod.uid in memory.refusals
        stays = was_asked or behavior is Behavior.WAIT_COMPLETED
        return PodDecision(pod, PodAction.STAY if stays else PodAction.CLEAR, "finished")
    if pod.is_deleting or pod.uid in memory.evicted:
        if (given_up_at := stop_waiting_at(pod, options)) and given_up_at <= now:
            return PodDecision(pod, PodAction.STAY, "terminating for longer than --skip-wait-for-delete-timeout")
        return PodDecision(pod, PodAction.LEAVING, "shutting down", order)
    if behavior is Behavior.WAIT_COMPLETED and not node.is_silent:  # no kubelet is there to see it finish
        return PodDecision(pod, PodAction.WAIT, "waiting for it to finish", order)
    if _has_returned(pod, memory):
        why = "came back after its eviction, as it tolerates the cordon"
        return PodDecision(pod, PodAction.RETURNED, why, allows_downtime=allows_downtime)
    needs = tuple(
        permission
        for permission in _permissions_needed(pod, node, now)
        if not getattr(options, permission) and not getattr(rule, permission)
    )
    return PodDecision(
        pod,
        PodAction.BLOCK if needs else PodAction.EVICT,
        ", and ".join(_WHY_NOT[permission] for permission in needs),
        order,
        needs,
        allows_downtime=allows_downtime,
        may_surge=options.surge if rule.surge is None else rule.surge,
    )


def stop_waiting_at(pod: Pod, options: DrainOptions) -> datetime | None:
    if options.skip_wait_for_delete_timeout and (deadline := pod.metadata.deletion_timestamp):
        return deadline + timedelta(seconds=options.skip_wait_for_delete_timeout)
    return None


def budgets_of(pod: Pod, node_workloads: NodeWorkloads) -> tuple[PodDisruptionBudget, ...]:
    """The budgets that the API server checks. It checks none for a pod that is not running."""
    if pod.status.phase == "Pending" or pod.is_finished:
        return ()
    return tuple(budget for budget in node_workloads.budgets if budget.covers(pod))


def rule_for(pod: Pod, options: DrainOptions, node_workloads: NodeWorkloads) -> DrainRule:
    namespace = node_workloads.namespace_labels.get(pod.metadata.namespace, {})
    for rule in options.rules:
        if rule.pod_selector.matches(pod.labels) and rule.namespace_selector.matches(namespace):
            return rule
    return _NO_RULE


def _labelled_behavior(pod: Pod) -> Behavior | None:
    """A pod may ask to be spared. It may not overrule a rule that spares it."""
    label = pod.labels.get(names.DRAIN_LABEL)
    behavior = choice(Behavior, label) if label else None
    return None if behavior is Behavior.DRAIN else behavior


def _default_order(pod: Pod) -> int:
    if pod.is_nodelife:
        return NODELIFE_ORDER
    return SYSTEM_CRITICAL_ORDER if pod.is_system_critical else 0


def daemon_set_of(pod: Pod) -> str | None:
    owner = pod.metadata.controller
    return owner.uid if owner and owner.kind == "DaemonSet" and owner.api_version.startswith("apps/") else None


def _reason_to_stay(pod: Pod, options: DrainOptions, node_workloads: NodeWorkloads, behavior: Behavior) -> str:
    if not options.pod_selector.matches(pod.labels):
        return "not selected"
    if names.MIRROR_POD in pod.annotations:
        return "a mirror pod"
    if daemon_set_of(pod) in node_workloads.live_daemon_sets:
        return "belongs to a DaemonSet"
    return "skipped by a rule or its label" if behavior is Behavior.SKIP else ""


def _has_returned(pod: Pod, memory: DrainMemory) -> bool:
    owner = pod.metadata.controller
    first = memory.first_generation.get(owner.uid) if owner else None
    return first is not None and pod.uid not in first and pod.ignores_cordon


def _permissions_needed(pod: Pod, node: Node, now: datetime) -> Iterator[Permission]:
    safe_to_evict = pod.annotations.get(names.SAFE_TO_EVICT, "").strip().lower()
    if not node.is_silent and (safe_to_evict == "false" or _asks_not_to_be_disrupted(pod, now)):
        yield Permission.IGNORE_DO_NOT_DISRUPT
    if safe_to_evict == "true":
        return
    if pod.metadata.controller is None or daemon_set_of(pod) is not None:
        yield Permission.FORCE
    if _has_local_data(pod):
        yield Permission.DELETE_EMPTY_DIR_DATA


def _asks_not_to_be_disrupted(pod: Pod, now: datetime) -> bool:
    """Karpenter also takes a duration, which counts from the pod's start."""
    if not (value := pod.annotations.get(names.DO_NOT_DISRUPT, "").strip().lower()):
        return False
    try:
        return now < (pod.status.start_time or now) + duration(value)
    except ValueError:
        return value == "true"


def _has_local_data(pod: Pod) -> bool:
    disposable = {name.strip() for name in pod.annotations.get(names.SAFE_LOCAL_VOLUMES, "").split(",")}
    return any(
        volume.empty_dir is not None and not volume.empty_dir.get("medium") and volume.name not in disposable
        for volume in pod.spec.volumes
    )
