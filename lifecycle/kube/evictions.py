"""Asking for pods to be removed, and telling the answers apart."""

import threading
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor, wait

from lifecycle.kube import paths
from lifecycle.kube.api import Api, Json
from lifecycle.kube.errors import ApiError, UnreachableError
from lifecycle.kube.node_workloads import in_parallel
from lifecycle.model.effects import Evict, Removal, Removed
from lifecycle.model.operation import Refused
from lifecycle.model.workloads import Pod

PARALLEL_EVICTIONS = 32  # controllers begin to replace the first pods at once, and compete for the server
CONFLICT_SECONDS = 0.5  # the server sleeps this long when the controller has written a budget during an eviction


def pod_path(pod: Pod) -> str:
    return paths.of(paths.PODS, pod.name, pod.metadata.namespace)


def remove_all(api: Api, effect: Evict, stop_at: float) -> tuple[list[Removed], list[Removal]]:
    """In parallel across budgets and one by one within each. Returns the answers, and the calls that got none.

    No call begins after `stop_at`, by the monotonic clock.
    """
    lanes: dict[str, list[Removal]] = defaultdict(list)
    for removal in effect.removals:
        lanes[removal.budgets[0].uid if removal.budgets else removal.pod.uid].append(removal)
    ordered = sorted(lanes.values(), key=lambda lane: not lane[0].budgets)
    with ThreadPoolExecutor(PARALLEL_EVICTIONS) as callers:
        asking = _Round(api, None if effect.one_at_a_time else callers, stop_at)
        in_parallel(asking.run_lane, ordered, 1 if effect.one_at_a_time else PARALLEL_EVICTIONS)
    for call in asking.calls:
        call.result()
    return asking.answers, asking.unanswered


class _Round:
    def __init__(self, api: Api, callers: ThreadPoolExecutor | None, stop_at: float) -> None:
        self.answers: list[Removed] = []
        self.unanswered: list[Removal] = []
        self.calls: list[Future[None]] = []
        self._api, self._callers = api, callers
        self._stop_at = stop_at
        self._quickest = CONFLICT_SECONDS / 5

    def run_lane(self, lane: list[Removal]) -> None:
        """A call that takes far longer than the others is sleeping after a conflict, and the next need not wait."""
        has_no_room = threading.Event()
        for removal in lane:
            if self._callers is None or removal is lane[-1]:
                self._ask(removal, has_no_room)
            else:
                self.calls.append(call := self._callers.submit(self._ask, removal, has_no_room))
                wait([call], timeout=3 * self._quickest + CONFLICT_SECONDS / 10)

    def _ask(self, removal: Removal, has_no_room: threading.Event) -> None:
        if has_no_room.is_set() or (began := time.monotonic()) > self._stop_at:
            return
        try:
            answer = remove(self._api, removal)
        except UnreachableError:
            self.unanswered.append(removal)
            self._stop_at = 0
            return
        if answer is None:
            return
        self.answers.append(answer)
        self._quickest = min(self._quickest, time.monotonic() - began)
        if answer.refused is Refused.THROTTLED:
            self._stop_at = 0
        if answer.refused in (Refused.BUDGET, Refused.STALE_BUDGET) and removal.spends_budget:
            has_no_room.set()


def remove(api: Api, removal: Removal) -> Removed | None:
    """None if the pod has changed, and needs another look.

    The server also accepts the eviction of a pod that is going already, which must not pass for our doing. A version
    rules that out at no cost, but not under a budget: the server spends the room before it looks at the version.
    """
    if not removal.budgets and ((answer := _ask(api, removal, if_unchanged=True)) or removal.if_unchanged):
        return answer
    try:
        present = api.find(pod_path(removal.pod), Pod)
    except ApiError as error:
        return _refusal(removal, error)
    if present is None or present.uid != removal.pod.uid or present.is_deleting:
        return Removed(removal)
    return _ask(api, removal, if_unchanged=False) if present.is_finished == removal.pod.is_finished else None


def _ask(api: Api, removal: Removal, *, if_unchanged: bool) -> Removed | None:
    pod = removal.pod
    options: Json = {"preconditions": {"uid": pod.uid}}
    if if_unchanged:
        options["preconditions"]["resourceVersion"] = pod.metadata.resource_version
    if removal.grace_seconds is not None:
        options["gracePeriodSeconds"] = removal.grace_seconds
    metadata = {"name": pod.name, "namespace": pod.metadata.namespace}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
    try:
        if removal.delete:
            api.call("DELETE", pod_path(pod), body=options)
        else:
            api.call("POST", pod_path(pod) + "/eviction", body=eviction)
    except ApiError as error:
        has_changed = if_unchanged and error.code == 409 and "ResourceVersion in " in error.message
        return None if has_changed else _refusal(removal, error)
    return Removed(removal, is_accepted=True)


def _refusal(removal: Removal, error: ApiError) -> Removed:
    message = " ".join([error.message, *(cause.message for cause in error.causes)])
    return Removed(removal, refused=classify(error), message=message, retry_after=error.retry_after)


def classify(error: ApiError) -> Refused | None:
    """None if the pod that we meant is gone. Where the server gives no cause, its fixed wording is all there is."""
    causes = {cause.reason for cause in error.causes}
    if "denied the request" in error.message or "denied request" in error.message:  # a webhook may pick any code
        return Refused.DENIED
    if "DisruptionBudget" in causes:
        return Refused.STALE_BUDGET if error.retry_after else Refused.BUDGET
    if "NamespaceTerminating" in causes:
        return Refused.NAMESPACE_TERMINATING
    if error.code == 404 or (error.code == 409 and "UID in " in error.message):
        return None
    if error.code == 429:
        return Refused.THROTTLED
    if error.code == 500 and "more than one PodDisruptionBudget" in error.message:
        return Refused.OVERLAP
    if error.code == 403:
        return Refused.STALE_BUDGET if "DisruptedPods" in error.message else Refused.FORBIDDEN
    return Refused.ERROR
