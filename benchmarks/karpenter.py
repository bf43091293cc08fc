"""Emptying a node that has no budgets, beside the real Karpenter. NODELIFE_TEST_KARPENTER names its program.

Karpenter listens on every address, so this runs in a network namespace of its own, as root.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.figures import Goals, in_turns, print_table, progress
from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model.workloads import Pod
from nodelife.cli.following import Feed
from nodelife.local.binaries import programs as binaries
from nodelife.local.processes import Process
from nodelife.sandbox.stage import Stage, staged
from tests.neighbours import programs
from tests.neighbours.node_pool import RealNodePool, add_node_class
from tests.nodes import namespaces
from tests.world import World

SETTINGS = ("NODELIFE_TEST_KARPENTER", "NODELIFE_TEST_KARPENTER_CRDS")
SHAPES = {"10 apps x 3 pods": (10, 3), "11 apps x 10 pods": (11, 10)}
RUNS, MOST_OVER_KARPENTER = 9, 1.1
SETTLE_SECONDS = 2
# Karpenter takes about as much CPU to follow another tool's drain as for its own, and the cores are shared.
KARPENTER, ALONE, BESIDE_KARPENTER = "Karpenter", "nodelife", "nodelife, while Karpenter runs too"


@contextmanager
def _frozen(process: Process) -> Iterator[None]:
    process.freeze()
    try:
        yield
    finally:
        process.thaw()


def seconds_until_empty(stage: Stage, karpenter: Process, contender: str, apps: int, replicas: int) -> float:
    """From the request. The node is Karpenter's for both, and there is room for its pods on three others."""
    with World(stage) as world, RealNodePool(world) as pool:
        (node,) = pool.start(1, is_static=True)
        room = {"status": {side: {"pods": "110"} for side in ("capacity", "allocatable")}}
        world.api.patch(f"{paths.NODES}/{node}/status", room, Json)
        for number in range(apps):
            world.app(f"app{number}", replicas, stop=1)
        world.ready()
        world.nodes(3)
        time.sleep(SETTLE_SECONDS)
        on_it = {"fieldSelector": f"spec.nodeName={node}"}
        left = {pod.uid: pod for pod in world.api.items(paths.PODS, Pod, on_it)}
        assert len(left) == apps * replicas, f"{node} has {len(left)} pods"
        with Feed(world.api) as feed, _frozen(karpenter) if contender == ALONE else nullcontext():
            feed.add(paths.PODS, [max(left.values(), key=lambda pod: pod.version)], on_it)
            began = time.perf_counter()
            if contender == KARPENTER:
                world.api.delete(paths.of(paths.NODES, node), uid=None)
            else:
                world.hold(node, allowDowntime=True)
            for seen in feed:
                if seen and seen.is_gone and left.pop(seen.object.uid, None) and not left:
                    break
            seconds = time.perf_counter() - began
    progress(f"{contender}, {apps * replicas} pods: {seconds:.2f} s")
    return seconds


@contextmanager
def cluster(*, has_service: bool) -> Iterator[tuple[Stage, Process]]:
    """Karpenter is in both, as it makes the node."""
    with staged(durable=True) as stage, programs.karpenter(stage.box) as karpenter:
        add_node_class(stage.box.api)
        with stage.service() if has_service else nullcontext():
            yield stage, karpenter


def measure() -> list[list[float]]:
    """For each shape, each contender's median."""
    with cluster(has_service=False) as theirs, cluster(has_service=True) as ours:
        clusters = {KARPENTER: theirs, ALONE: ours, BESIDE_KARPENTER: ours}
        timers = [partial(seconds_until_empty, *its, name) for name, its in clusters.items()]
        return [list(map(median, in_turns(RUNS, timers, *shape))) for shape in SHAPES.values()]


def compare() -> bool:
    goals, rows = Goals(), []
    for shape, (theirs, ours, beside) in zip(SHAPES, measure(), strict=True):
        over = goals.judge(f"{ours / theirs:.2f}x", ours / theirs <= MOST_OVER_KARPENTER)
        rows.append([shape, f"{theirs:.2f} s", f"{ours:.2f} s", over, f"{beside:.2f} s, {beside / theirs:.2f}x"])
    header = ["Node", KARPENTER, ALONE, f"Over Karpenter ({MOST_OVER_KARPENTER}x)", BESIDE_KARPENTER]
    print_table("From the request until the node is empty", header, rows)
    return goals.are_met


def main() -> bool:
    if missing := [name for name in SETTINGS if not os.environ.get(name)]:
        print(f"\nNot measured beside Karpenter, as {missing[0]} is not set. See docs/neighbours.md")
        return True
    if obstacle := namespaces.obstacle(["ip"], "iproute2 util-linux"):
        raise SystemExit(f"no network namespace can be made here: {obstacle}")
    binaries("etcd", "kube-apiserver", "postgres", "redis-server")
    with tempfile.TemporaryDirectory(prefix="nodelife-karpenter-") as folder:
        return namespaces.run("benchmarks.karpenter", Path(folder), []) == 0


if __name__ == "__main__":
    namespaces.prepare(hidden=[])
    sys.exit(not compare())
