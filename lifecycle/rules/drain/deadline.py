"""The turns of pods whose machine goes at a deadline. None that is blocked holds up another."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from lifecycle.model.operation import Blocker
from lifecycle.model.workloads import Pod
from lifecycle.rules.drain.evictions import EVICTING, Asker
from lifecycle.rules.drain.pod_filters import PodAction, PodDecision

MARGIN = timedelta(seconds=2)  # for our two requests, and for the kubelet to hear of them

Handle = Callable[[PodDecision, int, Asker], Blocker]


def last_moment(pod: Pod, deadline: datetime) -> datetime:
    """Any later, and it would not have all of its grace period."""
    return deadline - timedelta(seconds=pod.spec.termination_grace_period_seconds) - MARGIN


def handled(
    pending: list[PodDecision], asker: Asker, deadline: datetime, now: datetime, handle: Handle
) -> Iterator[tuple[Pod, Blocker]]:
    """A later wave waits only for pods that are on their way out."""
    wave: int | None = None
    for decision in sorted(pending, key=lambda one: one.order):
        if (since := last_moment(decision.pod, deadline)) <= now and decision.action is not PodAction.LEAVING:
            forced = replace(asker, forced_since=since)
            yield decision.pod, handle(replace(decision, action=PodAction.EVICT), decision.order, forced)
            continue
        note = handle(decision, decision.order if wave is None else wave, asker)
        if wave is None and (decision.action is PodAction.LEAVING or note == EVICTING):
            wave = decision.order
        yield decision.pod, note
