"""Whether to ask for a pod's eviction now, and what to remember of the answer."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from lifecycle.model.audit import Action, Actor, Transition
from lifecycle.model.effects import DetachAnswer, Removal, Removed
from lifecycle.model.holds import DrainOptions
from lifecycle.model.operation import Blocker, DrainMemory, Refusal, Refused
from lifecycle.model.text import join_truncated
from lifecycle.model.work import NODE
from lifecycle.model.workloads import Pod, PodDisruptionBudget

LONGEST_BACKOFF = 30
# Some operators keep a budget at zero and move the pod when they see an eviction being asked for.
PROBE_INTERVAL = timedelta(minutes=5)
_ABOUT_BUDGETS = (Refused.BUDGET, Refused.STALE_BUDGET, Refused.OVERLAP)
_MAY_BE_FORCED = (Refused.BUDGET, Refused.OVERLAP, Refused.DENIED)

_OUTCOMES = {
    Action.EVICT: "Evicted",
    Action.DELETE_POD: "Deleted",
    Action.CLEAR: "Cleared",
    Action.DETACH: "Detached",
    Action.REATTACH: "Reattached",
}
_BUILT_IN = ("v1", "apps/v1", "batch/v1")

EVICTING = Blocker("Evicting", "being evicted")
NEVER_ALLOWS, UNHEALTHY = "BudgetNeverAllows", "WorkloadUnhealthy"
BY_A_BUDGET = (Refused.BUDGET, Refused.OVERLAP, NEVER_ALLOWS, UNHEALTHY)
DISRUPTION_TARGET, BY_EVICTION = "DisruptionTarget", "EvictionByEvictionAPI"


class Choice(Struct, frozen=True):
    blocker: Blocker
    removal: Removal | None = None
    again_at: datetime | None = None
    queued_on: str | None = None


class Asker(Struct, frozen=True):
    actor: Actor
    options: DrainOptions
    started_at: datetime
    deadline: datetime | None = None
    forced_since: datetime | None = None


def choose(
    pod: Pod,
    budgets: tuple[PodDisruptionBudget, ...],
    disruptions_allowed: int,
    refusal: Refusal | None,
    asker: Asker,
    now: datetime,
) -> Choice:
    """`room` is what is left in the pod's budget after the pods chosen before it."""
    removal = Removal(pod, asker.actor, budgets, grace_seconds=asker.options.grace_period_seconds)
    if asker.forced_since and refusal and refusal.kind in _MAY_BE_FORCED:
        if refusal.of_delete and now < refusal.retry_at:
            return Choice(_refused(refusal, pod, budgets), again_at=refusal.retry_at)
        # Only a refusal after the deadline justifies force, so an older one is asked again first.
        return Choice(EVICTING, replace(removal, delete=refusal.at >= asker.forced_since))
    if refusal and now < refusal.retry_at and not _may_have_changed(refusal, budgets):
        return Choice(_refused(refusal, pod, budgets), again_at=refusal.retry_at)
    asking = _refused(refusal, pod, budgets) if refusal and refusal.kind not in _ABOUT_BUDGETS else EVICTING
    if asker.options.disable_eviction:
        return Choice(asking, replace(removal, delete=True))
    if not budgets or asker.forced_since:
        return Choice(asking, removal)
    if len(budgets) > 1:
        return Choice(overlap(budgets))
    budget = budgets[0]
    if goes_free(pod, budget):
        return Choice(asking, removal)
    if disruptions_allowed > 0:
        return Choice(asking, replace(removal, spends_budget=True), queued_on=budget.key)
    if budget.never_allows:
        was_probed = refusal and refusal.kind is Refused.BUDGET and now < refusal.at + PROBE_INTERVAL
        return Choice(no_room(pod, budget) if asking is EVICTING else asking, None if was_probed else removal)
    return Choice(no_room(pod, budget), queued_on=budget.key)


def goes_free(pod: Pod, budget: PodDisruptionBudget) -> bool:
    """The API server lets an unready pod go without spending the budget, in these two cases."""
    status = budget.status
    always = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
    return not pod.is_ready and (always or status.current_healthy >= status.desired_healthy > 0)


def overlap(budgets: tuple[PodDisruptionBudget, ...]) -> Blocker:
    both = join_truncated((budget.key for budget in budgets), 5)
    return Blocker(
        Refused.OVERLAP, f"covered by several budgets ({both}), which Kubernetes refuses; keep only one", True
    )


def no_room(pod: Pod, budget: PodDisruptionBudget) -> Blocker:
    status = budget.status
    if not budget.is_current:
        return Blocker(Refused.STALE_BUDGET, f"waiting for the controller manager to catch up with budget {budget.key}")
    if budget.never_allows:
        remedy = "waiting alone will not help; relax the budget or add a replica"
        return Blocker(
            NEVER_ALLOWS, f"budget {budget.key} allows no disruption with every pod healthy, so {remedy}", True
        )
    if not pod.is_ready:
        return Blocker(
            UNHEALTHY,
            f"not Ready, and its workload is already unhealthy ({status.current_healthy} of {status.desired_healthy} "
            f"needed); fix it, or set unhealthyPodEvictionPolicy: AlwaysAllow on budget {budget.key}",
        )
    return Blocker(Refused.BUDGET, f"waiting for room in budget {budget.key}, which comes when a replacement is Ready")


