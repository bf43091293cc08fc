"""Drains and rolls with kubectl and with nodelife, each time on a new cluster, and prints a Markdown table."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nodelife.sandbox.stage import Stage
from nodelife.waiting import until
from tests.nodes.apps import DATABASE, MOVABLE, UNEVICTABLE, App
from tests.nodes.cluster import NODES, REBOOT_GROUP, staged
from tests.nodes.deploying import deploy, wait_until_whole
from tests.nodes.measuring import Availability, measured

DRAINED = [app for app in MOVABLE if app is not UNEVICTABLE]  # kubectl would wait for that one for ever
ROLLED = [*DRAINED, DATABASE]


@dataclass(frozen=True)
class Run:
    seen: dict[str, Availability]
    command_seconds: float
    recovery_seconds: float


def kubectl_drain(stage: Stage, node: str = "n1") -> None:
    stage.box.kubectl("drain", node, "--ignore-daemonsets")


def nodelife_drain(stage: Stage) -> None:
    stage.nodelife("drain", "n1", check=True, timeout=120)


def kubectl_roll(stage: Stage) -> None:
    for node in NODES:
        kubectl_drain(stage, node)
        _reboot(stage, node)
        stage.box.kubectl("uncordon", node)


def nodelife_roll(stage: Stage) -> None:
    stage.box.kubectl("apply", "-f", str(REBOOT_GROUP))
    stage.nodelife("roll", "workers", "--all", check=True, timeout=300)


def _reboot(stage: Stage, name: str) -> None:
    old = stage.box.boot_ids()[name]
    stage.box.machines[name].run("systemctl", "reboot")
    until(lambda: (node := stage.box.nodes()[name]).boot_id != old and node.is_ready, 90, f"{name} to return")


COLUMNS = {
    "Drain, kubectl": (kubectl_drain, DRAINED),
    "Drain, nodelife": (nodelife_drain, DRAINED),
    "Roll, kubectl": (kubectl_roll, ROLLED),
    "Roll, nodelife": (nodelife_roll, ROLLED),
}


def measure(action: Callable[[Stage], None], apps: Sequence[App]) -> Run:
    with tempfile.TemporaryDirectory(prefix="nodelife-") as folder, staged(Path(folder)) as stage:
        deploy(stage.box, apps)
        with measured(stage.box, apps) as seen:
            began = time.monotonic()
            action(stage)
            returned = time.monotonic()
            wait_until_whole(stage.box, apps)
            recovered = time.monotonic()
    return Run(seen, returned - began, recovered - began)


def table(columns: dict[str, list[Run]]) -> str:
    """Requests are summed over the runs, Ready pods are the fewest in any run, and times are medians."""

    def cell(runs: list[Run], app: App) -> str:
        seen = [run.seen[app.name] for run in runs if app.name in run.seen]
        return f"{_lost(seen)}; {min(one.fewest_ready for one in seen)} Ready" if seen else ""

    results = columns.values()
    rows = [["Failed requests; fewest Ready pods", *columns], ["---"] * (len(columns) + 1)]
    rows += [[app.title, *(cell(runs, app) for runs in results)] for app in ROLLED]
    rows += [
        ["All requests", *(_lost([one for run in runs for one in run.seen.values()]) for runs in results)],
        ["Until the commands return", *(_median([run.command_seconds for run in runs]) for runs in results)],
        ["Until every pod is Ready", *(_median([run.recovery_seconds for run in runs]) for runs in results)],
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _lost(seen: list[Availability]) -> str:
    return f"{sum(len(one.failures) for one in seen):,} of {sum(one.sent for one in seen):,}"


def _median(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.nodes --compare", description=__doc__)
    parser.add_argument("--runs", type=int, default=1, choices=range(1, 11), metavar="1..10", help="of each column")
    columns: dict[str, list[Run]] = {title: [] for title in COLUMNS}
    for _ in range(parser.parse_args().runs):
        for title, (action, apps) in COLUMNS.items():
            run = measure(action, apps)
            columns[title].append(run)
            print(f"{title}: {_lost(list(run.seen.values()))} failed, {run.command_seconds:.1f} s", file=sys.stderr)
    print(table(columns))


if __name__ == "__main__":
    main()
