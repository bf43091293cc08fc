"""The service on 500 and on 5,000 nodes: start-up, memory, idling, latency, and each command and page."""

import sys
import time
import urllib.request
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import msgspec

from benchmarks import features
from benchmarks.figures import Goals, cpu_seconds, peak_megabytes, print_table, progress, seconds_of
from lifecycle.kube import paths
from lifecycle.kube.api import Json, Page
from lifecycle.kube.node_workloads import in_parallel
from lifecycle.model import names
from lifecycle.model.objects import Node
from nodelife.local.processes import Process, free_port
from nodelife.local.service import LocalService
from nodelife.sandbox.machines import Machines
from nodelife.sandbox.stage import SERVICE_USER, Stage, staged
from nodelife.waiting import until

SIZES, PODS_A_NODE = (500, 5000), 10
SAMPLES, IDLE_SECONDS = 60, 20
MOST_MEGABYTES, MOST_OVER_KOPF, MOST_LATENCY_GROWTH = 150, 4, 1.5
# A kubelet reports up to 50 images, which make up most of a real Node.
IMAGES = [{"names": [f"example.com/app{n}@sha256:{n:064}", f"example.com/app{n}:1"], "sizeBytes": n} for n in range(50)]
COMMANDS = [
    "status",
    "status {node}",
    "plan {node}",
    "plan --group all --all",
    "cordon {node}",
    "cordon {node} --for 1h",
    "uncordon {node}",
    "drain {node}",
    "uncordon {node} --all-holders",
    "audit --node {node}",
    "audit --since 1h",
    "audit --namespace default",
    "who-cordoned {node}",
    "nodes-at now",
    "report",
    "doctor",
    "release --all",
]
PAGES = ["/", "/nodes", "/nodes/{node}", "/rollouts", "/audit", "/reports", "/metrics"]


@dataclass
class Figures:
    start_seconds: float = 0
    megabytes: float = 0
    idle_cpu: float = 0
    idle_writes: int = 0
    restart_rows: int = 0
    kopf_latency: float = 0
    latency: float = 0
    resync_latency: float = 0
    resync_seconds: float = 0
    timings: dict[str, float] = field(default_factory=dict)


def fill(stage: Stage, size: int) -> list[str]:
    box, nodes = stage.box, [f"n{number}" for number in range(size)]
    box.add_nodes(nodes, {"pool": "all"})
    status = {"status": {"images": IMAGES}}
    in_parallel(lambda node: box.api.patch(paths.of(paths.NODES, node) + "/status", status, msgspec.Raw), nodes)
    options = {"annotations": {names.SAFE_TO_EVICT: "true"}}
    places = [(node, number) for node in nodes for number in range(PODS_A_NODE)]
    in_parallel(lambda one: box.add_pod("default", f"{one[0]}-{one[1]}", one[0], **options) and None, places)
    starting = {"fieldSelector": "status.phase=Pending"}
    until(lambda: not box.api.cached_items(paths.PODS, msgspec.Raw, starting), 900, "the pods to run")
    return nodes


def latency(stage: Stage, annotation: str, nodes: Iterable[str]) -> float:
    """The median time from sending the annotation until a watch shows the cordon, one request at a time."""
    api, times = stage.box.api, []
    for name in nodes:
        path, only_it = paths.of(paths.NODES, name), {"fieldSelector": f"metadata.name={name}"}
        # From the list's version, as the Node's own may be older than any that the server still has.
        events = api.watch(paths.NODES, api.get(paths.NODES, Page[Node], only_it).metadata.version, only_it)
        began = time.perf_counter()
        api.patch(path, {"metadata": {"annotations": {annotation: "timing"}}}, msgspec.Raw)
        next(event for event in events if msgspec.json.decode(event.object, type=Node).spec.unschedulable)
        times.append(time.perf_counter() - began)
        if annotation.startswith(names.DRAIN_PREFIX):
            stage.wait_for(name, names.DRAINED)
        time.sleep(0.1)
    return median(times)


def kopf_latency(stage: Stage, nodes: list[str]) -> float:
    command = [sys.executable, "-m", "kopf", "run", "--standalone", "-A", Path(__file__).with_name("kopf_handler.py")]
    env = {"KUBECONFIG": str(stage.box.kubeconfig_for("bob"))}
    with Process("kopf", command, log=stage.box.folder / "kopf.log", env=env) as kopf:
        latency(stage, "example.com/cordon", nodes[:1])
        until(lambda: _is_resting(kopf), 120, "kopf to finish its first list")
        found = latency(stage, "example.com/cordon", nodes[1:])
    in_parallel(lambda node: _uncordon(stage, node), nodes)
    return found


def _is_resting(process: Process) -> bool:
    before = cpu_seconds([process])
    time.sleep(0.5)
    return cpu_seconds([process]) - before < 0.05


def _uncordon(stage: Stage, node: str) -> None:
    stage.box.api.patch(paths.of(paths.NODES, node), {"spec": {"unschedulable": None}}, Json)


def _rows(stage: Stage) -> int:
    return int(stage.query("SELECT count(*) FROM transitions")[0][0])


def _idle(stage: Stage, service: LocalService, figures: Figures) -> None:
    offset, rows, before = stage.box.requests_offset(), _rows(stage), cpu_seconds(service.processes)
    time.sleep(IDLE_SECONDS)
    figures.idle_cpu = (cpu_seconds(service.processes) - before) / IDLE_SECONDS
    writes = sum(one.is_write and one.user == SERVICE_USER for one in stage.box.requests(offset))
    figures.idle_writes = writes + _rows(stage) - rows