def operator_blocker(pod: Pod, budget: PodDisruptionBudget) -> Blocker | None:
    """What to say of a budget that allows nothing, if an operator looks after it or its pod."""
    custom = (owner for owner in pod.metadata.owner_references if owner.api_version not in _BUILT_IN)
    if (owner := next(iter((*budget.metadata.owner_references, *custom)), None)) is None:
        return None
    operator = f"the operator of {owner.kind} {owner.name}"
    return Blocker("Operator", f"budget {budget.key} allows no disruption until {operator} opens it or moves the pod")


def _refused(refusal: Refusal, pod: Pod, budgets: tuple[PodDisruptionBudget, ...]) -> Blocker:
    match refusal.kind:
        case Refused.BUDGET | Refused.STALE_BUDGET if len(budgets) == 1:
            return no_room(pod, budgets[0])
        case Refused.THROTTLED:
            return Blocker(refusal.kind, "the API server is throttling nodelife, which has slowed down")
        case Refused.FORBIDDEN:
            return Blocker(refusal.kind, f"{refusal.message}; grant nodelife that permission", True)
        case Refused.NAMESPACE_TERMINATING:
            return Blocker(refusal.kind, "its namespace is being deleted, which will remove it")
        case _:
            return Blocker(refusal.kind, f"eviction refused: {refusal.message}", refusal.kind is Refused.OVERLAP)


def _versions(budgets: Iterable[PodDisruptionBudget]) -> str:
    return ",".join(budget.metadata.resource_version for budget in budgets)


def _may_have_changed(refusal: Refusal, budgets: tuple[PodDisruptionBudget, ...]) -> bool:
    return refusal.kind in _ABOUT_BUDGETS and refusal.budgets_seen != _versions(budgets)


def remember(memory: DrainMemory, answers: Iterable[Removed], pods: Iterable[Pod], now: datetime) -> DrainMemory:
    evicted, refusals, generations = set(memory.evicted), dict(memory.refusals), dict(memory.first_generation)
    for answer in answers:
        pod = answer.removal.pod
        if answer.refused:
            refusals[pod.uid] = _refusal(answer, answer.refused, refusals.get(pod.uid), now)
            continue
        evicted.add(pod.uid)
        refusals.pop(pod.uid, None)
        if (owner := pod.metadata.controller) and owner.uid not in generations and not pod.is_finished:
            siblings = (other for other in pods if other.metadata.controller == owner)
            generations[owner.uid] = frozenset(sibling.uid for sibling in siblings)
    memory = replace(memory, has_taken_pods=memory.has_taken_pods or bool(evicted))
    return replace(memory, evicted=frozenset(evicted), refusals=refusals, first_generation=generations)


def remember_detachments(memory: DrainMemory, answers: Iterable[DetachAnswer], now: datetime) -> DrainMemory:
    refusals = dict(memory.detach_refusals)
    for answer in answers:
        name = answer.detachment.workload.name
        if answer.is_accepted:
            refusals.pop(name, None)
        elif answer.refused:
            attempts = earlier.attempts + 1 if (earlier := memory.detach_refusals.get(name)) else 1
            message = f"the API server refuses to detach it for a replacement ({answer.message[:500]})"
            refusals[name] = Refusal(
                answer.refused, message, now, now + timedelta(seconds=_backoff(attempts)), attempts
            )
    return replace(memory, detach_refusals=refusals)


def _backoff(attempts: int) -> int:
    return min(1 << min(attempts - 1, 10), LONGEST_BACKOFF)


def _refusal(answer: Removed, kind: Refused, earlier: Refusal | None, now: datetime) -> Refusal:
    attempts = earlier.attempts + 1 if earlier else 1
    budgets = answer.removal.budgets
    # A budget that we know of tells us when it changes, so there is no need to keep asking.
    seconds = LONGEST_BACKOFF if kind is Refused.BUDGET and budgets else _backoff(attempts)
    retry_at = now + timedelta(seconds=max(seconds, answer.retry_after or 0))
    return Refusal(kind, answer.message[:500], now, retry_at, attempts, _versions(budgets), answer.removal.delete)


def pod_row(pod: Pod, node_uid: str, action: Action, actor: Actor, **detail: str) -> Transition:
    dedupe = f"{action}:{pod.uid}"
    if action in (Action.DETACH, Action.REATTACH):  # these can happen to a pod more than once
        detail["resource_version"] = pod.metadata.resource_version
        dedupe += f":{pod.metadata.resource_version}"
    return Transition(
        NODE,
        pod.spec.node_name,
        node_uid,
        action,
        actor,
        pod.status.phase,
        _OUTCOMES[action],
        detail={"pod": pod.key, "pod_uid": pod.uid, "workload": pod.workload, **detail},
        dedupe=dedupe,
    )
