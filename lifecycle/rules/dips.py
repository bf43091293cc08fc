"""How far a drain would take each workload down, and which workloads would keep it from ending."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from lifecycle.model.controllers import Workload, Workloads
from lifecycle.model.holds import DrainOptions
from lifecycle.model.objects import Node
from lifecycle.model.operation import Wait
from lifecycle.model.text import count, some
from lifecycle.model.volumes import LocalVolume
from lifecycle.model.workloads import Contents, Pod
from lifecycle.rules import replace_first
from lifecycle.rules.fates import Fate, Treatment, budgets_of
from lifecycle.rules.shortage import describe_unready
from lifecycle.rules.stalls import ALLOW_DOWNTIME, WORKLOAD_LIMIT
from lifecycle.rules.workload_limits import fewest_ready, serves_a_workload


class Taken(Struct, frozen=True):
    pods: int = 0
    pinned: int = 0  # of those, the ones that can run on no other node


class Dip(Struct, frozen=True):
    workload: Workload
    pods: tuple[Pod, ...]  # those that serve on this node
    taken: Taken  # by this node and those before it
    room: int  # how many of its pods may be down at once
    replaced_first: tuple[Pod, ...]
    why: str  # it goes down, or else how its pods move
    blocker: str

    @property
    def fewest_ready(self) -> int:
        return len(self.workload.serving) - min(self.room, self.taken.pods)


def moving(node: Node, fates: Iterable[Fate]) -> dict[str, list[Fate]]:
    """The serving pods that would have to leave, by workload."""
    found = defaultdict(list)
    for fate in fates:
        if fate.treatment in (Treatment.EVICT, Treatment.BLOCK) and serves_a_workload(fate.pod, node):
            found[fate.pod.workload].append(fate)
    return found


def staying(node: Node, fates: Iterable[Fate], contents: Contents) -> dict[str, list[Pod]]:
    """The serving pods that a drain leaves, and that neither a budget nor the user's permission covers, by workload."""
    found = defaultdict(list)
    for pod in (fate.pod for fate in fates if not fate.is_pending and not fate.allows_downtime):
        if serves_a_workload(pod, node) and not budgets_of(pod, contents):
            found[pod.workload].append(pod)
    return found


def outages(left: Mapping[str, list[Pod]], workloads: Workloads) -> list[tuple[Pod, Wait]]:
    """Those of the pods that stay whose workload would go below its limit if the machine went down."""
    found = []
    for name, pods in left.items():
        if workload := workloads[name]:
            fewest = fewest_ready(workload, is_budgeted=False, can_replace=False)
            if len(workload.serving - {pod.uid for pod in pods}) < fewest:
                limit = f"{workload.name} must keep {fewest} of {workload.replicas} pods Ready"
                message = f"{limit}; move them, or {ALLOW_DOWNTIME}"
                found += [(pod, Wait(WORKLOAD_LIMIT, message, True)) for pod in pods]
    return found


def dips_of(
    node: Node,
    fates: Iterable[Fate],
    options: DrainOptions,
    contents: Contents,
    workloads: Workloads,
    volumes: Iterable[LocalVolume],
    earlier: Mapping[str, Taken] | None = None,
) -> Iterator[Dip]:
    """`earlier` is what the nodes that are drained before this one, and stay so, take from each workload."""
    local_claims = {volume.claim for volume in volumes}
    for name, own in moving(node, fates).items():
        if workload := workloads[name]:
            before = (earlier or {}).get(workload.name, Taken())
            pinned = sum(one.pod.spec.is_pinned_to(node) or not local_claims.isdisjoint(one.pod.claims) for one in own)
            yield _dip(node, own, Taken(before.pods + len(own), before.pinned + pinned), workload, options, contents)


def _dip(
    node: Node, own: list[Fate], taken: Taken, workload: Workload, options: DrainOptions, contents: Contents
) -> Dip:
    first, pods, serving = own[0], tuple(fate.pod for fate in own), len(workload.serving)
    budgets = () if options.disable_eviction else budgets_of(first.pod, contents)
    obstacle = replace_first.obstacle(first, node, workload, contents.budgets)
    fewest = 0 if first.allows_downtime else fewest_ready(workload, is_budgeted=bool(budgets), can_replace=not obstacle)
    room = max(0, min([serving - fewest, *(budget.room for budget in budgets)]))
    replaced = () if obstacle else pods[room : room + replace_first.max_surge(workload)]

    why = f"{count(len(replaced), 'pod')} replaced first" if replaced else ""
    if serving and min(room, taken.pods) >= serving:
        allowed = "downtime is allowed" if first.allows_downtime else obstacle
        why = f"down until {'its node is back' if taken.pinned else 'a new pod is Ready elsewhere'}, as {allowed}"
    elif room < len(pods) and not replaced:
        why = f"each pod waits for the last to be replaced, as {obstacle}"

    # An operator may open its budget on seeing the cordon, and another operation brings back what it took.
    may_open = bool(workload.disruptors) or any(budget.never_allows for budget in budgets)
    way_out = f"relax budget {budgets[0].key}" if budgets else ALLOW_DOWNTIME
    blocker = ""
    if not may_open and not room and workload.is_short and (obstacle or any(one.is_unmet for one in budgets)):
        lacking = some(map(describe_unready, workload.unready)) or "a pod is missing"
        cannot = f", and none can be replaced first, as {obstacle}" if obstacle else ""
        blocker = f"only {serving} of {workload.replicas} pods are Ready ({lacking}){cannot}; fix that, or {way_out}"
    elif not may_open and taken.pinned > room:
        where = "this node" if taken.pods == len(pods) else "this node or those before it"
        blocker = f"{count(taken.pinned, 'pod')} can run only on {where}, and only {room} may be down; {way_out}"
    return Dip(workload, pods, taken, room, replaced, why, blocker)
