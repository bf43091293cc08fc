"""How far a drain would take each workload down, and which workloads would keep it from ending."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from lifecycle.model.controllers import Workload, Workloads
from lifecycle.model.holds import DrainOptions
from lifecycle.model.objects import Node
from lifecycle.model.operation import Blocker
from lifecycle.model.text import count, join_truncated
from lifecycle.model.volumes import LocalVolume
from lifecycle.model.workloads import NodeWorkloads, Pod
from lifecycle.rules.drain import replace_first
from lifecycle.rules.drain.pod_filters import PodAction, PodDecision, budgets_of
from lifecycle.rules.drain.shortage import describe_unready
from lifecycle.rules.drain.stalls import ALLOW_DOWNTIME, WORKLOAD_LIMIT
from lifecycle.rules.drain.workload_limits import fewest_ready, serves_a_workload


class Taken(Struct, frozen=True):
    pods: int = 0
    pinned: int = 0  # of those, the ones that can run on no other node


class Dip(Struct, frozen=True):
    workload: Workload
    pods: tuple[Pod, ...]  # those that serve on this node
    taken: Taken  # by this node and those before it
    disruptions_allowed: int  # how many of its pods may be down at once
    replaced_first: tuple[Pod, ...]
    why: str  # it goes down, or else how its pods move
    blocker: str

    @property
    def fewest_ready(self) -> int:
        return len(self.workload.serving) - min(self.disruptions_allowed, self.taken.pods)


def moving(node: Node, decisions: Iterable[PodDecision]) -> dict[str, list[PodDecision]]:
    """The serving pods that would have to leave, by workload."""
    found = defaultdict(list)
    for decision in decisions:
        if decision.action in (PodAction.EVICT, PodAction.BLOCK) and serves_a_workload(decision.pod, node):
            found[decision.pod.workload].append(decision)
    return found


def staying(node: Node, decisions: Iterable[PodDecision], node_workloads: NodeWorkloads) -> dict[str, list[Pod]]:
    """The serving pods that a drain leaves, and that neither a budget nor the user's permission covers, by workload."""
    found = defaultdict(list)
    for pod in (decision.pod for decision in decisions if not decision.is_pending and not decision.allows_downtime):
        if serves_a_workload(pod, node) and not budgets_of(pod, node_workloads):
            found[pod.workload].append(pod)
    return found


def outages(left: Mapping[str, list[Pod]], workloads: Workloads) -> list[tuple[Pod, Blocker]]:
    """Those of the pods that stay whose workload would go below its limit if the machine went down."""
    found = []
    for name, pods in left.items():
        if workload := workloads[name]:
            fewest = fewest_ready(workload, is_budgeted=False, can_replace=False)
            if len(workload.serving - {pod.uid for pod in pods}) < fewest:
                limit = f"{workload.name} must keep {fewest} of {workload.replicas} pods Ready"
                message = f"{limit}; move them, or {ALLOW_DOWNTIME}"
                found += [(pod, Blocker(WORKLOAD_LIMIT, message, True)) for pod in pods]
    return found


def dips_of(
    node: Node,
    decisions: Iterable[PodDecision],
    options: DrainOptions,
    node_workloads: NodeWorkloads,
    workloads: Workloads,
    volumes: Iterable[LocalVolume],
    earlier: Mapping[str, Taken] | None = None,
) -> Iterator[Dip]:
    """`earlier` is what the nodes that are drained before this one, and stay so, take from each workload."""
    local_claims = {volume.claim for volume in volumes}
    for name, own in moving(node, decisions).items():
        if workload := workloads[name]:
            before = (earlier or {}).get(workload.name, Taken())
            pinned = sum(one.pod.spec.is_pinned_to(node) or not local_claims.isdisjoint(one.pod.claims) for one in own)
            yield _dip(
                node, own, Taken(before.pods + len(own), before.pinned + pinned), workload, options, node_workloads
            )


def _dip(
    node: Node,
    own: list[PodDecision],
    taken: Taken,
    workload: Workload,
    options: DrainOptions,
    node_workloads: NodeWorkloads,
) -> Dip:
    first, pods, serving = own[0], tuple(decision.pod for decision in own), len(workload.serving)
    budgets = () if options.disable_eviction else budgets_of(first.pod, node_workloads)
    obstacle = replace_first.obstacle(first, node, workload, node_workloads.budgets)
    fewest = 0 if first.allows_downtime else fewest_ready(workload, is_budgeted=bool(budgets), can_replace=not obstacle)
    disruptions_allowed = max(0, min([serving - fewest, *(budget.disruptions_allowed for budget in budgets)]))
    replaced = () if obstacle else pods[disruptions_allowed : disruptions_allowed + replace_first.max_surge(workload)]

    why = f"{count(len(replaced), 'pod')} replaced first" if replaced else ""
    if serving and min(disruptions_allowed, taken.pods) >= serving:
        allowed = "downtime is allowed" if first.allows_downtime else obstacle
        why = f"down until {'its node is back' if taken.pinned else 'a new pod is Ready elsewhere'}, as {allowed}"
    elif disruptions_allowed < len(pods) and not replaced:
        why = f"each pod waits for the last to be replaced, as {obstacle}"

    # An operator may open its budget on seeing the cordon, and another operation brings back what it took.
    may_open = bool(workload.disruptors) or any(budget.never_allows for budget in budgets)
    way_out = f"relax budget {budgets[0].key}" if budgets else ALLOW_DOWNTIME
    blocker = ""
    if (
        not may_open
        and not disruptions_allowed
        and workload.is_short
        and (obstacle or any(one.is_unmet for one in budgets))
    ):
        lacking = join_truncated(map(describe_unready, workload.unready)) or "a pod is missing"
        cannot = f", and none can be replaced first, as {obstacle}" if obstacle else ""
        blocker = f"only {serving} of {workload.replicas} pods are Ready ({lacking}){cannot}; fix that, or {way_out}"
    elif not may_open and taken.pinned > disruptions_allowed:
        where = "this node" if taken.pods == len(pods) else "this node or those before it"
        pinned = f"{count(taken.pinned, 'pod')} can run only on {where}"
        blocker = f"{pinned}, and only {disruptions_allowed} may be down; {way_out}"
    return Dip(workload, pods, taken, disruptions_allowed, replaced, why, blocker)
