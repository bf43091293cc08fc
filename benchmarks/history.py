"""Times the history's look-ups and reports at one size and at a tenth of it. Exits 1 if a target is missed.

python -m benchmarks.history [--rows 10000000] [--days 365] [--keep FOLDER]
"""

import argparse
import hashlib
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sized
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from unittest import mock
from uuid import UUID

from benchmarks.figures import print_table, seconds_of
from benchmarks.history_data import END, GROUPS, NODES, RETIRED_USER, RETIRED_WORKLOAD, ROWS_AN_UPDATE, fill
from lifecycle.store import connections, database
from lifecycle.store.connections import connect
from lifecycle.store.database import Store
from lifecycle.store.history import answers, operations, reading, reports, search, workloads
from lifecycle.store.history.search import Filter
from lifecycle.store.migrate import migrate
from nodelife.cli.audit import TABLE_ROWS
from nodelife.history.filters import read_filter
from nodelife.history.hints import hints
from nodelife.local.servers import PrivateServers

LOOK_UP_MS, LOOK_UP_RUNS, MOST_GROWTH = 100, 100, 2
SEARCH_RUNS = 25
REPORT_MS, REPORT_RUNS = 2000, 5
MONTH = timedelta(days=31)

_SOME_PODS = "SELECT detail ->> 'pod' FROM transitions TABLESAMPLE SYSTEM (:percent) WHERE action = 'evict'"


