"""Runs rollouts, drains and terminations under seeded faults. Exits 1 if a promise was broken."""

import argparse
import functools
import sys
from pathlib import Path
from statistics import median

from tests.chaos.run import run

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--faults", type=int, default=500)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--keep", type=Path, help="a new folder, in which the logs and the database stay")
options = parser.parse_args()

report = run(options.faults, options.seed, folder=options.keep, say=functools.partial(print, flush=True))
print("\n| Fault | Times | Resumed after, median | Longest |\n| --- | --- | --- | --- |")
for name, seconds in sorted(report.resumed_after.items()):
    print(f"| {name} | {len(seconds)} | {median(seconds):.1f} s | {max(seconds):.1f} s |")
print(f"\n{report.rounds} rounds, {report.operations} operations, {report.rows} audit rows.")
print(", ".join(f"{number} {what}" for what, number in report.met.items()) + ".")
print("\n".join(report.violations) or "No promise was broken.")
sys.exit(bool(report.violations))
