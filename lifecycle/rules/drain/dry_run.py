"""What a drain would do with a node's pods. It asks the rules that the drain itself asks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.controllers import REPLICA_SET, Workloads
from lifecycle.model.holds import DrainOptions
from lifecycle.model.objects import Node
from lifecycle.model.operation import DrainMemory
from lifecycle.model.policy import DrainRule
from lifecycle.model.selector import Selector
from lifecycle.model.text import join_truncated
from lifecycle.model.workloads import NodeWorkloads, PodDisruptionBudget
from lifecycle.rules.drain import evictions
from lifecycle.rules.drain.dips import Dip
from lifecycle.rules.drain.pod_filters import PodAction, PodDecision, budgets_of, decide_pods, rule_for
from lifecycle.rules.drain.stalls import WORKLOAD_LIMIT
from lifecycle.rules.operation.hooks import hook_blocker

SURGE, DELETE = "Surge", "Delete"
WAIT_COMPLETED = "WaitCompleted"
_LABELS_OF_ONE_POD = ("-hash", "controller-uid", "pod-name", "-index", names.DETACHED)  # or of one revision or run


class Finding(Struct, frozen=True):
    subject: str
    reason: str
    message: str  # with the remedy
    blocks: bool = False


class PodPlan(Struct, frozen=True, rename={"decision": "fate"}):
    pod: str
    decision: str
    wave: int | None
    budgets: tuple[str, ...]
    why: str


class WorkloadPlan(Struct, frozen=True, rename="camel"):
    workload: str
    replicas: int
    ready: int
    moving: int
    may_be_down: int
    fewest_ready: int
    why: str


class NodePlan(Struct, frozen=True):
    node: str
    pods: tuple[PodPlan, ...]
    findings: tuple[Finding, ...]
    workloads: tuple[WorkloadPlan, ...] = ()
    rules: tuple[DrainRule, ...] = ()  # for `spec.drain.rules`, to allow what blocks


def forecast_pods(node: Node, node_workloads: NodeWorkloads, options: DrainOptions, now: datetime) -> list[PodDecision]:
    return decide_pods(node, options, node_workloads, DrainMemory(), now)


def budgets_asked(
    decision: PodDecision, options: DrainOptions, node_workloads: NodeWorkloads
) -> tuple[PodDisruptionBudget, ...]:
    is_asked = decision.action in (PodAction.EVICT, PodAction.BLOCK) and not options.disable_eviction
    return budgets_of(decision.pod, node_workloads) if is_asked else ()


def blocker_of(decision: PodDecision, budgets: tuple[PodDisruptionBudget, ...]) -> Finding | None:
    if decision.action is PodAction.BLOCK:
        return Finding(decision.pod.key, "PodsNeedPermission", decision.why, True)
    if len(budgets) > 1:
        blocker = evictions.overlap(budgets)
        return Finding(decision.pod.key, blocker.reason, blocker.message, True)
    return None


def forecast(
    node: Node,
    decisions: Iterable[PodDecision],
    node_workloads: NodeWorkloads,
    options: DrainOptions,
    workloads: Workloads,
    dips: Sequence[Dip],
) -> NodePlan:
    decisions = sorted(decisions, key=lambda decision: (not decision.is_pending, decision.order, decision.pod.key))
    waves = sorted({decision.order for decision in decisions if decision.is_pending})
    replaced = {pod.uid for dip in dips for pod in dip.replaced_first}
    # Where a pod is replaced first, or the workload blocks, there is no more to say of its budget.
    explained = {pod.uid for dip in dips if dip.replaced_first or dip.blocker for pod in dip.pods}
    pods, subjects = [], defaultdict(list)
    for decision in decisions:
        pod, budgets = decision.pod, budgets_asked(decision, options, node_workloads)
        what: str = decision.action
        if decision.action is PodAction.EVICT:
            what = SURGE if pod.uid in replaced else DELETE if options.disable_eviction else what
        why = (
            "its replacement starts first"
            if what == SURGE
            else ""
            if decision.action is PodAction.BLOCK
            else decision.why
        )
        wave = waves.index(decision.order) + 1 if decision.is_pending else None
        pods.append(PodPlan(pod.key, what, wave, tuple(budget.key for budget in budgets), why))
        warnings = _warnings(decision, () if pod.uid in explained else budgets)
        for finding in filter(None, [blocker_of(decision, budgets), *warnings]):
            subjects[finding.reason, finding.message, finding.blocks].append(pod.key)
    findings = [Finding(join_truncated(keys, 10), *rest) for rest, keys in subjects.items()]
    findings += [*filter(None, map(finding_of, dips)), *_node_warnings(node)]
    rules = [rule_to_allow(decision, options, node_workloads, workloads) for decision in decisions if decision.needs]
    return NodePlan(node.name, tuple(pods), tuple(findings), tuple(map(_as_planned, dips)), distinct(rules))


def finding_of(dip: Dip) -> Finding | None:
    if dip.blocker:
        return Finding(dip.workload.name, WORKLOAD_LIMIT, dip.blocker, True)
    return None if dip.fewest_ready else Finding(dip.workload.name, "WorkloadDown", dip.why)


def _as_planned(dip: Dip) -> WorkloadPlan:
    workload = dip.workload
    return WorkloadPlan(
        workload.name,
        workload.replicas,
        len(workload.serving),
        len(dip.pods),
        dip.disruptions_allowed,
        dip.fewest_ready,
        dip.why,
    )


def rule_to_allow(
    decision: PodDecision, options: DrainOptions, node_workloads: NodeWorkloads, workloads: Workloads
) -> DrainRule:
    """Only the first rule that matches a pod applies, so this keeps what its present rule says."""
    pod, workload = decision.pod, workloads.get(decision.pod.workload)
    lasting = {key: value for key, value in pod.labels.items() if not key.endswith(_LABELS_OF_ONE_POD)}
    return replace(
        rule_for(pod, options, node_workloads),
        pod_selector=workload.controller.spec.selector
        if workload and workload.kind != REPLICA_SET
        else Selector(lasting),
        namespace_selector=Selector({names.NAMESPACE_NAME: pod.metadata.namespace}),
        **{permission.value: True for permission in decision.needs},
    )


def distinct(rules: Iterable[DrainRule]) -> tuple[DrainRule, ...]:
    return tuple({repr(rule): rule for rule in rules}.values())


def _warnings(decision: PodDecision, budgets: tuple[PodDisruptionBudget, ...]) -> list[Finding]:
    pod, found = decision.pod, []
    if decision.action is PodAction.WAIT:
        return [
            Finding(pod.key, WAIT_COMPLETED, "a drain waits for it to finish, and a roll skips its node until then")
        ]
    if decision.action is not PodAction.EVICT:
        return []
    if len(budgets) == 1 and not (budget := budgets[0]).disruptions_allowed and not evictions.goes_free(pod, budget):
        blocker, status = evictions.no_room(pod, budget), budget.status
        if budget.never_allows and (by_operator := evictions.operator_blocker(pod, budget)):
            found.append((by_operator.reason, by_operator.message))
        elif budget.never_allows:
            found.append((blocker.reason, f"{blocker.message} (unless its operator relaxes it on seeing the cordon)"))
        elif pod.is_ready and budget.is_current:
            healthy = f"{status.current_healthy} of {status.expected_pods} pods are healthy"
            found.append(
                ("WorkloadUnhealthy", f"budget {budget.key} has no room, as only {healthy}; fix the others first")
            )
        else:
            found.append((blocker.reason, blocker.message))
    if pod.is_nodelife:
        found.append(("OwnPod", "part of nodelife, so it goes last; the drain pauses unless a replica runs elsewhere"))
    if pod.metadata.controller and pod.ignores_cordon:
        found.append(("ToleratesCordon", "tolerates the cordon; a replacement that comes back here is left in place"))
    return [Finding(pod.key, reason, message) for reason, message in found]


def _node_warnings(node: Node) -> list[Finding]:
    found = []
    if node.is_silent:
        message = "its kubelet is silent, so no pod will finish stopping; bring it back or terminate the node"
        found.append(Finding(node.name, "NodeUnreachable", message))
    if blocker := hook_blocker(node, names.PRE_DRAIN_HOOK):
        found.append(Finding(node.name, blocker.reason, blocker.message))
    return found
