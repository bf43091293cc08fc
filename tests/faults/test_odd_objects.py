"""Whatever the API server accepts harms only its own object."""

import os
from random import Random

import pytest

from lifecycle.model import names
from nodelife.waiting import until
from tests.faults import odd_objects
from tests.sandbox.admission import CordonWebhook

SEEDS = int(os.environ.get("NODELIFE_TEST_SEEDS", 3))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_odd_objects_are_recorded_and_drained_like_any_other(world, running, seed):
    random, plain = Random(seed), world.node(labels={"plain": ""})
    odd_objects.add_budget(world, random)
    nodes = [odd_objects.add_loaded_node(world, random) for _ in range(6)]
    odd_objects.add_group(world, random)
    for command in (["status"], ["status", *nodes], ["plan", *nodes], ["plan", "--group", world.name, "--all"]):
        assert "Traceback" not in world.nodelife(*command).stderr

    for node in (*nodes, plain):
        world.hold(node, force=True, allowDowntime=True, ignoreDoNotDisrupt=True)
    world.wait_for(plain, names.DRAINED)
    for node in nodes:
        until(lambda node=node: "alice" in world.get(node).annotations.get(names.PROGRESS, ""), what="progress")
    world.settle()
    assert all(map(world.is_cordoned, nodes))
    assert all(len(world.rows(node, "hold")) == 1 for node in nodes)
    assert [line for one in running.processes for line in one.output().splitlines() if "Traceback" in line] == []
    assert world.stage.query("SELECT name, last_error FROM work WHERE last_error IS NOT NULL") == []
    world.run("audit", "--node", nodes[0])


def test_a_holder_that_is_too_long_for_an_index_is_served(world, running):
    node, holder = world.loaded_node(), Random(0).randbytes(1500).hex()
    world.annotate(node, {names.DRAIN_PREFIX + "long": f'{{"holder": "{holder}"}}'})
    world.wait_for(node, names.DRAINED)
    assert world.wait_rows(node, "hold")[0].actor.startswith(holder[:300])


def test_a_pod_that_may_take_millennia_to_stop_is_drained(world, running):
    node = world.loaded_node(pod_spec={"terminationGracePeriodSeconds": 999_999_999_999})
    world.group(world.machines(), rollout={"start": "Automatic"})
    world.annotate(node, {names.NEEDS_UPDATE: ""})
    world.wait_phase(node, "Succeeded")


def test_a_change_that_the_database_refuses_is_reported_and_the_stream_moves_on(world, running):
    poisoned, other = world.nodes(2)
    refuse = f"CHECK (name <> '{poisoned}' OR action <> 'taint') NOT VALID"
    world.stage.query(f"ALTER TABLE transitions ADD CONSTRAINT poison {refuse}")
    try:
        for node in (poisoned, other):
            world.box.kubectl("taint", "node", node, "odd=yes:NoSchedule")
        world.wait_rows(other, "taint")
        world.hold(poisoned)
        world.wait_for(poisoned, names.DRAINED)
        world.settle()
        (problem,) = world.rows(poisoned, "problem")
        assert "cannot be recorded" in problem.reason
    finally:
        world.stage.query("ALTER TABLE transitions DROP CONSTRAINT poison")
    world.let_go(poisoned)
    world.wait_rows(poisoned, "taint")


def test_a_refused_cordon_is_shown_everywhere_until_it_succeeds(world, running):
    node = world.node()
    world.group()
    with CordonWebhook(world.box, node):
        said = world.run("drain", node, code=1)
        assert ("no cordons on Fridays" in said, "no service" in said.lower()) == (True, False)
        assert "no cordons on Fridays" in " ".join(world.run("status", node).split())
        (stuck,) = world.rows(node, "stuck")
        assert ("no cordons on Fridays" in stuck.reason, world.operations(node)[0].is_stuck) == (True, True)
    world.wait_for(node, names.DRAINED)
    until(lambda: names.FAILING not in world.get(node).annotations, what="the cause to go")
    assert not world.operations(node)[0].is_stuck
