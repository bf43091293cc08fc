"""How a drain request stands, and how that is put into words."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from lifecycle.model.audit import Actor
from lifecycle.model.holds import DrainOptions
from lifecycle.model.marks import DrainState
from lifecycle.model.operation import Blocker
from lifecycle.model.text import count, join_truncated
from lifecycle.model.workloads import Pod

OWN_REQUEST = "operation"  # the key of an automatic operation's drain; a holder's is its annotation
MOST_LINES = 6
MOST_NAMES = 10
_ROUTINE = ("Evicting", "PodsTerminating", "LaterWave")


class DrainRequest(Struct, frozen=True):
    key: str
    digest: str
    actor: Actor
    options: DrainOptions | None  # None if it cannot be read
    problem: str = ""
    deadline: datetime | None = None  # when the machine goes, whatever we do
    held_by: Blocker | None = None  # a safety check. Its clock does not run meanwhile

    @property
    def id(self) -> str:
        return f"{self.key}={self.digest}"

    @property
    def is_for_all_pods(self) -> bool:
        return self.options is not None and self.options.pod_selector.is_empty


class DrainStatus(Struct, frozen=True):
    request: DrainRequest
    state: DrainState
    blocker: Blocker
    left: int = 0
    is_given_up: bool = False  # every pod left was evicted, but its kubelet will never say so
    is_vacated: bool = False  # no pod here must still serve, so the node may leave the load balancers
    is_futile: bool = False  # the node's own pods keep it from being emptied, for long or for good


def summary(headline: str, notes: Iterable[tuple[Pod, Blocker]]) -> Blocker:
    """One wait for many pods: the most serious reason, and a line for each distinct cause."""
    pods_by_wait: dict[Blocker, list[str]] = defaultdict(list)
    for pod, blocker in notes:
        pods_by_wait[blocker].append(pod.key)
    ordered = sorted(
        pods_by_wait,
        key=lambda blocker: (not blocker.is_stuck, blocker.reason in _ROUTINE, blocker.reason, blocker.message),
    )
    lines = [
        f"* {join_truncated(pods_by_wait[blocker], MOST_NAMES)}: {blocker.message}" for blocker in ordered[:MOST_LINES]
    ]
    if others := sum(len(pods_by_wait[blocker]) for blocker in ordered[MOST_LINES:]):
        lines.append(f"* and {count(others, 'more pod')}")
    first = ordered[0] if ordered else Blocker("", "")
    return Blocker(first.reason, "\n".join([headline, *lines]), first.is_stuck)


def most_pressing(statuses: Iterable[DrainStatus]) -> DrainStatus:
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
    return min(statuses, key=lambda status: (order.index(status.state), -status.left))
