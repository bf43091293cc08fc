"""Updates in place, and the reboot check as far as simulated kubelets can show it. `tests/nodes` runs its pod."""

import os
import subprocess
from importlib.resources import files

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import STRATEGIC, Json
from lifecycle.model import names
from nodelife.sandbox.pods import FINISH
from nodelife.waiting import until
from tests.scenarios.rolling import updated

AUTOMATIC, REBOOT_REQUIRED = {"start": "Automatic"}, {"rebootRequired": True}


def in_place(world, finish, **rollout):
    node = world.node(kubelet_version="v1.33.5")
    world.local_volume("data", node)
    template = {"metadata": {"annotations": {FINISH: finish}}, "spec": {"containers": [{"name": "a", "image": "b"}]}}
    provider = {"job": {"template": template, "updates": "InPlace"}}
    world.group(provider=provider, upToDate={"kubeletVersion": "1.34"}, rollout=AUTOMATIC | rollout)
    return node


def test_an_update_in_place_is_over_when_the_job_has_succeeded_and_the_node_is_up_to_date(world):
    node = in_place(world, "Succeeded")
    until(lambda: "to be up to date: Version v1.33.5" in str([one.waiting_for for one in world.operations()]))
    assert world.is_cordoned(node)
    world.api.patch(
        paths.of(paths.NODES, node) + "/status", {"status": {"nodeInfo": {"kubeletVersion": "v1.34.3"}}}, Json
    )
    world.wait_phase(node, "Succeeded")
    assert (world.is_cordoned(node), world.rows(node, "reboot")) == (False, [])


def test_a_job_that_changes_nothing_halts_the_group(world):
    in_place(world, "Succeeded", returnTimeout="6s")
    assert "Version v1.33.5, 1.34 required" in world.wait_group("Halted")["message"]


def test_a_reboot_is_no_success_for_a_job_in_place(world):
    node = in_place(world, "Never")
    until(lambda: [pod for pod in world.box.pods("nodelife", node) if pod["status"]["phase"] == "Running"])
    world.box.reboot_node(node, 0.1, kubelet_version="v1.34.3")
    assert "killed before it had finished" in world.wait_group("Halted")["message"]


def daemon_sets(world):
    found = world.api.items(paths.within(paths.DAEMON_SETS, "nodelife"), Json)
    return [one for one in found if world.name in one["metadata"]["name"]]


def report(world, node, cause, namespace="nodelife"):
    """As a kubelet passes on a termination message. The simulated one writes a pod's status anew after a reboot."""

    def running():
        pods = world.box.pods(namespace, node)
        return [
            one
            for one in pods
            if any(it["status"] == "True" and it["type"] == "Ready" for it in one["status"].get("conditions", ()))
        ]

    (pod,) = until(running, what="the check's pod")
    ended = {"exitCode": 0, "message": f"{world.get(node).boot_id} {cause}\n"}
    statuses = [pod["status"]["containerStatuses"][0] | {"lastState": {"terminated": ended}}]
    path = paths.of(paths.PODS, pod["metadata"]["name"], namespace) + "/status"
    world.api.patch(path, {"status": {"containerStatuses": statuses}}, Json, content_type=STRATEGIC)


@pytest.mark.parametrize("afterwards", ["", "/run/reboot-required exists"])
def test_a_node_that_asks_is_rebooted_once(world, afterwards):
    (asking, content), machines = world.nodes(2), world.machines()
    world.group(machines, upToDate=REBOOT_REQUIRED, rollout=AUTOMATIC)
    world.wait_says(asking, names.UP_TO_DATE, "has not reported")
    report(world, content, "")
    world.wait_for(content, names.UP_TO_DATE)
    report(world, asking, "/run/reboot-required exists")
    until(lambda: "reboot check has not reported" in str([one.waiting_for for one in world.operations()]))
    report(world, asking, afterwards)
    if afterwards:
        assert "still out of date on its return: Reboot required" in world.wait_group("Halted")["message"]
    else:
        world.wait_phase(asking, "Succeeded")
    assert (updated(machines), world.is_cordoned(asking)) == ([asking], bool(afterwards))


def test_the_check_has_no_privilege_ignores_other_pods_and_goes_when_it_is_not_wanted(world):
    node = world.node()
    world.group(upToDate=REBOOT_REQUIRED)
    (daemon_set,) = until(lambda: daemon_sets(world))
    pod = daemon_set["spec"]["template"]["spec"]
    assert (pod["automountServiceAccountToken"], pod["securityContext"]["runAsNonRoot"]) == (False, True)
    report(world, node, "")
    world.wait_for(node, names.UP_TO_DATE)

    world.pod("impostor", node, labels=daemon_set["spec"]["selector"]["matchLabels"])
    report(world, node, "reboot it", namespace=world.name)
    world.settle()
    assert world.condition(node, names.UP_TO_DATE)["status"] == "True"

    world.change_group(upToDate={"rebootRequired": False})
    until(lambda: not daemon_sets(world) and world.get(node).annotations == {}, what="the check to go")


def test_a_check_that_admission_would_refuse_is_named(world):
    world.node()
    world.group(upToDate=REBOOT_REQUIRED | {"rebootCheckImage": " busybox"})
    assert "whitespace" in world.wait_group("RebootCheckFailing")["message"]


@pytest.mark.parametrize(
    ("present", "booted", "cause"),
    [
        ([], -100, ""),
        (["run/reboot-required"], 100, "/run/reboot-required exists"),
        (["usr/lib/rpm/macros", "usr/lib/modules/6.1/vmlinuz"], -100, "/usr/lib/modules/6.1/vmlinuz was installed"),
        (["usr/lib/rpm/macros", "usr/lib64/libc.so.6"], -100, "/usr/lib64/libc.so.6 was installed"),
        (["usr/lib/rpm/macros", "usr/lib/modules/6.1/vmlinuz"], 100, ""),
        (["usr/lib/rpm/macros", "usr/bin/dpkg", "usr/lib/systemd/systemd"], -100, ""),
    ],
)
def test_what_the_script_makes_of_a_host(tmp_path, present, booted, cause):
    """`booted` is in seconds after the files were installed."""
    for path in (tmp_path / "host" / name for name in present):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (0, 0))  # as rpm does, to when the package was built
    (tmp_path / "stat").write_text(f"cpu 1\nbtime {int(tmp_path.stat().st_ctime) + booted}\n")
    script = files("lifecycle.kube").joinpath("reboot_check.sh").read_text()
    for path, stand_in in {"/host": "host", "/proc/stat": "stat", "/state/": "", "/dev/termination-log": "log"}.items():
        script = script.replace(path, stand_in)
    subprocess.run(["sh", "-c", script], cwd=tmp_path, check=True)
    said = (tmp_path / "log").read_text().strip().partition(" ")[2]
    assert said.removesuffix(" after the boot") == cause
