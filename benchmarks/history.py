"""Times the history's look-ups and reports at one size and at a tenth of it. Exits 1 if a target is missed.

python -m benchmarks.history [--rows 10000000] [--days 365]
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
from uuid import UUID

from sqlalchemy import event

from benchmarks.history_data import END, GROUPS, NODES, ROWS_AN_UPDATE, fill
from lifecycle.store.connections import connect
from lifecycle.store.database import Store
from lifecycle.store.history import answers, operations, reports, search
from lifecycle.store.history.search import Filter
from lifecycle.store.migrate import migrate
from nodelife.cli.audit import TABLE_ROWS
from nodelife.local.servers import PrivateServers

LOOK_UP_MS, LOOK_UP_RUNS, MOST_GROWTH = 100, 100, 2
REPORT_MS, REPORT_RUNS = 2000, 5
MONTH = timedelta(days=31)


class History:
    """A filled database, and questions about parts of it picked at random, so that no run repeats another's."""

    def __init__(self, url: str, rows: int, period: timedelta) -> None:
        engine = connect(url)
        migrate(engine)
        fill(Store(engine, "bench"), rows, period)
        self.store, self.rows, self.period = Store(engine, ""), rows, period
        self.random = random.Random(rows)
        self._seconds = 0.0
        event.listen(engine, "before_cursor_execute", lambda *_: self._add(-time.perf_counter()))
        event.listen(engine, "after_cursor_execute", lambda *_: self._add(time.perf_counter()))

    def _add(self, seconds: float) -> None:
        self._seconds += seconds

    def milliseconds(self, question: "Question") -> float:
        """From sending each statement until all its rows have arrived, without the time that Python then takes."""
        self._seconds = 0
        if not len(question(self)):
            raise AssertionError("a question that finds nothing measures nothing")
        return self._seconds * 1000

    def node(self) -> str:
        return f"node-{self.random.randrange(min(NODES, self.rows // ROWS_AN_UPDATE))}"

    def pod(self) -> str:
        return f"shop/pod-{self.random.randrange(self.rows // ROWS_AN_UPDATE)}-7"

    def operation(self) -> UUID:
        number = self.random.randrange(self.rows // ROWS_AN_UPDATE)
        return UUID(hashlib.md5(f"operation{number}".encode(), usedforsecurity=False).hexdigest())

    def moment(self) -> datetime:
        return END - self.period * self.random.uniform(0, 0.9)

    def audit(self, wanted: Filter) -> list[search.Row]:
        """The statements behind `nodelife audit` when it prints a table."""
        where, _ = search.last(self.store, wanted.where(), TABLE_ROWS)
        return [row for page in search.pages(self.store, where) for row in page]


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
    "operation": lambda h: operations.story(h.store, search.operation_id(h.store, h.operation().hex[:12])).steps,
}
REPORTS: dict[str, Question] = {
    "nodes-at": lambda h: answers.nodes_at(h.store, h.moment()),
    "report (all four)": lambda h: [
        row for one in reports.Topic for row in reports.report(h.store, one, END - MONTH, END)
    ],
}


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


def main(rows: int = 10_000_000, days: int = 365) -> bool:
    """Prints the figures as a Markdown table, and tells whether every target was met."""
    with tempfile.TemporaryDirectory() as folder, PrivateServers(Path(folder), durable=False) as servers:
        histories = []
        for size in (rows // 10, rows):
            print(f"Writing {size:,} rows over {days} days", file=sys.stderr, flush=True)
            histories.append(History(servers.create_database(f"rows_{size}"), size, timedelta(days=days)))
        results = [compare(name, *histories) for name in (*LOOK_UPS, *REPORTS)]
        with histories[-1].store.statements() as tx:
            on_disk = tx.run("SELECT pg_size_pretty(pg_total_relation_size('transitions'))").scalar()
    medians = [f"Median, {size:,} rows" for size in (rows // 10, rows)]
    header = ["Question", *medians, "Slowest", "Growth", "Goal", "Result"]
    for cells in (header, ["---"] * len(header), *results):
        print(f"| {' | '.join(cells)} |")
    print(f"\n{rows:,} rows take {on_disk}, with their indexes.")
    return all(result[-1] == "met" for result in results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=10_000_000, help="the larger size; it needs 1 GB of disk a million")
    parser.add_argument("--days", type=int, default=365, help="the period that the rows are spread over")
    options = parser.parse_args()
    if options.rows < 100_000 or options.days < 1:
        parser.error("give at least 100000 rows and 1 day")
    sys.exit(0 if main(options.rows, options.days) else 1)
