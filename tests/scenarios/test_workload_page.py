"""What an application team reads on its workload's page, with the real service."""

import time

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.sandbox.stage import SERVICE_USER
from nodelife.waiting import until
from tests.history.serving import fetch, serving
from tests.scenarios.rolling import STALE, wait_rolled
from tests.world import World


@pytest.fixture(scope="module")
def site(stage):
    with serving(stage.engine) as url:
        yield url


def read(site, world, name="web"):
    answer = fetch(f"{site}/api/v1/workloads/{world.name}/{name}")
    assert answer.status in (200, 404)
    return answer.json() if answer.status == 200 else {"disruptions": [], "due": []}


def wait_recoveries(site, world, *wanted, name="web"):
    """Newest first."""

    def reached():
        found = read(site, world, name)["disruptions"]
        return found if tuple(one["recovery"] for one in found) == wanted else None

    try:
        return until(reached, 30, f"the recoveries {wanted}")
    except TimeoutError as error:
        error.add_note(f"{read(site, world, name)}\n{stored(world, 'replacements')}")
        raise


def wait_due(site, world, pods):
    keys = sorted(f"{world.name}/{pod}" for pod in pods)
    until(lambda: sorted(one["pod"] for one in read(site, world)["due"]) == keys, 30, f"{pods} to be due")
    return read(site, world)["due"]


