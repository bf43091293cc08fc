"""A rough answer to whether evicted pods would fit on the other nodes."""

import functools
import operator
import string
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from lifecycle.model.objects import Node
from lifecycle.model.workloads import Pod

IGNORED = "affinity between pods, topology spread, volumes, host ports, init containers, preemption and autoscalers"
FIRST_LOOK = 8  # nodes whose pods are read before all the others' are
_SUFFIXES = {suffix: 1000.0**power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
_SUFFIXES |= {f"{prefix}i": 1024.0**power for power, prefix in enumerate("KMGTPE", 1)}


@functools.cache
def millis_of(quantity: str) -> int:
    """As the API server writes it. An exponent may have any size, and no node has more than 1e30."""
    number = quantity.rstrip(string.ascii_letters)
    return round(min(float(number) * _SUFFIXES[quantity[len(number) :]], 1e30) * 1000)


def _needs(pods: Iterable[Pod]) -> Counter[str]:
    total: Counter[str] = Counter()
    for pod in pods:
        total["pods"] += millis_of("1")
        for container in pod.spec.containers:
            total.update({name: millis_of(quantity) for name, quantity in container.resources.requests.items()})
    return total


def _admits(node: Node, pod: Pod) -> bool:
    barring = (taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
    return pod.spec.selects(node) and all(map(pod.spec.tolerates, barring))


class Capacity:
    """First fit, by requests, node selectors, node affinity and taints."""

    def __init__(self, nodes: Iterable[Node], read_pods: Callable[[Sequence[str]], Mapping[str, list[Pod]]]) -> None:
        self._nodes = deque(node for node in nodes if node.is_ready and not node.spec.unschedulable)
        self._read_pods = read_pods
        self._used: dict[str, Counter[str]] = {}
        self._placed: dict[str, Counter[str]] = defaultdict(Counter)
        self._unplaceable: set[str] = set()

    def place(self, pod: Pod) -> bool:
        if pod.workload in self._unplaceable:
            return False
        needs = _needs([pod])
        for _ in range(len(self._nodes)):
            node = self._nodes[0]
            if node.name != pod.spec.node_name and _admits(node, pod):
                used, placed, allocatable = self._used_on(node), self._placed[node.name], node.status.allocatable
                free = (millis_of(allocatable.get(name, "0")) - used[name] - placed[name] for name in needs)
                if all(map(operator.le, needs.values(), free, strict=True)):
                    placed.update(needs)
                    return True
            self._nodes.rotate(-1)  # the next pod does not begin with the nodes that are full
        self._unplaceable.add(pod.workload)
        return False

    def forget_placements(self) -> None:
        """For when the node that they came from is back in service."""
        self._placed.clear()
        self._unplaceable.clear()

    def _used_on(self, node: Node) -> Counter[str]:
        if node.name not in self._used:
            unread = [one.name for one in self._nodes if one.name not in self._used]
            for name, pods in self._read_pods([node.name] if len(self._used) < FIRST_LOOK else unread).items():
                self._used[name] = _needs(pod for pod in pods if not pod.is_finished)
        return self._used[node.name]
