"""The chart against a real API server. The sandbox runs no container, so tests/compose is what runs the image."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from nodelife.local.binaries import programs

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/nodelife"
IMAGE = "--set=image.repository=example.com/nodelife"
EVERYTHING = {
    "image": {"tag": "1234567"},
    "imagePullSecrets": [{"name": "registry"}],
    "migrate": {"enabled": False},
    "web": {"enabled": False},
    "env": [{"name": "NODELIFE_CONCURRENCY", "value": "8"}],
    "volumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
    "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
    "podAnnotations": {"example.com/scrape": True},
    "priorityClassName": "system-cluster-critical",
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
}


@pytest.fixture
def helm(own_box, tmp_path):
    def run(*args):
        env = {"PATH": os.defpath, "HOME": tmp_path, "KUBECONFIG": own_box.kubeconfig, "HELM_NAMESPACE": "nodelife"}
        return subprocess.run([programs("helm")["helm"], *args], env=env, capture_output=True, text=True)

    return run


@pytest.fixture
def dry_run(own_box, helm, tmp_path):
    """The pod templates that the server would store. It warns of any that the strictest pod security level refuses."""
    own_box.kubectl("label", "--overwrite", "namespace/nodelife", "pod-security.kubernetes.io/warn=restricted")

    def run(values):
        (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
        rendered = helm("template", "nodelife", CHART, IMAGE, "--values", tmp_path / "values.yaml")
        assert rendered.returncode == 0, rendered.stderr
        options = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--output=yaml"]
        stored = yaml.safe_load(own_box.kubectl("apply", *options, "--filename=-", input=rendered.stdout).stdout)
        return {
            one["metadata"]["name"]: one["spec"]["template"] for one in stored["items"] if "template" in one["spec"]
        }

    yield run
    own_box.kubectl("label", "namespace/nodelife", "pod-security.kubernetes.io/warn-")


def secret_keys(pod):
    return {one["valueFrom"]["secretKeyRef"]["key"] for one in pod["spec"]["containers"][0]["env"]}


def test_each_pod_is_known_as_ours_and_gets_only_its_own_credentials(dry_run):
    pods = dry_run({})
    assert {pod["metadata"]["labels"]["app.kubernetes.io/name"] for pod in pods.values()} == {"nodelife"}
    assert {name: (secret_keys(pod), pod["spec"]["automountServiceAccountToken"]) for name, pod in pods.items()} == {
        "nodelife-migrate": ({"owner-database-url"}, False),
        "nodelife-watcher": ({"database-url", "broker-url"}, True),
        "nodelife-worker": ({"database-url", "broker-url"}, True),
        "nodelife-web": ({"database-url", "web-token", "metrics-token"}, False),
    }
    keys = [one["valueFrom"]["secretKeyRef"] for one in pods["nodelife-web"]["spec"]["containers"][0]["env"]]
    assert [key["key"] for key in keys if key.get("optional")] == ["metrics-token"]  # older Secrets lack it


def test_values_reach_the_pods(dry_run):
    pods = dry_run(EVERYTHING)
    assert pods.keys() == {"nodelife-watcher", "nodelife-worker"}
    pod = pods["nodelife-worker"]["spec"]
    for field in ("imagePullSecrets", "priorityClassName", "nodeSelector", "tolerations"):
        assert pod[field] == EVERYTHING[field]
    [container] = pod["containers"]
    assert container["image"] == "example.com/nodelife:1234567"
    assert container["env"][-1] == EVERYTHING["env"][0]
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/tmp", "/ca"]


def test_it_installs_upgrades_and_does_not_block_a_drain_of_its_own_node(own_box, helm, command):
    own_box.add_nodes(["home-1", "home-2"])
    for args in (["install"], ["upgrade", "--set=worker.replicas=3"]):
        done = helm(*args, "nodelife", CHART, IMAGE, "--wait", "--timeout=60s")
        assert done.returncode == 0, done.stderr
    own_box.wait_ready("nodelife")
    assert len(own_box.pods("nodelife")) == 6

    plan = command("plan", "home-1")
    assert plan.returncode == 0, plan.stdout + plan.stderr
    assert "nodelife-worker" in plan.stdout
    assert helm("uninstall", "nodelife").returncode == 0


@pytest.mark.parametrize(
    ("args", "complaint"),
    [([], "set image.repository"), ([IMAGE, "--set=workers.replicas=3"], "workers")],
    ids=["no-image", "misspelt"],
)
def test_bad_values_are_refused(helm, args, complaint):
    done = helm("template", "nodelife", CHART, *args)
    assert done.returncode == 1
    assert complaint in done.stderr


def test_it_asks_for_an_install_first(helm, without):
    without("serviceaccount", "--namespace=nodelife", "nodelife")
    assert "Run `nodelife install` first" in helm("install", "nodelife", CHART, IMAGE).stderr


def test_it_passes_lint_and_has_the_version_of_the_package(helm):
    done = helm("lint", "--strict", CHART, IMAGE)
    assert done.returncode == 0, done.stdout
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
