"""The shipped examples for a patch night, a kubelet upgrade and fencing."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.local.binaries import program_of, programs
from nodelife.waiting import until
from tests.automation.alerts import prometheus
from tests.automation.bmc import emulated
from tests.history.hook import listening
from tests.nodes.apps import App
from tests.nodes.checks import outages
from tests.nodes.cluster import EXAMPLES, NODES, staged
from tests.nodes.deploying import apply, deploy, wait_until_whole
from tests.nodes.disk import NEW_KUBELET, OLD_KUBELET
from tests.nodes.measuring import measured

WEB = App("web", "2 replicas", ("n1", "n2"))
DATABASE = App("db", "StatefulSet of 1", ("n1",), kind="StatefulSet")

# These machines were not set up by kubeadm and reach no package repository, so the example's script meets stand-ins.
NOTE_THE_CALL = '#!/bin/sh\necho "${0##*/} $*" >>/var/log/calls\n'
STAND_INS = {
    "apt-get": f'case "$*" in *" kubelet="*) mount --bind /{NEW_KUBELET} /usr/bin/kubelet ;; esac',
    "apt-mark": "",
    "kubeadm": "",
    "kubectl": "echo '    kubernetesVersion: v1.33.0'",
}


def example(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


def wait_group(cluster, name, reason, seconds=60):
    def progressing():
        status = cluster.api.get(paths.of(paths.NODE_GROUPS, name), Json).get("status", {})
        return [
            one for one in status.get("conditions", ()) if (one["type"], one["reason"]) == (names.PROGRESSING, reason)
        ]

    return until(progressing, seconds, f"the group to be {reason}")[0]["message"]


def window(hours_from_now):
    start = datetime.now(UTC) + timedelta(hours=hours_from_now)
    return [{"start": f"{start:%H:%M}", "end": f"{start + timedelta(hours=2):%H:%M}"}]


@pytest.mark.timeout(420)
def test_a_patch_night(tmp_path):
    with (
        listening() as hook,
        prometheus(tmp_path / "prometheus") as alerts,
        staged(tmp_path, {"NODELIFE_NOTIFY_URLS": hook.url}) as stage,
    ):
        cluster, group = stage.box, example("patch-night.yaml")
        group["spec"]["rollout"]["gates"][0]["prometheus"]["url"] = alerts.url
        group["spec"]["rollout"]["windows"] = window(3)
        cluster.machines["n1"].run("touch", "/run/reboot-required")
        apply(cluster, group)
        deploy(cluster, [WEB])
        stage.wait_for("n2", names.UP_TO_DATE, seconds=60)
        cluster.machines["n2"].run("touch", "/run/reboot-required")  # while its check is running
        for node in ("n1", "n2"):
            assert "/run/reboot-required exists" in stage.wait_for(node, names.UP_TO_DATE, "False", 60)["message"]
        wait_group(cluster, "workers", "OutsideWindow")

        alerts.set_alert(True)
        group["spec"]["rollout"]["windows"] = window(-1)
        apply(cluster, group)
        assert "DiskFailing" in wait_group(cluster, "workers", "GateClosed")
        assert cluster.cordoned() == []

        with measured(cluster, [WEB]) as seen:
            alerts.set_alert(False)
            until(lambda: "the rollout of workers has finished" in str(hook.accepted), 240, "the notification")
            wait_until_whole(cluster, [WEB])

        assert outages([WEB], seen) == ""
        assert {name: cluster.machines[name].boots for name in NODES} == {"n1": 2, "n2": 2, "n3": 1}
        assert [stage.condition(name, names.UP_TO_DATE)["status"] for name in NODES] == ["True"] * 3
        assert cluster.cordoned() == []


@pytest.mark.timeout(600)
def test_a_kubelet_upgrade_in_place(tmp_path):
    new = subprocess.check_output([programs("kubelet")["kubelet"], "--version"], text=True).split()[-1]
    with staged(tmp_path, old_kubelet=program_of(OLD_KUBELET, "kubelet")) as stage:
        cluster = stage.box
        for root in (cluster.machines[name].root for name in NODES):
            (root / "etc/apt/sources.list.d/kubernetes.list").write_text("deb file:/core:/stable:/v1.33/deb/ /\n")
            for name, script in STAND_INS.items():
                (root / "usr/bin" / name).write_text(f"{NOTE_THE_CALL}{script}\n")
                (root / "usr/bin" / name).chmod(0o755)
        cluster.machines["n3"].run("install", "-D", "/dev/null", "/etc/kubernetes/manifests/kube-apiserver.yaml")
        cluster.kubectl("label", "node", "n3", f"{names.CONTROL_PLANE}=")
        deploy(cluster, [WEB])
        manifest = (EXAMPLES / "kubeadm-upgrade.yaml").read_text().replace("1.34.3", new.removeprefix("v"))
        cluster.kubectl("apply", "-f", "-", input=manifest)

        def upgraded():
            return [name for name, node in cluster.nodes().items() if node.status.node_info.kubelet_version == new]

        assert upgraded() == []
        with measured(cluster, [WEB]) as seen:
            stage.nodelife("roll", "kubernetes", "--no-wait", check=True)
            wait_group(cluster, "kubernetes", "AwaitingApproval", 120)
            assert (upgraded(), cluster.cordoned()) == (["n3"], [])
            stage.nodelife("approve", "kubernetes", check=True)
            wait_group(cluster, "kubernetes", "Idle", 240)
            wait_until_whole(cluster, [WEB])

        assert outages([WEB], seen) == ""
        assert (upgraded(), cluster.cordoned()) == (list(NODES), [])
        for name in NODES:
            machine = cluster.machines[name]
            calls = [line for line in (machine.logs / "calls").read_text().splitlines() if line.startswith("kubeadm")]
            assert calls == [f"kubeadm upgrade apply --yes {new}" if name == "n3" else "kubeadm upgrade node"]
            assert "stable:/v1.34/" in machine.run("cat", "/etc/apt/sources.list.d/kubernetes.list")
            assert machine.boots == 1


@pytest.mark.timeout(420)
def test_the_statefulset_of_a_dead_node_fails_over(stage, cluster, tmp_path):
    def switch(name, is_on):
        cluster.machines[name].switch_on() if is_on else cluster.machines[name].switch_off()

    with emulated(tmp_path / "bmc", list(NODES), switch) as bmc:
        group = example("fencing.yaml")
        group["spec"]["provider"]["redfish"]["systems"], group["spec"]["health"]["timeout"] = bmc.systems, "1s"
        secret = {"metadata": {"name": "bmc"}, "stringData": bmc.login}
        cluster.api.create(paths.within(paths.SECRETS, names.NAMESPACE), secret, Json)
        deploy(cluster, [DATABASE])
        apply(cluster, group)
        stage.wait_for("n1", names.UP_TO_DATE)

        cluster.machines["n1"].run("ip", "link", "set", "eth0", "down")  # its pod runs on, which is the danger
        until(lambda: [pod for pod in cluster.pods("db") if pod.is_ready and pod.spec.node_name != "n1"], 180)
        ready_at = datetime.now(UTC)
        until(lambda: stage.query("SELECT FROM operations WHERE phase = 'Succeeded'"), 120, "the repair to end")

    (asked, _), (deleted,) = (
        stage.query("SELECT at FROM transitions WHERE action = %s ORDER BY at", action)
        for action in ("provider", "delete-pod")
    )
    print(f"From the order to power off: deleted at {deleted.at - asked.at}, Ready elsewhere at {ready_at - asked.at}")
    assert bmc.commands == [("n1", "Off"), ("n1", "On")]
    assert (cluster.machines["n1"].boots, cluster.cordoned()) == (2, [])
    assert not cluster.nodes()["n1"].has_taint(names.OUT_OF_SERVICE_TAINT)