class History:
    """A filled database, and questions about parts of it picked at random, so that no run repeats another's."""

    def __init__(self, url: str, rows: int, period: timedelta) -> None:
        engine = connect(url)
        migrate(engine)
        self.store, self.rows, self.period = Store(engine, ""), rows, period
        if not reading.clusters(self.store):
            print(f"Writing {rows:,} rows over {period.days} days", file=sys.stderr, flush=True)
            fill(Store(engine, "bench"), rows, period)
        self.random = random.Random(rows)
        self._pods = reading.fetch(self.store, str, _SOME_PODS, percent=100 * 4000 / rows)

    def milliseconds(self, question: Question) -> float:
        """From sending each statement until all its rows have arrived, without the time that Python then takes."""
        seconds = []

        def timed(*arguments: Any) -> None:
            seconds.append(seconds_of(lambda: connections.execute(*arguments)))

        with mock.patch.object(database, "execute", timed):
            if not len(question(self)):
                raise AssertionError("a question that finds nothing measures nothing")
        return sum(seconds) * 1000

    def node(self) -> str:
        return f"node-{self.random.randrange(min(NODES, self.rows // ROWS_AN_UPDATE))}"

    def pod(self) -> str:
        return self.random.choice(self._pods)

    def operation(self) -> UUID:
        number = self.random.randrange(self.rows // ROWS_AN_UPDATE)
        return UUID(hashlib.md5(f"operation{number}".encode(), usedforsecurity=False).hexdigest())

    def rollout(self) -> str:
        number = self.random.randrange(self.rows // ROWS_AN_UPDATE)
        return hashlib.md5(f"rollout{number // NODES}-{number % GROUPS}".encode(), usedforsecurity=False).hexdigest()

    def moment(self) -> datetime:
        return END - self.period * self.random.uniform(0, 0.9)

    def audit(self, wanted: Filter) -> list[search.Row]:
        """The statements behind `nodelife audit` when it prints a table."""
        where, _ = search.last(self.store, wanted.where(), TABLE_ROWS)
        return [row for page in search.pages(self.store, where) for row in page]

    def search(self, typed: dict[str, Any]) -> tuple[float, bool]:
        """The milliseconds from what was typed to the rows and the hints, Python's included, and whether any match."""
        began = time.perf_counter()
        wanted = read_filter(self.store, **typed)
        rows = self.audit(wanted)
        hints(self.store, wanted, has_rows=bool(rows))
        return (time.perf_counter() - began) * 1000, bool(rows)


Question = Callable[[History], Sized]

LOOK_UPS: dict[str, Question] = {
    "audit --node": lambda h: h.audit(Filter(nodes=(h.node(),))),
    "audit --pod": lambda h: h.audit(Filter(pod=h.pod())),
    "audit --operation": lambda h: h.audit(Filter(operation=h.operation())),
    "audit --since --until": lambda h: h.audit(Filter(since=(at := h.moment()) - timedelta(days=1), until=at)),
    "audit --group --until": lambda h: h.audit(Filter(group=f"group-{h.random.randrange(GROUPS)}", until=h.moment())),
    "audit --action --until": lambda h: h.audit(Filter(actions=("cordon",), until=h.moment())),
    "who-cordoned": lambda h: answers.custody(h.store, h.node()).cordon.actor,  # type: ignore[union-attr]
    "why-evicted": lambda h: answers.evictions(h.store, h.pod(), 10),
    "a workload's page": lambda h: workloads.workload(h.store, "team-0/web", 100).disruptions,  # type: ignore[union-attr]
    "operation": lambda h: operations.story(h.store, search.operation_id(h.store, h.operation().hex[:12])).steps,
}
REPORTS: dict[str, Question] = {
    "nodes-at": lambda h: answers.nodes_at(h.store, h.moment()),
    "report (all four)": lambda h: [
        row for one in reports.Topic for row in reports.report(h.store, one, END - MONTH, END)
    ],
}

# For each option: a common value, a rare one, one that was common long ago, and a mistyped one.
SEARCHES: dict[str, tuple[str, tuple[str | None, str | None, str | None, str]]] = {
    "--namespace": ("namespace", ("team-0", "team-96", "legacy", "taem-5")),
    "--workload": ("workload", ("team-0/web", "team-59/upload-v1999", RETIRED_WORKLOAD, "team-0/wbe")),
    "--workload, with a kind": (
        "workload",
        ("deploy/team-0/web", "sts/team-52/cart", f"deploy/{RETIRED_WORKLOAD}", "sts/team-0/web"),
    ),
    "--budget": ("budget", ("team-0/web", "team-59/upload-v1999", RETIRED_WORKLOAD, "team-0/wbe")),
    "--pod NS/START": ("pod", ("team-0/web", "team-59/upload-v1999", RETIRED_WORKLOAD, "team-0/wbe")),
    "--pod START": ("pod", ("w", "upload-v1999", "monolith", "wbe")),
    "--pod NAME": ("pod", ("db-0", None, None, "db-o")),
    "--user": ("user", ("user-0@example.com", "user-199@example.com", RETIRED_USER, "user-7@exmaple.com")),
    "--node": ("nodes", (None, "node-17", None, "ndoe-17")),
    "--group": ("group", ("group-0", None, None, "gruop-0")),
    "--actor": ("actor", ("person-0", None, None, "preson-0")),
    "--rollout": ("rollout", (None, None, None, "00000000")),
}


def time_search(history: History, field: str, value: str, *, finds: bool) -> list[float]:
    """Every other run ends at a random time, as a later page does."""
    times = []
    for run in range(SEARCH_RUNS):
        typed: dict[str, Any] = {field: [value] if field == "nodes" else value}
        milliseconds, has_rows = history.search(typed | ({"until": history.moment().isoformat()} if run % 2 else {}))
        if run == 0 and has_rows != finds:
            raise AssertionError(f"{field} {value} was meant to find {'rows' if finds else 'nothing'}")
        times.append(milliseconds)
    return times


def searches(name: str, history: History) -> list[str]:
    field, values = SEARCHES[name]
    if field == "rollout":
        values = (history.rollout()[:8], *values[1:])
    runs = [time_search(history, field, value, finds=place < 3) if value else [] for place, value in enumerate(values)]
    slowest = max(max(times, default=0) for times in runs)
    medians = [f"{statistics.median(times):.0f} ms" if times else "" for times in runs]
    return [name, *medians, f"{slowest:.0f} ms", "met" if slowest < LOOK_UP_MS else "MISSED"]


def compare(name: str, small: History, large: History) -> list[str]:
    is_look_up = name in LOOK_UPS
    question, runs = (LOOK_UPS[name], LOOK_UP_RUNS) if is_look_up else (REPORTS[name], REPORT_RUNS)
    # In turns, so that whatever else the machine does weighs on both alike.
    pairs = [(small.milliseconds(question), large.milliseconds(question)) for _ in range(runs)]
    before, after = (statistics.median(times) for times in zip(*pairs, strict=True))
    slowest = max(pair[1] for pair in pairs)
    is_met = slowest < LOOK_UP_MS and after <= MOST_GROWTH * before if is_look_up else slowest < REPORT_MS
    target = f"< {LOOK_UP_MS} ms, <= {MOST_GROWTH}x" if is_look_up else f"< {REPORT_MS} ms"
    times = [f"{milliseconds:.1f} ms" for milliseconds in (before, after, slowest)]
    return [name, *times, f"{after / before:.2f}x", target, "met" if is_met else "MISSED"]


def main(rows: int = 10_000_000, days: int = 365, keep: Path | None = None) -> bool:
    """Prints the figures as a Markdown table, and tells whether every target was met."""
    with tempfile.TemporaryDirectory() as folder, PrivateServers(keep or Path(folder), durable=False) as servers:
        histories = [
            History(servers.create_database(f"rows_{size}_days_{days}"), size, timedelta(days=days))
            for size in (rows // 10, rows)
        ]
        searched = [searches(name, histories[-1]) for name in SEARCHES]
        results = [compare(name, *histories) for name in (*LOOK_UPS, *REPORTS)]
        with histories[-1].store.statements() as tx:
            on_disk = tx.run("SELECT pg_size_pretty(pg_total_relation_size('transitions'))").scalar()
    medians = [f"Median, {size:,} rows" for size in (rows // 10, rows)]
    header = ["Question", *medians, "Slowest", "Growth", "Goal", "Result"]
    print_table("Look-ups and reports, in the database", header, results)
    header = ["Search", "Common", "Rare", "Common long ago", "Mistyped", "Slowest", f"Under {LOOK_UP_MS} ms"]
    print_table(f"Searches of {rows:,} rows, with their hints", header, searched)
    print(f"\n{rows:,} rows take {on_disk}, with their indexes.")
    return all(result[-1] == "met" for result in (*results, *searched))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=10_000_000, help="the larger size; it needs 1 GB of disk a million")
    parser.add_argument("--days", type=int, default=365, help="the period that the rows are spread over")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the databases here, for the next run")
    options = parser.parse_args()
    if options.rows < 100_000 or options.days < 1:
        parser.error("give at least 100000 rows and 1 day")
    sys.exit(0 if main(options.rows, options.days, options.keep) else 1)
