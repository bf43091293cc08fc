"""Some providers drain a node again before they end its machine, and know nothing of our rules."""

from collections.abc import Iterable, Iterator

from lifecycle.model import names
from lifecycle.model.objects import Taint
from lifecycle.model.policy import Behavior
from lifecycle.model.provider import Provider, SecondDrain
from lifecycle.model.text import choice
from lifecycle.model.workloads import NodeWorkloads, Pod
from lifecycle.rules.drain.dry_run import Finding
from lifecycle.rules.drain.pod_filters import PodAction, PodDecision, budgets_of, daemon_set_of

REASON = "SecondDrain"


def second_drain_blockers(
    provider: Provider | None, decisions: Iterable[PodDecision], node_workloads: NodeWorkloads
) -> Iterator[Finding]:
    """The pods that we would leave, and that it would wait for without end."""
    if provider is None or (drain := provider.capabilities.second_drain) is None:
        return
    for pod in (one.pod for one in decisions if one.action is PodAction.STAY and _is_evicted(one.pod, drain)):
        shut = [f"budget {one.key} never allows that" for one in budgets_of(pod, node_workloads) if one.never_allows]
        is_marked = drain.heeds_do_not_disrupt and pod.annotations.get(names.DO_NOT_DISRUPT) == "true"
        if whys := [*shut, *[f"it is marked {names.DO_NOT_DISRUPT}"] * is_marked]:
            message = f"we leave it, but {drain.by} would wait to evict it, and {whys[0]}; {_remedy(drain)}"
            yield Finding(pod.key, REASON, message, True)


def _is_evicted(pod: Pod, drain: SecondDrain) -> bool:
    if pod.is_finished or pod.is_deleting or names.MIRROR_POD in pod.annotations:
        return False
    if drain.taint:
        return not pod.spec.tolerates(Taint(drain.taint, "NoSchedule"))
    is_labelled = drain.heeds_drain_label and choice(Behavior, pod.labels.get(names.DRAIN_LABEL, "")) is Behavior.SKIP
    return not is_labelled and daemon_set_of(pod) is None


def _remedy(drain: SecondDrain) -> str:
    if drain.taint:
        return f"let the pod tolerate {drain.taint}"
    return f"label the pod {names.DRAIN_LABEL}=skip" if drain.heeds_drain_label else "relax the budget"