def _while_busy(stage: Stage, nodes: list[str]) -> Iterator[str]:
    for node in nodes:
        if stage.query("SELECT count(*) FROM work WHERE due_at <= now()")[0][0] < 50:
            return
        yield node


def _resync(stage: Stage, spec: Json, nodes: list[str], figures: Figures) -> None:
    """A new group makes every node due, and each needs a write."""
    began = time.perf_counter()
    stage.add_group("all", spec)
    until(lambda: list(_while_busy(stage, nodes[:1])), what="the backlog")
    figures.resync_latency = latency(stage, names.CORDON_PREFIX + "bench", _while_busy(stage, nodes))
    stage.wait_idle(600)
    figures.resync_seconds = time.perf_counter() - began


def _time_interfaces(stage: Stage, link: str, nodes: list[str]) -> dict[str, float]:
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    browser.open(link).close()
    site, runs = link.partition("/?")[0], {}
    for node in nodes:
        for command in COMMANDS:
            arguments = command.format(node=node).split()
            seconds = seconds_of(lambda: stage.nodelife(*arguments))  # noqa: B023
            runs.setdefault(f"`nodelife {command.format(node='NODE')}`", []).append(seconds)
        for page in PAGES:
            seconds = seconds_of(lambda: browser.open(site + page.format(node=node)).read())  # noqa: B023
            runs.setdefault(f"Page `{page.format(node='NODE')}`", []).append(seconds)
        stage.wait_idle(60)
    return {name: median(times) for name, times in runs.items()}


def measure(size: int) -> Figures:
    figures = Figures()
    with staged(durable=True) as stage:
        progress(f"creating {size} nodes and {size * PODS_A_NODE} pods")
        nodes = fill(stage, size)
        figures.kopf_latency = kopf_latency(stage, nodes[: SAMPLES + 1])
        alone = features.without_a_service(stage, nodes[400:403])
        began = time.perf_counter()
        with stage.service() as service, Machines(stage.box, reboot_seconds=0) as machines:
            stage.wait_idle(120)
            figures.start_seconds = time.perf_counter() - began
            first_report = "SELECT 1 FROM transitions WHERE kind = 'Fleet' AND action = 'condition'"
            until(lambda: stage.query(first_report), what="the last row of the first start")
            figures.megabytes, rows = peak_megabytes(service.watchers[0]), _rows(stage)
            service.watchers[0].restart()
            stage.wait_idle()
            _idle(stage, service, figures)
            figures.restart_rows = _rows(stage) - rows
            figures.latency = latency(stage, names.DRAIN_PREFIX + "bench", nodes[100 : 100 + SAMPLES])
            stage.wait_idle(120)
            _resync(stage, spec := features.group_spec(machines.url), nodes[200 : 200 + SAMPLES], figures)
            figures.megabytes = max(figures.megabytes, peak_megabytes(service.watchers[0]))
            with stage.service(workers=0, watchers=0, web_port=free_port()) as web:
                figures.timings = _time_interfaces(stage, web.link, nodes[300:303])
            figures.timings |= alone | features.with_a_service(stage, spec, nodes[410:])
    return figures


def main() -> bool:
    goals, (small, large) = Goals(), map(measure, SIZES)
    growth = SIZES[1] / SIZES[0]

    def row(name: str, attribute: str, unit: str, goal: str = "", is_met: bool = True, scale: float = 1) -> list[str]:
        values = (getattr(one, attribute) * scale for one in (small, large))
        return [name, *(f"{value:.3g}{unit}" for value in values), goals.judge(goal, is_met)]

    is_quick = all(one.latency <= MOST_OVER_KOPF * one.kopf_latency for one in (small, large))
    is_quick &= large.latency <= MOST_LATENCY_GROWTH * small.latency
    quick = f"{MOST_OVER_KOPF}x kopf, {MOST_LATENCY_GROWTH}x growth"
    is_linear = large.start_seconds <= growth * small.start_seconds
    rows = [
        row("First start, until every node is recorded", "start_seconds", " s", "linear", is_linear),
        row("The watcher's peak memory", "megabytes", " MB", f"{MOST_MEGABYTES} MB", large.megabytes < MOST_MEGABYTES),
        row("Idle CPU of a watcher and two workers", "idle_cpu", "%", scale=100),
        row("Idle API writes and audit rows", "idle_writes", "", "0", small.idle_writes + large.idle_writes == 0),
        row("Audit rows from a restart", "restart_rows", "", "0", small.restart_rows + large.restart_rows == 0),
        row("Annotation to cordon, kopf", "kopf_latency", " ms", scale=1000),
        row("Annotation to cordon", "latency", " ms", quick, is_quick, 1000),
        row("The same during a resync of every node", "resync_latency", " ms", "1 s", large.resync_latency < 1, 1000),
        row("That resync", "resync_seconds", " s"),
    ]
    header = [f"{size:,} nodes" for size in SIZES]
    print_table("Scale", ["", *header, "Goal"], rows)
    timings = [[name, f"{seconds:.2f} s", f"{large.timings[name]:.2f} s"] for name, seconds in small.timings.items()]
    print_table("Commands and pages", ["", *header], timings)
    return goals.are_met
