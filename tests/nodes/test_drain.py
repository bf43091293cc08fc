import os
import re
import time
from dataclasses import replace

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from nodelife.local.processes import Process
from nodelife.local.service import COMMAND
from nodelife.waiting import until
from tests.nodes import images
from tests.nodes.apps import LONE, MOVABLE, PRE_STOP_SECONDS
from tests.nodes.checks import detached_pods, outages
from tests.nodes.deploying import deploy, wait_until_whole
from tests.nodes.measuring import measured

PULL_FAILURE = re.compile("ErrImagePull|ImagePullBackOff")


def test_a_drain_loses_no_request(stage, cluster):
    deploy(cluster, MOVABLE)

    with measured(cluster, MOVABLE) as seen:
        done = stage.nodelife("drain", "n1", "--timeout=60s", capture_output=False)
        left = [pod.name for pod in cluster.pods() if pod.spec.node_name == "n1"]
        wait_until_whole(cluster, MOVABLE)

    assert outages(MOVABLE, seen) == ""
    assert done.returncode == 0
    assert detached_pods(cluster, MOVABLE) == []
    assert left == [], "Drained means that the pods are gone, not only that their containers have stopped"


def test_a_lone_pod_keeps_serving_while_its_replacement_cannot_get_its_image(stage, cluster, tmp_path):
    app = replace(LONE, image="localhost:5000/lone:1")  # no registry listens on a node's loopback
    cluster.machines["n1"].run("ctr", "--namespace=k8s.io", "images", "tag", images.BUSYBOX, app.image)
    deploy(cluster, [app])
    (old,) = cluster.pods()
    env = dict.fromkeys(os.environ) | stage.env

    def has_pull_failed():
        return any(PULL_FAILURE.search(str(pod["status"])) for pod in cluster.api.items(paths.PODS, Json))

    with (
        measured(cluster, [app]) as seen,
        Process("drain", [*COMMAND, "drain", "n1"], log=tmp_path / "drain.log", env=env) as drain,
    ):
        until(has_pull_failed, 30, "the replacement's kubelet to report the image")
        until(lambda: PULL_FAILURE.search(drain.output()), 5, f"the drain to say why, in {drain.log}")
        time.sleep(2 * PRE_STOP_SECONDS)  # an eviction would have cost requests by now
        assert cluster.cordoned() == ["n1"]
        (replacement,) = (pod for pod in cluster.pods() if pod.uid != old.uid)
        assert replacement.name in drain.output()

        stage.nodelife("uncordon", "n1", check=True)
        assert drain.wait(20) == 1
        wait_until_whole(cluster, [app])

    assert outages([app], seen) == ""
    assert [(pod.uid, pod.labels) for pod in cluster.pods()] == [(old.uid, old.labels)]
    assert detached_pods(cluster, [app]) == []
    assert cluster.cordoned() == []
