"""`nodelife drain` beside `kubectl drain` and a bare event loop. Those two have a cluster with no service."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from statistics import median

from benchmarks import bare
from benchmarks.figures import Goals, in_turns, print_table, progress, seconds_of
from nodelife.sandbox.readiness import Readiness
from nodelife.sandbox.stage import SERVICE_USER, Stage, staged
from tests.world import World

RUNS, MOST_OVER_THE_FLOOR = 3, 1.1


@dataclass(frozen=True)
class Shape:
    name: str
    fill: Callable[[World], None]
    fewest_ready: int  # of any app, as promised
    speed_up: float | None  # None where kubectl never ends
    most_over_the_floor: float = MOST_OVER_THE_FLOOR
    most_refused: int | None = None
    nodes: int = 1
    allow_downtime: bool = False


def _apps(count: int, replicas: int, **options: object) -> Callable[[World], None]:
    def fill(world: World) -> None:
        for number in range(count):
            world.app(f"app{number}", replicas, **options)

    return fill


def _mixed(world: World) -> None:
    """Twenty teams' namespaces, half of them with a budget, and the agents that every node runs."""
    for number in range(20):
        team = world.namespace(f"team{number}")
        options = {"start": 0.3 + number % 4 * 0.3, "stop": 0.2 + number % 5 * 0.3}
        world.box.add_deployment(team, "app", 1 + number % 3, node_selector={"pool": world.name}, **options)
        if number % 2:
            world.box.add_budget(team, "app", max_unavailable=1)
    for number in range(6):
        world.box.add_daemonset(world.name, f"agent{number}", node_selector={"pool": world.name})


def _lone(world: World) -> None:
    world.app("lone", start=1, stop=0.5)
    world.box.add_budget(world.name, "lone", min_available=1)


_BUDGETED = {"budget": 1, "start": 1, "stop": 0.5}
SHAPES = [
    Shape("3 apps x 6 pods, maxUnavailable 1", _apps(3, 6, **_BUDGETED), 5, 7, most_refused=4),
    Shape("10 apps x 3 pods, no budget", _apps(10, 3, start=1, stop=1), 2, 2.5),
    Shape("11 apps x 10 pods, no budget", _apps(11, 10, start=1, stop=1), 5, 6),
    Shape("One replica, minAvailable 1", _lone, 1, None, 1.3),
    Shape(
        "2 StatefulSets x 4 pods, maxUnavailable 1",
        _apps(2, 4, kind="statefulset", budget=1, start=0.8, stop=0.4),
        3,
        3,
    ),
    Shape("40 pods, maxUnavailable 25%", _apps(1, 40, budget="25%", start=1, stop=0.5), 30, 3),
    Shape("39 pods in 20 namespaces, 10 budgets, 6 DaemonSets", _mixed, 1, 3),
    Shape("3 nodes sharing 9 pods, maxUnavailable 1", _apps(1, 9, **_BUDGETED), 8, 7, nodes=3),
    Shape("30 pods, --allow-downtime", _apps(1, 30, stop=1), 0, 2.5, allow_downtime=True),
    Shape("110 pods, --allow-downtime", _apps(1, 110, stop=1), 0, 5, allow_downtime=True),
]


def _with_kubectl(stage: Stage, nodes: list[str], shape: Shape) -> object:
    limit = [] if shape.speed_up else ["--timeout=12s"]
    return stage.box.kubectl("drain", *nodes, "--ignore-daemonsets", *limit, user="alice", check=not limit).stdout


CONTENDERS: dict[str, Callable[[Stage, list[str], Shape], object]] = {
    "kubectl": _with_kubectl,
    "bare": lambda stage, nodes, shape: bare.drain(stage.box.api, nodes, allow_downtime=shape.allow_downtime),
    "nodelife": lambda stage, nodes, shape: stage.nodelife(
        "drain", *nodes, *["--allow-downtime"] * shape.allow_downtime
    ),
}


@dataclass(frozen=True)
class Run:
    seconds: float  # infinite if it left pods behind
    fewest_ready: int
    apps_down: int
    requests: int
    refused: int

    def __str__(self) -> str:
        down = f" ({self.apps_down} down)" if self.apps_down > 1 else ""
        return f"{self.seconds:.2f} s, {self.fewest_ready} Ready{down}" if self.seconds < inf else "Hangs"


def run_once(stage: Stage, contender: str, shape: Shape) -> Run:
    with World(stage) as world:
        nodes = world.nodes(shape.nodes)
        shape.fill(world)
        world.ready()
        world.nodes(3)
        world.ready()
        offset = stage.box.requests_offset()
        with Readiness(world.api) as seen:
            seconds = seconds_of(lambda: CONTENDERS[contender](stage, nodes, shape))
        made = [one for one in stage.box.requests(offset) if one.user in ("alice", SERVICE_USER)]
        left = [pod for node in nodes for pod in stage.box.pods(node=node) if "agent" not in pod["metadata"]["name"]]
        assert not left or (contender, shape.speed_up) == ("kubectl", None), f"{contender} left pods behind"
    progress(f"{contender}, {shape.name}: {seconds:.2f} s")
    fewest = list(seen.fewest.values())
    refused = sum(one.subresource == "eviction" and one.code == 429 for one in made)
    return Run(inf if left else seconds, min(fewest), fewest.count(0), len(made), refused)


def summary(runs: Sequence[Run]) -> Run:
    """The median time and request count, and the worst of the rest."""
    return Run(
        median(one.seconds for one in runs),
        min(one.fewest_ready for one in runs),
        max(one.apps_down for one in runs),
        round(median(one.requests for one in runs)),
        max(one.refused for one in runs),
    )


def measure() -> list[list[Run]]:
    """For each shape, each contender's result. kubectl is paced by its own timers, so its runs hardly differ."""
    with staged(durable=True) as plain, staged(durable=True) as ours, ours.service():
        close = [partial(run_once, plain, "bare"), partial(run_once, ours, "nodelife")]
        return [[run_once(plain, "kubectl", shape), *map(summary, in_turns(RUNS, close, shape))] for shape in SHAPES]


def main() -> bool:
    goals, rows = Goals(), []
    for shape, (kubectl, floor, ours) in zip(SHAPES, measure(), strict=True):
        speed_up, over = kubectl.seconds / ours.seconds, ours.seconds / floor.seconds
        is_polite = shape.most_refused is None or ours.refused <= shape.most_refused
        rows.append(
            [
                shape.name,
                kubectl,
                floor,
                goals.judge(str(ours), ours.fewest_ready >= shape.fewest_ready),
                goals.judge(f"{speed_up:.1f}x ({shape.speed_up}x)", speed_up >= shape.speed_up)
                if shape.speed_up
                else "",
                goals.judge(f"{over:.2f}x ({shape.most_over_the_floor}x)", over <= shape.most_over_the_floor),
                f"{kubectl.requests} / {ours.requests}",
                goals.judge(f"{kubectl.refused} / {ours.refused}", is_polite),
            ]
        )
    header = ["Node", "kubectl", "Bare loop", "nodelife", "Faster than kubectl (goal)", "Over the bare loop (goal)"]
    print_table("Drains", [*header, "Requests, kubectl / ours", "Refused, kubectl / ours"], rows)
    return goals.are_met
