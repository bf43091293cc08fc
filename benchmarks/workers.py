"""How a backlog shrinks with more workers, when the API server is far away."""

import time

from benchmarks.figures import Goals, print_table, progress, seconds_of
from lifecycle.model.settings import Settings
from nodelife.sandbox.proxy import Proxy
from nodelife.sandbox.stage import SERVICE_USER, Stage, staged

NODES_A_THREAD, DELAY_SECONDS, WORKERS, SPEED_UP = 300, 0.05, 4, 3
WRITTEN = "SELECT count(*) FROM transitions WHERE action = 'condition' AND kind = 'Node'"


def _clear(stage: Stage, size: int) -> None:
    """A new group makes each of its nodes due for a pass, which reads the node and writes its UpToDate condition."""
    stage.add_group("all")
    while stage.query(WRITTEN)[0][0] < size:
        time.sleep(0.1)


def clear_backlog(size: int, workers: int, threads: int) -> float:
    with staged(durable=True) as stage, Proxy(stage.box, DELAY_SECONDS) as proxy:
        stage.box.add_nodes([f"n{number}" for number in range(size)], {"pool": "all"})
        env = {"KUBECONFIG": str(proxy.kubeconfig_for(SERVICE_USER)), "NODELIFE_CONCURRENCY": str(threads)}
        with stage.service(env, workers=workers):
            stage.wait_idle()
            seconds = seconds_of(lambda: _clear(stage, size))
    progress(f"{workers} workers at concurrency {threads}: {seconds:.1f} s")
    return seconds


def main() -> bool:
    goals, rows = Goals(), []
    # On few cores the default runs out of CPU, so the lowest setting shows more of how the design scales.
    for threads in (Settings().concurrency, 1):
        size = NODES_A_THREAD * threads
        one, several = (clear_backlog(size, workers, threads) for workers in (1, WORKERS))
        speed_up = goals.judge(f"{one / several:.1f}x", one / several >= SPEED_UP)
        rows.append([threads, size, f"{one:.1f} s", f"{several:.1f} s", speed_up])
    header = ["NODELIFE_CONCURRENCY", "Nodes", "1 worker", f"{WORKERS} workers", f"Faster ({SPEED_UP}x)"]
    print_table("A backlog", header, rows)
    return goals.are_met
