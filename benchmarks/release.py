"""This code beside release 0.1.0, in one run: start-up, the CPU of a roll, and a resync and a plan of 5,000 nodes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import msgspec

from benchmarks import rollouts, scale
from benchmarks.figures import Goals, in_turns, peak_megabytes, print_table, progress, seconds_of
from lifecycle.kube import lease, paths
from lifecycle.kube.api import STRATEGIC
from lifecycle.kube.node_workloads import in_parallel
from lifecycle.model import names
from nodelife import manifests
from nodelife.sandbox.stage import Stage, staged
from nodelife.waiting import until
from tests import released

MOST_OF_THE_RELEASE = 0.5
ROLLED_NODES, LARGE, STARTS, ROLLS, PLANS = 100, 5000, 30, 3, 5
WRITTEN = f"SELECT count(*) FROM transitions WHERE kind = 'Node' AND detail->>'type' = '{names.UP_TO_DATE}'"

Env = dict[str, str]


@contextmanager
def as_released(stage: Stage, release: Env) -> Iterator[Stage]:
    old = released.installed(stage, release)
    old.env |= release
    yield old
    old.engine.dispose()
    manifests.install(stage.box.api)


def start_up(release: Env) -> list[float]:
    """Until its first answer from the API server, which says that there is no such node."""
    with staged() as stage:

        def timed(env: Env) -> float:
            return seconds_of(lambda: stage.nodelife("drain", "none", env=env).stderr)

        return list(map(median, in_turns(STARTS, [partial(timed, stage.env | release), partial(timed, stage.env)])))


def roll_cpu(release: Env) -> list[float]:
    with staged(durable=True) as theirs, as_released(theirs, release) as old, staged(durable=True) as stage:
        runs = in_turns(ROLLS, [partial(rollouts.step_cost_on, one) for one in (old, stage)], ROLLED_NODES)
    return [median(cpu for _, cpu in own) for own in runs]


def _resync(stage: Stage, nodes: list[str]) -> tuple[float, float]:
    """Seconds for a new group's write to each node, and the watcher's megabytes."""

    def resync() -> None:
        stage.add_group("all", {"provider": {"webhook": {"url": "http://127.0.0.1:1/never-called"}}})
        until(lambda: stage.query("SELECT count(*) FROM members")[0][0] >= len(nodes), 900, "a pass for each")
        stage.wait_idle(600)

    stage.box.api.delete(lease.PATH, uid=None)  # the other contender's database may have it
    with stage.service() as service:
        stage.wait_idle(120)
        seconds = seconds_of(resync)
        assert stage.query(WRITTEN)[0][0] >= len(nodes)
        progress(f"resync: {seconds:.1f} s")
        return seconds, peak_megabytes(service.watchers[0])


def _plan(stage: Stage) -> float:
    return seconds_of(lambda: stage.nodelife("plan", "--group", "all", "--all"))


def _undo_group(stage: Stage, nodes: list[str]) -> None:
    api, body = stage.box.api, {"status": {"conditions": [{"type": names.UP_TO_DATE, "$patch": "delete"}]}}
    api.delete(paths.of(paths.NODE_GROUPS, "all"), uid=None)
    in_parallel(
        lambda node: api.patch(f"{paths.NODES}/{node}/status", body, msgspec.Raw, content_type=STRATEGIC), nodes
    )


def large_cluster(release: Env) -> list[Sequence[float]]:
    """The resync, the watcher's megabytes and the plan, each for the release and for this code."""
    with staged(durable=True) as stage:
        progress(f"creating {LARGE} nodes and {LARGE * scale.PODS_A_NODE} pods")
        nodes = scale.fill(stage, LARGE)
        with as_released(stage, release) as old:
            before = _resync(old, nodes)
            plans = in_turns(PLANS, [partial(_plan, old), partial(_plan, stage)])  # both can read the release's group
            _undo_group(old, nodes)
        return [*zip(before, _resync(stage, nodes), strict=True), list(map(median, plans))]


def main() -> bool:
    goals = Goals()

    def row(name: str, before: float, now: float) -> list[str]:
        share = goals.judge(f"{now / before:.2f}", now / before <= MOST_OF_THE_RELEASE)
        return [name, f"{before:.3g} s", f"{now:.3g} s", share]

    with TemporaryDirectory() as folder:
        if (release := released.unpack(Path(folder))) is None:
            raise SystemExit(f"this checkout lacks the commit {released.FORMAT_1}")
        rows = [row("Start-up of `nodelife drain`", *start_up(release))]
        rows.append(row("Service CPU for each node of a roll", *roll_cpu(release)))
        resync, (megabytes_before, megabytes), plan = large_cluster(release)
    rows += [row(f"A write to each of {LARGE:,} nodes", *resync), row(f"`plan --group` on {LARGE:,} nodes", *plan)]
    limit = goals.judge(f"under {scale.MOST_MEGABYTES} MB", megabytes < scale.MOST_MEGABYTES)
    rows.append(["The watcher's peak memory", f"{megabytes_before:.0f} MB", f"{megabytes:.0f} MB", limit])
    print_table("Beside release 0.1.0", ["", "0.1.0", "Now", f"Share (goal: {MOST_OF_THE_RELEASE})"], rows)
    return goals.are_met
