"""Done means recovered: a roll goes on only once its node is fit and its workloads are as they were."""

from datetime import UTC, datetime, timedelta

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.sandbox.pods import AFTER_REBOOT, FINISH, STOP_SECONDS, Pod
from nodelife.waiting import until
from tests.scenarios.rolling import CLAIM, STALE, updated, wait_rolled

CRITICAL = {"priorityClassName": "system-node-critical"}


def rebooting(machines):
    return {"webhook": {"url": machines.url, "updates": "Reboot"}}


@pytest.mark.parametrize("at_once", [1, 3])
def test_a_roll_with_no_budgets_keeps_every_service_up(world, at_once):
    nodes = [world.node(annotations=STALE)]
    world.app("dns", 2, start=0.3)
    world.app("lone", start=0.3)
    world.ready()
    nodes += world.nodes(2, annotations=STALE)
    for number, node in enumerate(nodes):
        world.local_volume(f"data-db-{number}", node)
    world.app("db", 3, kind="statefulset", start=0.5, spec={"volumeClaimTemplates": [CLAIM]})
    world.ready()
    machines = world.machines()
    world.group(provider=rebooting(machines), rollout={"maxUnavailable": at_once})
    plan = world.plan("--group", world.name, "--strict")
    expected = {"db": 2, "dns": 1, "lone": 1}
    assert {one["workload"].split("/")[1]: one["fewestReady"] for one in plan["workloads"]} == expected

    with world.readiness() as seen:
        world.run("roll", world.name)
        assert all(
            pod.is_serving for pod in world.api.items(paths.within(paths.PODS, world.name), Pod)
        )  # when it says Done
    assert seen.fewest == expected
    assert sorted(updated(machines)) == nodes
    assert all(world.rows(node, "skip") == [] for node in nodes)


@pytest.mark.parametrize("budget", [None, 1])
def test_a_workload_that_was_already_short_does_not_stall_the_fleet(world, budget):
    node = world.node(annotations=STALE)
    world.app("db", 1, kind="statefulset", budget=budget)
    world.ready()
    world.box.kubectl("cordon", node)
    world.node()
    world.box.set_pulls(world.name, work=False)
    world.box.kubectl("scale", "statefulset", "db", "--replicas=2", "-n", world.name)
    world.ready()
    world.box.kubectl("uncordon", node)
    empty, machines = world.node(annotations=STALE), world.machines()
    world.group(machines)
    assert "only 1 of 2 pods are Ready" in world.run("plan", "--group", world.name, code=1)

    said = world.run("roll", world.name, code=1)
    assert all(text in said for text in (f"Skipped: {node}", "db-1 cannot start"))
    assert (updated(machines), [row.actor for row in world.rows(node, "cordon")]) == ([empty], ["kubectl"])
    world.box.set_pulls(world.name, work=True)
    wait_rolled(world)


def add_agent(world, **options):
    world.box.add_daemonset(world.name, "agent", node_selector={"pool": world.name}, pod_spec=CRITICAL, **options)
    world.ready()


@pytest.mark.parametrize("is_unnoticed", [True, False])
def test_a_critical_pod_that_the_reboot_breaks_stops_the_roll_at_the_first_node(world, is_unnoticed):
    world.nodes(3, annotations=STALE)
    add_agent(world, annotations={AFTER_REBOOT: "Crash"})
    machines = world.machines()
    machines.reboots_unnoticed = is_unnoticed
    world.group(machines, rollout={"returnTimeout": "6s"})
    said = world.run("roll", world.name, code=1)
    assert "Waiting for system-critical" in said.partition("alted")[0]  # while it still waits
    (node,) = updated(machines)
    assert f"{world.pods(node)[0]} cannot start (CrashLoopBackOff" in said
    assert world.rows(node, "uncordon") == []


def test_a_critical_pod_that_starts_again_lets_the_roll_go_on(world):
    nodes = world.nodes(2, annotations=STALE)
    add_agent(world)
    machines = world.machines()
    machines.reboots_unnoticed = True
    world.group(machines)
    world.run("roll", world.name)
    assert sorted(updated(machines)) == nodes