def evict(world, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    world.api.create(paths.of(paths.PODS, pod, world.name) + "/eviction", eviction, Json)


def stored(world, table):
    return world.stage.query(f"SELECT xmin, * FROM {table} WHERE pod LIKE %s ORDER BY pod", f"{world.name}/%")


def scale(world, replicas):
    world.api.patch(paths.of(paths.DEPLOYMENTS, "web", world.name), {"spec": {"replicas": replicas}}, Json)
    world.ready()
    until(lambda: len(world.pods()) == replicas, what="the surplus pods to go")


def paused_rollout(world):
    """Two nodes in line with a pod each, and a third that is up to date and has one too."""
    stale, fresh = world.nodes(2, annotations=STALE), world.node()
    apart = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
    spread = apart | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Honor"}
    world.app("web", 3, pod_spec={"topologySpreadConstraints": [spread]})
    world.ready()
    world.group()
    world.run("pause", world.name)
    world.change_group(provider={"webhook": {"url": world.machines().url}}, rollout={"start": "Automatic"})
    return stale, fresh


def test_a_deployment_learns_who_drained_its_pods_and_how_long_each_took(world, site):
    node = world.loaded_node(replicas=2, start=2)
    old = world.pods(node)
    world.hold(node, reason="a new kernel", surge=False)
    found = wait_recoveries(site, world, "ready", "ready")
    assert sorted(one["pod"] for one in found) == [f"{world.name}/{pod}" for pod in old]
    assert sorted(one["replacement"] for one in found) == [f"{world.name}/{pod}" for pod in world.pods()]
    for one in found:
        assert (one["actor"], one["reason"], one["operation_kind"]) == ("alice", "a new kernel", "drain")
        assert 1.5 < one["seconds"] < 8
    page = fetch(f"{site}/workloads/{world.name}/web").data.decode()
    assert all(text in page for text in (*old, *world.pods(), "alice", "a new kernel", node))

    scale(world, 3)  # replaces nothing
    evict(world, world.pods()[0])
    wait_recoveries(site, world, "ready", "ready", "ready")
    assert len(stored(world, "replacements")) == 3


def test_a_stateful_pod_is_replaced_by_its_namesake(world, site):
    node = world.loaded_node("db", 2, kind="statefulset", start=1, stop=2)
    world.hold(node)
    found = wait_recoveries(site, world, "ready", "ready", name="db")
    assert sorted(one["pod"] for one in found) == [f"{world.name}/db-0", f"{world.name}/db-1"]
    assert all(one["replacement"] == one["pod"] and 2 < one["seconds"] < 10 for one in found)


def test_a_pod_that_is_replaced_first_is_one_disruption_with_no_gap(world, site):
    node = world.loaded_node(replicas=1, start=1)
    world.hold(node)
    world.wait_for(node, "Drained")
    (one,) = wait_recoveries(site, world, "ready-first")
    assert (one["action"], one["replacement"]) == ("evict", f"{world.name}/{world.pods()[0]}")
    assert one["detached_at"] < one["ready_at"] <= one["at"]


def test_another_tools_eviction_and_a_replacement_that_never_starts(world, site):
    node = world.loaded_node(replicas=2, start=1)
    first, second = world.pods()
    world.box.set_pulls(world.name, work=False)
    evict(world, first)
    (stuck,) = until(lambda: set(world.pods()) - {first, second}, what="a replacement")
    path = paths.of(paths.PODS, stuck, world.name)
    world.api.patch(path, {"metadata": {"annotations": {"sandbox.nodelife.dev/ready": "false"}}}, Json)
    world.box.set_pulls(world.name, work=True)
    world.wait_rows(node, "evict")  # two that the watcher sees at once cannot be told apart by their times
    evict(world, second)

    newer, older = wait_recoveries(site, world, "ready", "not-seen")
    assert (older["pod"], older["seconds"]) == (f"{world.name}/{first}", None)
    assert (newer["pod"], newer["operation_id"]) == (f"{world.name}/{second}", None)
    assert (newer["reason"], newer["actor_kind"] != "holder") == ("EvictionByEvictionAPI", True)


def test_a_pod_whose_replacement_cannot_start_is_due_and_then_given_back(world, site):
    node = world.loaded_node(replicas=1)
    pods = world.pods()
    world.box.set_pulls(world.name, work=False)
    world.hold(node, value="a new disk")
    wait_recoveries(site, world, "still-serving")
    (due,) = wait_due(site, world, pods)
    assert (due["node"], due["due_for"], due["step"], due["reason"]) == (node, "drain", "Draining", "a new disk")
    world.let_go(node)
    wait_recoveries(site, world, "given-back")
    wait_due(site, world, [])


def test_a_paused_rollout_shows_its_pods_and_follows_them_without_polling(world, site):
    stale, fresh = paused_rollout(world)

    def on_stale():
        return [pod for node in stale for pod in world.pods(node)]

    due = wait_due(site, world, on_stale())
    assert [(one["node"], one["due_for"], one["operation_id"]) for one in due] == [(n, "update", None) for n in stale]
    assert world.pods(fresh)
    world.settle()
    offset, rows = world.box.requests_offset(), stored(world, "due_pods")
    time.sleep(5)  # two rounds of the watcher
    assert stored(world, "due_pods") == rows

    for replicas in (6, 1):
        scale(world, replicas)
        wait_due(site, world, on_stale())
    asked = [one for one in world.box.requests(offset) if (one.user, one.resource) == (SERVICE_USER, "pods")]
    assert [
        one.uri for one in asked if one.verb == "list" and "resourceVersion=" in one.uri and "/api/v1/pods" in one.uri
    ] == []

    world.run("resume", world.name)
    wait_rolled(world)
    until(lambda: not stored(world, "due_pods"), what="the rows to go")


def test_after_a_restart_the_due_pods_are_right_and_no_time_is_made_up(own_stage):
    with own_stage.service(workers=1) as service, World(own_stage) as world, serving(own_stage.engine) as site:
        stale, _ = paused_rollout(world)
        first, second = (world.pods(node)[0] for node in stale)
        wait_due(site, world, [first, second])

        service.watchers[0].kill()
        evict(world, first)
        until(lambda: first not in world.pods(), what="the pod to go")
        world.ready()
        service.start()
        wait_due(site, world, [pod for node in stale for pod in world.pods(node)])
        assert wait_recoveries(site, world, "not-seen")[0]["is_late"]

        evict(world, second)
        wait_recoveries(site, world, "ready", "not-seen")
        wait_due(site, world, [pod for node in stale for pod in world.pods(node)])
