"""Runs seeded histories on every core. Exits 1 if one breaks a promise, or if part of the rules stays unreached."""

import argparse
import multiprocessing
import sys
import time
from collections import defaultdict

from tests.simulation import history, reach

CHUNK, MOST_STORIES, MOST_TRIES = 250, 3, 400


def simulate(pool, seeds):
    began, broken, seeds_by_goal = time.monotonic(), {}, defaultdict(list)
    chunks = [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]
    for chunk, (failed, reached) in zip(chunks, pool.imap(history.run_all, chunks), strict=True):
        broken |= failed
        for goal, own in reached.items():
            seeds_by_goal[goal] += own
        for seed, promise in failed.items():
            print(f"Seed {seed} breaks: {promise}", flush=True)
        if (done := chunk.stop - seeds.start) % 5000 == 0 or chunk.stop == seeds.stop:
            print(f"{done} histories, {len(broken)} broken, {time.monotonic() - began:.0f} s", flush=True)
    return broken, seeds_by_goal


def unnoticed_checks(pool, seeds_by_goal):
    """Each check is taken out in turn, for the histories in which it held something back."""
    tries = [(name, seeds_by_goal[f"check {name}"][:MOST_TRIES]) for name in reach.CHECKS]
    unnoticed = []
    for (name, _), found in zip(tries, pool.starmap(history.first_failure_without, tries, 1), strict=True):
        print(f"Without {name}: " + ("seed {} breaks: {}".format(*found) if found else "NOT NOTICED"))
        unnoticed += [] if found else [name]
    return unnoticed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--histories", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, help="tell this one history, shrunk if it fails")
    options = parser.parse_args()
    if options.seed is not None:
        print(history.story(options.seed))
        return bool(history.run(options.seed)[1])
    with multiprocessing.Pool() as pool:
        broken, seeds_by_goal = simulate(pool, range(options.first, options.first + options.histories))
        for seed in list({promise: seed for seed, promise in reversed(broken.items())}.values())[:MOST_STORIES]:
            print(f"\n{history.story(seed)}\n")
        counts = sorted((len(seeds_by_goal[goal]), goal) for goal in reach.goals())
        print("Reached least:", "; ".join(f"{goal} ({count})" for count, goal in counts[:5]))
        print("Never reached:", "; ".join(missed := [goal for count, goal in counts if not count]) or "nothing")
        return bool(broken or missed or unnoticed_checks(pool, seeds_by_goal))


if __name__ == "__main__":
    sys.exit(main())
