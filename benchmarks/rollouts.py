"""`nodelife roll` beside three loops of kubectl, and the cost of one node's step in groups of different sizes."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks import bare
from benchmarks.figures import Goals, cpu_seconds, in_turns, print_table, progress, seconds_of
from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.sandbox.stage import Stage, staged
from nodelife.waiting import until
from tests.world import World

NODES, WIDTH, REBOOT_SECONDS, APPS, REPLICAS = 12, 3, 2, 6, 12
SPEED_UP, MOST_EVICTIONS = 3, 84
GROUP_SIZES, MOST_GROWTH = (20, 200, 1000), 1.25  # that much is noise
STALE = {names.NEEDS_UPDATE: ""}
RUNS = 5  # kubectl's time depends on which of its loops wins each race for a budget
# By default the scheduler gives each node one pod of each app. A constraint of the app's own turns that off.
PLACEMENTS = {"Spread by host": False, "Spread by zone": True}


def _reboot(world: World, node: str) -> None:
    world.box.reboot_node(node, REBOOT_SECONDS)
    until(lambda: world.get(node).is_ready, what=f"{node} to be back")


def _with_kubectl(world: World, node: str) -> None:
    world.box.kubectl("drain", node, "--ignore-daemonsets", user="alice")
    _reboot(world, node)
    world.box.kubectl("uncordon", node, user="alice")


def _with_bare_loop(world: World, node: str) -> None:
    bare.drain(world.api, [node])
    _reboot(world, node)
    world.api.patch(paths.of(paths.NODES, node), {"spec": {"unschedulable": None, "taints": None}}, Json)


def _in_loops(update: Callable[[World, str], None], world: World, nodes: list[str]) -> None:
    with ThreadPoolExecutor(WIDTH) as pool:
        list(pool.map(lambda node: update(world, node), nodes))


def _bare_roll(world: World, nodes: list[str]) -> None:
    for node in nodes:
        taint = {"key": "stale", "effect": "PreferNoSchedule"}
        world.api.patch(paths.of(paths.NODES, node), {"spec": {"taints": [taint]}}, Json)
    _in_loops(_with_bare_loop, world, nodes)


CONTENDERS: dict[str, Callable[[World, list[str]], object]] = {
    "kubectl": lambda world, nodes: _in_loops(_with_kubectl, world, nodes),
    "bare loop": _bare_roll,
    "nodelife": lambda world, _: world.nodelife("roll", world.name),
}


def _spread_by_zone(app: str) -> Json:
    constraint = {"maxSkew": 1, "topologyKey": names.ZONE, "whenUnsatisfiable": "ScheduleAnyway"}
    return {"topologySpreadConstraints": [constraint | {"labelSelector": {"matchLabels": {"app": app}}}]}


class Roll(NamedTuple):
    seconds: float
    fewest_ready: int  # of any app
    evictions: int


def roll_once(world: World, contender: str, by_zone: bool) -> Roll:
    nodes = world.nodes(NODES, annotations=STALE, labels={names.ZONE: "a"} if by_zone else {})
    for app in (f"app{number}" for number in range(APPS)):
        world.app(app, REPLICAS, budget=1, start=1, stop=0.5, pod_spec=_spread_by_zone(app) if by_zone else None)
    world.ready()
    if contender == "nodelife":
        world.group(world.machines(reboot_seconds=REBOOT_SECONDS), rollout={"maxUnavailable": WIDTH})
    boots, offset = {node.boot_id for node in world.members()}, world.box.requests_offset()
    with world.readiness() as seen:
        seconds = seconds_of(lambda: CONTENDERS[contender](world, nodes))
    assert not any(node.boot_id in boots or node.spec.unschedulable for node in world.members())
    progress(f"{contender}, rollout: {seconds:.1f} s")
    evictions = sum(one.subresource == "eviction" and one.code == 201 for one in world.box.requests(offset))
    return Roll(seconds, min(seen.fewest.values()), evictions)


def _timed(stage: Stage, contender: str, by_zone: bool) -> Roll:
    with World(stage) as world:
        return roll_once(world, contender, by_zone)


def measure(by_zone: bool) -> list[Sequence[Roll]]:
    """Each contender's runs, on a cluster of its own."""
    with ExitStack() as stack:
        stages = {name: stack.enter_context(staged(durable=True)) for name in CONTENDERS}
        stack.enter_context(stages["nodelife"].service())
        return in_turns(RUNS, [partial(_timed, stage, name) for name, stage in stages.items()], by_zone)


