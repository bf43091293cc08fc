"""Rounds of work under faults, up to three at a time. The seed fixes the faults and the work, though not the timing."""

import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from random import Random

from lifecycle.model import names
from nodelife.sandbox.stage import staged
from nodelife.waiting import until
from tests.chaos.faults import FAULTS, Target
from tests.chaos.observer import Observer
from tests.chaos.rounds import Round
from tests.world import World

RESUME_SECONDS, FINISH_SECONDS = 15, 90
BUDGET_RESET_SECONDS = 120  # Kubernetes takes this long to give back the room of an eviction that was cut short
STRIKES_A_ROUND = 10  # then it is left to finish, or the faults might keep it from ever doing so

# Nothing from before the fault's end is still due, leased or failing, and every stream has been read since.
CAUGHT_UP = """
    SELECT NOT EXISTS (SELECT FROM work WHERE due_at < %s OR lease = ANY(%s) OR attempts > 0)
       AND NOT EXISTS (SELECT FROM streams WHERE seen_at < %s)"""


@dataclass
class Report:
    resumed_after: dict = field(default_factory=lambda: defaultdict(list))  # seconds, by kind of fault
    violations: list = field(default_factory=list)
    met: Counter = field(default_factory=Counter)  # how often the work had each kind of trouble
    rounds: int = 0
    operations: int = 0
    rows: int = 0


def seconds_to_resume(probe, node):
    """Until the interrupted work has had a pass, and a new request has been served."""
    began, stage, wanted = time.monotonic(), probe.stage, not probe.is_cordoned(node)
    ended_at, leases = stage.query("SELECT now(), ARRAY(SELECT lease FROM work WHERE lease IS NOT NULL)")[0]
    probe.annotate(node, {names.CORDON_PREFIX + "probe": "" if wanted else None})
    until(lambda: probe.is_cordoned(node) == wanted, FINISH_SECONDS, "a new request to be served")
    until(lambda: stage.query(CAUGHT_UP, ended_at, leases, ended_at)[0][0], FINISH_SECONDS, "the old work to go on")
    return time.monotonic() - began


def faults_in_turn(random, count):
    """Every kind once, in a new order each time."""
    order = [fault for _ in range(0, count, len(FAULTS)) for fault in random.sample(list(FAULTS), len(FAULTS))]
    return order[:count]


def next_together(faults, random):
    """Takes the next fault, with up to two of those after it."""
    together, most = [faults.pop(0)], random.choice([1, 2, 3])
    while faults and len(together) < most and all(FAULTS[faults[0]].isdisjoint(FAULTS[one]) for one in together):
        together.append(faults.pop(0))
    return together


def run(count, seed, *, folder=None, env=None, say=print, agents_return=True):
    report, faults = Report(), faults_in_turn(Random(seed), count)
    with (
        staged(durable=True, folder=folder) as stage,
        Observer(stage.box.api) as observer,
        Target(stage, Random(seed), env or {}) as target,
        World(stage) as probe,
    ):
        stage.wait_idle()
        node = probe.node()
        while faults or not report.rounds:
            report.rounds += 1
            offset = target.requests_offset()
            with Round(stage) as round:
                target.round = round.begin(Random(f"{seed} {report.rounds}"), agents_return=agents_return)
                for _ in range(STRIKES_A_ROUND):
                    time.sleep(target.random.uniform(0, 0.6))
                    if not faults or not round.unfinished():
                        break
                    together = next_together(faults, target.random)
                    with ThreadPoolExecutor(len(together)) as pool:
                        list(pool.map(lambda fault: fault(target), together))
                    seconds, listed = seconds_to_resume(probe, node), [fault.__name__ for fault in together]
                    for name in listed:
                        report.resumed_after[name].append(seconds)
                    report.met["faults that overlapped"] += len(listed) * (len(listed) > 1)
                    say(f"{count - len(faults)}. {' + '.join(listed)}: resumed after {seconds:.1f} s")
                    if seconds > RESUME_SECONDS:
                        report.violations.append(f"slow to resume: {seconds:.1f} s after {' + '.join(listed)}")
                target.aside.close()
                found = _finish(round) + observer.violations(round, target.requests(offset))
                say(f"Round {report.rounds} ({round.name}): {'; '.join(found) or 'clean'}")
                report.violations += found
                report.met += round.troubles()
        totals = "SELECT (SELECT count(*) FROM operations), (SELECT count(*) FROM transitions)"
        report.operations, report.rows = stage.query(totals)[0]
    return report


def _finish(round):
    try:
        until(lambda: not round.unfinished(), FINISH_SECONDS + BUDGET_RESET_SECONDS)
    except TimeoutError:
        waits = [one.waiting_for for one in round.operations_so_far() if not one.finished_at]
        found = [f"unfinished: {round.unfinished()} {waits} {round.group_condition(names.PROGRESSING)}"]
    else:
        found = []
    round.settle()
    return found