@pytest.mark.parametrize("is_replaced", [False, True])
def test_the_critical_daemon_sets_that_ran_there_must_run_there_again(world, is_replaced):
    node, machines = world.node(annotations=STALE), world.machines()
    add_agent(world)
    machines.answers, machines.replace_on_update = [202] * 100, is_replaced
    world.group(machines, rollout={"start": "Automatic"})
    until(lambda: machines.calls, what="the provider call")
    # Its controller can make no pod, as when it backs off after a graceful shutdown has left the last one Failed.
    unusable = {"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}}}
    unusable["spec"]["template"] = {"spec": {"runtimeClassName": "missing"}}
    world.api.patch(path := paths.of(paths.DAEMON_SETS, "agent", world.name), unusable, Json)
    world.box.finish_pod(world.name, world.pods(node)[0], "Failed")
    machines.answers.clear()

    until(lambda: f"DaemonSets to run there again: {world.name}/agent" in (world.operations()[0].waiting_for or ""), 30)
    world.api.patch(path, {"spec": {"template": {"spec": {"runtimeClassName": None}}}}, Json)
    world.wait_phase(node, "Succeeded", seconds=40)


def job_group(world, finish, **rollout):
    template = {"metadata": {"annotations": {FINISH: finish}}, "spec": {"containers": [{"name": "a", "image": "b"}]}}
    world.group(provider={"job": {"template": template}}, rollout={"start": "Automatic", **rollout})


def job_of(world, node):
    name = world.get(node).annotations.get(names.LAST_JOB)
    return name and world.api.find(paths.of(paths.JOBS, name, "nodelife"), Json)


def test_a_job_that_has_not_run_is_withdrawn_before_its_node_goes_back(world):
    node = world.node(annotations=STALE)
    job_group(world, "Never", returnTimeout="3s")
    until(lambda: job_of(world, node), what="the Job")
    world.wait_group("Halted")
    world.run("abort", world.name)
    world.run("retry", node)
    world.wait_cordoned(node, False)
    assert job_of(world, node) is None
    assert all("deletionTimestamp" in pod["metadata"] for pod in world.box.pods("nodelife", node))
    world.wait_rows(node, "uncordon")
    assert [row.action for row in world.rows(node) if row.action in ("delete-job", "uncordon")] == [
        "delete-job",
        "uncordon",
    ]


def test_a_jobs_pod_that_would_be_refused_is_found_before_the_cordon(world):
    node, cause = world.node(annotations=STALE), "no PriorityClass with name missing"
    template = {"spec": {"containers": [{"name": "a", "image": "b"}], "priorityClassName": "missing"}}
    world.group(provider={"job": {"template": template}}, rollout={"start": "Automatic"})
    assert cause in world.wait_group("NodesSkipped")["message"]
    assert world.rows(node, "cordon") == []


def test_a_job_that_the_reboot_ended_is_kept_for_its_log(world):
    node = world.node(annotations=STALE)
    job_group(world, "Never")
    until(lambda: [pod for pod in world.box.pods("nodelife", node) if pod["status"]["phase"] == "Running"])
    world.box.reboot_node(node, 0.1, unnoticed=True)
    world.wait_phase(node, "Succeeded")
    assert job_of(world, node)
    assert [pod["status"]["phase"] for pod in world.box.pods("nodelife", node)] == ["Failed"]


def test_an_ordinary_daemon_set_that_served_must_serve_again(world):
    world.nodes(2, annotations=STALE)
    world.box.add_daemonset(
        world.name, "ingress", node_selector={"pool": world.name}, annotations={AFTER_REBOOT: "Crash"}
    )
    world.box.add_daemonset(world.name, "broken", node_selector={"pool": world.name}, ready=False)
    world.ready()
    machines = world.machines()
    world.group(machines, rollout={"returnTimeout": "4s"})
    said = world.run("roll", world.name, code=1)
    assert ("/ingress-" in said, "/broken-" in said, len(machines.calls)) == (True, False, 1)


@pytest.mark.parametrize(
    "options",
    [{"labels": {names.DRAIN_LABEL: "skip"}}, {"pod_spec": {"tolerations": [{"operator": "Exists"}]}}],
    ids=["skipped", "they come back"],
)
def test_pods_that_stay_are_not_taken_down_together_by_the_reboot(world, options):
    node, machines = world.node(annotations=STALE), world.machines()
    world.app("web", 2, **options)
    world.ready()
    world.group(machines)
    assert "must keep 1 of 2 pods Ready" in world.run("roll", world.name, code=1)
    assert (machines.calls, world.is_cordoned(node)) == ([], False)
    world.change_group(drain={"allowDowntime": True})
    world.run("roll", world.name)


def test_a_repair_that_a_pod_would_block_does_not_begin(world):
    node, machines = world.loaded_node(replicas=1, annotations={names.DO_NOT_DISRUPT: "true"}), world.machines()
    world.group(machines, health={"repair": True, "timeout": "0s"})
    world.box.set_condition(node, "DiskPressure", True)
    assert "do-not-disrupt" in world.wait_group("NodesSkipped")["message"]
    assert (world.condition(node, names.TERMINATING), world.is_cordoned(node)) == ({}, False)


def test_updates_that_each_hold_a_pod_that_the_other_waits_for_both_end(world):
    _goes_first_and_alone, *nodes = world.nodes(3, annotations=STALE)
    for app in ("a", "b"):
        for number, node in enumerate(nodes):
            world.local_volume(f"data-{app}-{number}", node)
        world.app(app, 2, kind="statefulset", spec={"volumeClaimTemplates": [CLAIM]})
    world.ready()
    # Each node takes another app's pod first.
    first = {
        "matchExpressions": [{"key": "statefulset.kubernetes.io/pod-name", "operator": "In", "values": ["a-0", "b-1"]}]
    }
    drain = {"replacementTimeout": "4s", "rules": [{"podSelector": first, "order": -1}]}
    world.box.api.patch(
        paths.of(paths.PODS, "a-0", world.name), {"metadata": {"annotations": {STOP_SECONDS: "2"}}}, Json
    )
    world.box.api.patch(
        paths.of(paths.PODS, "b-1", world.name), {"metadata": {"annotations": {STOP_SECONDS: "2"}}}, Json
    )
    world.group(provider=rebooting(world.machines()), drain=drain, rollout={"maxUnavailable": 2})
    with world.readiness() as seen:
        world.run("roll", world.name)
    assert seen.fewest == {"a": 1, "b": 1}
    assert "Cancelled" in [one.phase for one in world.operations()]


def test_an_update_waits_out_a_budget_that_an_eviction_spent_without_deleting_its_pod(world):
    node = world.node(annotations=STALE)
    world.app("db", 2, kind="statefulset", budget=1)
    world.ready()
    world.node()
    evicted_at = datetime.now(UTC) - timedelta(seconds=105)  # so it is corrected in 15 s
    status = {"disruptionsAllowed": 0, "disruptedPods": {"db-0": evicted_at.isoformat()}}
    world.box.api.patch(paths.of(paths.BUDGETS, "db", world.name) + "/status", {"status": status}, Json)
    world.group(world.machines(), drain={"replacementTimeout": "2s"})
    assert f"counts {world.name}/db-0 as evicted" in world.run("roll", world.name)
    assert [one.phase for one in world.operations(node)] == ["Succeeded"]