def _typical(runs: Sequence[Roll]) -> Roll:
    """The median time, with the worst of the rest."""
    seconds, fewest_ready, evictions = zip(*runs, strict=True)
    return Roll(median(seconds), min(fewest_ready), max(evictions))


def _times(runs: Sequence[Roll]) -> str:
    return f"{_typical(runs).seconds:.1f} s ({min(runs).seconds:.1f} to {max(runs).seconds:.1f})"


def compare(goals: Goals, placement: str) -> None:
    runs = measure(PLACEMENTS[placement])
    (kubectl, floor, ours), times = map(_typical, runs), list(map(_times, runs))
    speed_up = kubectl.seconds / ours.seconds
    rows = [
        [f"{WIDTH} loops of kubectl", times[0], kubectl.fewest_ready, kubectl.evictions, "1.0x"],
        [
            f"{WIDTH} bare loops",
            times[1],
            floor.fewest_ready,
            floor.evictions,
            f"{kubectl.seconds / floor.seconds:.1f}x",
        ],
        [
            "nodelife roll",
            times[2],
            goals.judge(str(ours.fewest_ready), ours.fewest_ready >= REPLICAS - 1),
            goals.judge(str(ours.evictions), ours.evictions <= MOST_EVICTIONS),
            goals.judge(f"{speed_up:.1f}x", speed_up >= SPEED_UP),
        ],
    ]
    header = [placement, "Time", "Fewest Ready", f"Evictions ({MOST_EVICTIONS})", f"Faster than kubectl ({SPEED_UP}x)"]
    print_table("A rollout", header, rows)


def step_cost(size: int) -> tuple[float, float]:
    with staged(durable=True) as stage:
        return step_cost_on(stage, size)


def step_cost_on(stage: Stage, size: int) -> tuple[float, float]:
    """Seconds of the clock and of the service's CPU, for each node of a whole roll. Machines reboot at once."""
    with stage.service() as service, World(stage) as world:
        stage.box.add_nodes([f"{world.name}-n{number}" for number in range(size)], {"pool": world.name}, STALE)
        world.group(world.machines(reboot_seconds=0), rollout={"maxUnavailable": WIDTH})
        stage.wait_idle(120)
        before = cpu_seconds(service.processes)
        seconds = seconds_of(lambda: stage.nodelife("roll", world.name))
        progress(f"a roll of {size} nodes: {seconds:.1f} s")
        return seconds / size, (cpu_seconds(service.processes) - before) / size


def growth(goals: Goals) -> None:
    costs = [step_cost(size) for size in GROUP_SIZES]
    rows = [
        [
            size,
            f"{seconds * size:.1f} s",
            goals.judge(f"{seconds * 1000:.0f} ms", seconds <= MOST_GROWTH * costs[0][0]),
            goals.judge(f"{cpu * 1000:.0f} ms", cpu <= MOST_GROWTH * costs[0][1]),
        ]
        for size, (seconds, cpu) in zip(GROUP_SIZES, costs, strict=True)
    ]
    print_table("One node's step", ["Nodes in the group", "Whole roll", "For each node", "Service CPU for each"], rows)


def main() -> bool:
    goals = Goals()
    for placement in PLACEMENTS:
        compare(goals, placement)
    growth(goals)
    return goals.are_met
