"""The chart with nothing but its image, on real nodes that it then reboots."""

import json
import os
import subprocess
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from lifecycle.model.workloads import Pod
from nodelife.local.binaries import programs
from nodelife.local.service import COMMAND
from nodelife.waiting import until
from tests.chart import dns
from tests.nodes.apps import MOVABLE
from tests.nodes.checks import outages
from tests.nodes.cluster import NODES, REBOOT_GROUP, RealCluster
from tests.nodes.deploying import apply, deploy, wait_until_whole
from tests.nodes.measuring import measured

CHART = Path(__file__).parents[2] / "deploy/helm/nodelife"
OWN_PODS = paths.within(paths.PODS, names.NAMESPACE)
VALUES = "--set=image.repository=nodelife,image.tag=test,trial.enabled=true"


@pytest.fixture
def cluster(tmp_path):
    """It has a local volume on n2, which is the hardest place for the trial's Postgres."""
    with RealCluster(tmp_path) as cluster, dns.serving(cluster.api):
        cluster.wait_for_nodes()
        for name in NODES:
            (link := cluster.machines[name].logs / "chart.tar").hardlink_to(os.environ["NODELIFE_TEST_IMAGES"])
            cluster.machines[name].run("ctr", "--namespace=k8s.io", "images", "import", "/var/log/chart.tar")
            link.unlink()
        cluster.machines["n2"].run("mkdir", "/var/lib/volume")
        term = {"matchExpressions": [{"key": names.HOSTNAME, "operator": "In", "values": ["n2"]}]}
        spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "5Gi"}, "local": {"path": "/var/lib/volume"}}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        apply(cluster, {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "trial"}, "spec": spec})
        yield cluster


def run(cluster, *command):
    env = {"PATH": os.defpath, "HOME": cluster.folder, "KUBECONFIG": cluster.kubeconfig_for("alice")}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr + cluster.kubectl("get", "pods", "-A", "-o", "wide").stdout


def audit(cluster, action):
    """From the web page's API."""
    template = '--template={{index .data "web-token" | base64decode}}'
    token = cluster.kubectl("get", "secret", "nodelife-trial", "--namespace=nodelife", template).stdout
    pods = cluster.api.items(OWN_PODS, Json, {"labelSelector": "app.kubernetes.io/component=web"})
    url = f"http://{pods[0]['status']['podIP']}:8080/api/v1/audit?action={action}"
    with urlopen(Request(url, headers={"Authorization": f"Bearer {token}"}), timeout=10) as answer:
        return sorted(row["name"] for row in json.load(answer)["rows"])


@pytest.mark.timeout(1500)
def test_it_reboots_the_nodes_that_it_runs_on_and_loses_no_request_and_no_row(cluster):
    def are_its_pods_ready():
        pods = [pod for pod in cluster.api.items(OWN_PODS, Pod) if not pod.is_finished]
        return len(pods) == 7 and all(pod.is_ready and not pod.is_deleting for pod in pods)

    helm = [programs("helm")["helm"], "upgrade", "--install", "nodelife", CHART, "--namespace=nodelife", VALUES]
    run(cluster, *helm, "--create-namespace", "--wait", "--timeout=5m")
    assert "nodelife-install" not in cluster.kubectl("get", "clusterrolebindings").stdout
    assert {pod.spec.node_name for pod in cluster.api.items(OWN_PODS, Pod)} == set(NODES)
    cluster.kubectl("apply", "-f", str(REBOOT_GROUP))
    # All the nodes share two cores, and a pod that requests no CPU gets none while nodelife's own are starting.
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "100m"}}]}
    apply(cluster, {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "cpu"}, "spec": limits})
    deploy(cluster, MOVABLE)

    with measured(cluster, MOVABLE) as seen:
        run(cluster, *COMMAND, "roll", "workers", "--all")
        wait_until_whole(cluster, MOVABLE)
    assert outages(MOVABLE, seen) == ""
    assert ([cluster.machines[name].boots for name in NODES], cluster.cordoned()) == ([2, 2, 2], [])

    run(cluster, *helm, "--wait", "--timeout=5m")  # which must keep the passwords
    until(are_its_pods_ready, 120, "nodelife's own pods")
    assert audit(cluster, "reboot") == audit(cluster, "provider") == sorted(NODES)
