"""How a drain request stands, and how that is put into words."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from lifecycle.model.audit import Actor
from lifecycle.model.holds import DrainOptions
from lifecycle.model.marks import DrainState
from lifecycle.model.operation import Wait
from lifecycle.model.text import count, some
from lifecycle.model.workloads import Pod

OWN_REQUEST = "operation"  # the key of an automatic operation's drain; a holder's is its annotation
MOST_LINES = 6
MOST_NAMES = 10
_ROUTINE = ("Evicting", "PodsTerminating", "LaterWave")


class Request(Struct, frozen=True):
    key: str
    digest: str
    actor: Actor
    options: DrainOptions | None  # None if it cannot be read
    problem: str = ""
    held_by: Wait | None = None  # a safety check. Its clock does not run meanwhile

    @property
    def id(self) -> str:
        return f"{self.key}={self.digest}"

    @property
    def is_for_all_pods(self) -> bool:
        return self.options is not None and self.options.pod_selector.is_empty


class Verdict(Struct, frozen=True):
    request: Request
    state: DrainState
    wait: Wait
    left: int = 0
    is_given_up: bool = False  # every pod left was evicted, but its kubelet will never say so
    is_vacated: bool = False  # no pod here must still serve, so the node may leave the load balancers
    is_futile: bool = False  # the node's own pods keep it from being emptied, for long or for good


def summary(headline: str, notes: Iterable[tuple[Pod, Wait]]) -> Wait:
    """One wait for many pods: the most serious reason, and a line for each distinct cause."""
    pods_by_wait: dict[Wait, list[str]] = defaultdict(list)
    for pod, wait in notes:
        pods_by_wait[wait].append(pod.key)
    ordered = sorted(
        pods_by_wait, key=lambda wait: (not wait.is_stuck, wait.reason in _ROUTINE, wait.reason, wait.message)
    )
    lines = [f"* {some(pods_by_wait[wait], MOST_NAMES)}: {wait.message}" for wait in ordered[:MOST_LINES]]
    if others := sum(len(pods_by_wait[wait]) for wait in ordered[MOST_LINES:]):
        lines.append(f"* and {count(others, 'more pod')}")
    first = ordered[0] if ordered else Wait("", "")
    return Wait(first.reason, "\n".join([headline, *lines]), first.is_stuck)


def most_pressing(verdicts: Iterable[Verdict]) -> Verdict:
    order = [
        DrainState.UNREACHABLE,
        DrainState.BLOCKED,
        DrainState.DRAINING,
        DrainState.EVACUATING,
        DrainState.WAITING,
        DrainState.TIMED_OUT,
        DrainState.INVALID,
        DrainState.DRAINED,
    ]
    return min(verdicts, key=lambda verdict: (order.index(verdict.state), -verdict.left))
