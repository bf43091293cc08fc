"""A fixed set of seeds. `make simulate` runs many more."""

import os
import subprocess
import sys

import pytest

from tests.simulation import history, reach
from tests.simulation.scenario import draw_faults

SEEDS = range(1000)
# Each of these once found a defect. They need finding anew when what a seed stands for changes.
ONCE_BROKEN = [1874, 2841, 3475, 7179, 9750, 10652, 10769, 13385, 16166, 29378, 55701, 62371, 81046]
ONCE_BROKEN += [83, 2763, 4131, 4657, 6333, 7663, 11417, 12703, 14043, 15737, 16217, 18489]
RARE = [1342, 1749, 3736]  # they reach checks and a step that the others do not put to the test


@pytest.fixture(scope="module")
def results():
    return history.run_all([*SEEDS, *ONCE_BROKEN, *RARE])


@pytest.mark.timeout(600)
def test_no_history_breaks_a_promise(results):
    broken, _ = results
    assert not broken, history.story(min(broken))


def test_every_step_and_every_check_is_reached(results):
    _, seeds_by_goal = results
    steps = {goal.split()[1] for goal in seeds_by_goal if goal.startswith("step")}
    assert steps == {goal.split()[1] for goal in reach.goals() if goal.startswith("step")}
    assert {goal for goal in reach.goals() if goal.startswith(("check", "trigger"))} <= seeds_by_goal.keys()


@pytest.mark.parametrize("check", reach.CHECKS)
def test_it_is_noticed_when_a_safety_check_is_taken_out(results, check):
    _, seeds_by_goal = results
    assert history.first_failure_without(check, seeds_by_goal[f"check {check}"])


def test_a_failure_is_told_with_only_the_faults_that_it_needs(results):
    seed, _ = history.first_failure_without(
        "paused", [one for one in results[1]["check paused"] if len(draw_faults(one)) > 3]
    )
    with reach.without("paused"):
        story = history.story(seed, most_lines=1000)
        needed = history.shrink(seed, "paused means paused")
    assert 0 < story.count("FAULT") == len(needed) < len(draw_faults(seed))
    assert "BROKEN: paused means paused" in story
    assert story.endswith(f'--seed {seed}"')


def test_a_seed_replays_exactly_in_another_process():
    code = "from tests.simulation.history import story; [print(story(seed, 1000)) for seed in range(25)]"
    told = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": salt})
        for salt in "12"
    }
    assert len(told) == 1
