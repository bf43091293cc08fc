"""One history from its seed: running it, shrinking it if it fails, and telling it."""

import functools
import traceback
from collections import defaultdict

from tests.simulation import reach
from tests.simulation.at_rest import check_at_rest
from tests.simulation.past import Violation
from tests.simulation.scenario import draw_faults, set_up
from tests.simulation.world import World

CALM_SECONDS = 2 * 3600  # past every fault, timeout and patience


def run(seed, faults=None):
    """Returns the world, and the promise that was broken with its detail, if one was."""
    world = World(seed)
    set_up(world, seed)
    for fault in draw_faults(seed) if faults is None else faults:
        world.on_moment[fault.moment].append((fault.delay, functools.partial(fault.strike, world)))
    try:
        world.run(CALM_SECONDS)
        check_at_rest(world)
    except Violation as violation:
        return world, violation.args
    except Exception as error:
        return world, ("no pass breaks", "".join(traceback.format_exception(error, limit=-3)))
    return world, None


def run_all(seeds):
    """Returns the promise that each failing seed broke, and the seeds that reached each goal."""
    broken, seeds_by_goal = {}, defaultdict(list)
    with reach.recording() as reached:
        for seed in seeds:
            reached.clear()
            world, violation = run(seed)
            if violation:
                broken[seed] = violation[0]
            for goal in {*+reached, *reach.outcomes(world)}:
                seeds_by_goal[goal].append(seed)
    return broken, seeds_by_goal


def first_failure_without(check, seeds):
    """The seed and the promise, or None."""
    with reach.without(check):
        return next(((seed, violation[0]) for seed in seeds if (violation := run(seed)[1])), None)


def shrink(seed, promise):
    """The seed's faults, without those that the failure does not need."""
    faults = draw_faults(seed)
    for fault in list(faults):
        fewer = [one for one in faults if one is not fault]
        if (broken := run(seed, fewer)[1]) and broken[0] == promise:
            faults = fewer
    return faults


def story(seed, most_lines=70):
    world, broken = run(seed)
    if broken:
        world, broken = run(seed, shrink(seed, broken[0]))
    lines = [f"{seconds:8.2f}  {line}" for seconds, line in world.timeline.story]
    if len(lines) > most_lines:
        lines = [*lines[: most_lines - 25], "          ...", *lines[-25:]]
    ending = "BROKEN: {}: {}".format(*broken) if broken else "No promise was broken."
    return "\n".join([*lines, ending, f'Replay: make simulate ARGS="--seed {seed}"'])
