from urllib.request import urlopen

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.waiting import until
from tests.nodes.apps import DATABASE, MOVABLE, PORT, fragile_agent
from tests.nodes.checks import detached_pods, outages, unfinished_jobs
from tests.nodes.cluster import NODES, REBOOT_GROUP
from tests.nodes.deploying import apply, deploy, wait_until_whole
from tests.nodes.measuring import PODS, measured

GROUP = paths.of(paths.NODE_GROUPS, "workers")


def stored_lines(cluster):
    """What each member of the database serves from its volume, by node."""
    found = {}
    for pod in cluster.api.items(PODS, Json, {"labelSelector": f"app={DATABASE.name}"}):
        with urlopen(f"http://{pod['status']['podIP']}:{PORT}", timeout=5) as page:
            found[pod["spec"]["nodeName"]] = page.read().decode().split()
    return found


def reboots(cluster):
    return {name: cluster.machines[name].boots - 1 for name in NODES}


@pytest.mark.timeout(420)
def test_a_roll_reboots_every_node_and_loses_no_request_and_no_data(stage, cluster):
    apps = [*MOVABLE, DATABASE]
    cluster.kubectl("apply", "-f", str(REBOOT_GROUP))
    deploy(cluster, apps)
    before = cluster.boot_ids()

    with measured(cluster, apps) as seen:
        done = stage.nodelife("roll", "workers", "--all", timeout=300, capture_output=False)
        # Looked at straight away, because done means recovered.
        ready = {app.name: sum(pod.is_ready for pod in cluster.pods(app.name)) for app in apps}
        leftovers = detached_pods(cluster, apps) + unfinished_jobs(cluster)
        wait_until_whole(cluster, apps)

    assert outages(apps, seen) == ""
    assert done.returncode == 0
    assert ready == {app.name: len(app.nodes) for app in apps}
    assert leftovers == []
    assert cluster.cordoned() == []
    after = cluster.boot_ids()
    assert reboots(cluster) == dict.fromkeys(NODES, 1)
    assert set(before.values()).isdisjoint(after.values())
    assert stored_lines(cluster) == {node: [before[node], after[node]] for node in NODES}


def test_a_roll_stops_at_the_first_node_whose_critical_pod_does_not_come_back(stage, cluster):
    before = cluster.boot_ids()
    apply(cluster, fragile_agent(list(before.values())))
    cluster.kubectl("apply", "-f", str(REBOOT_GROUP))
    cluster.api.patch(GROUP, {"spec": {"rollout": {"returnTimeout": "25s"}}}, Json)
    until(lambda: sum(pod.is_ready for pod in cluster.pods("agent")) == len(NODES), 60, "the agents to be Ready")

    done = stage.nodelife("roll", "workers", "--all", timeout=120)

    print(done.stdout, done.stderr)
    assert sorted(reboots(cluster).values()) == [0, 0, 1]
    assert done.returncode == 1
    (first,) = (name for name, count in reboots(cluster).items() if count)
    node = cluster.nodes()[first]
    assert node.is_ready
    assert node.boot_id != before[first]
    assert cluster.cordoned() == [first]
    (agent,) = (pod for pod in cluster.pods("agent") if pod.spec.node_name == first)
    assert agent.name in cluster.api.get(GROUP, Json)["metadata"]["annotations"][names.HALT_PREFIX + first]
    assert agent.name in done.stdout
