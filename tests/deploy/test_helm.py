"""The chart against a real API server. The sandbox runs no container, so tests/chart is what runs it for real."""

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
DIGEST = "sha256:" + "ab" * 32
SIDECAR = {
    "image": "sidecar",
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
}
EVERYTHING = {
    "image": {"tag": "1234567"},
    "imagePullSecrets": [{"name": "registry"}],
    "migrate": {"enabled": False},
    "web": {"enabled": False},
    "env": [{"name": "NODELIFE_CONCURRENCY", "value": "8"}],
    "volumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
    "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
    "podAnnotations": {"example.com/scrape": True},
    "podLabels": {"team": "sre", "tier": 1, "app.kubernetes.io/name": "other"},
    "extraContainers": [SIDECAR | {"name": "logs"}],
    "extraInitContainers": [SIDECAR | {"name": "proxy", "restartPolicy": "Always"}],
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
            one["metadata"]["name"]: one["spec"]["template"]
            for one in stored["items"]
            if "template" in one.get("spec", {})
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
    labels = pods["nodelife-worker"]["metadata"]["labels"]
    assert (labels["team"], labels["tier"], labels["app.kubernetes.io/name"]) == ("sre", "1", "nodelife")
    container, sidecar = pod["containers"]
    assert [sidecar["name"], pod["initContainers"][0]["name"]] == ["logs", "proxy"]
    assert container["image"] == "example.com/nodelife:1234567"
    assert container["env"][-1] == EVERYTHING["env"][0]
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/tmp", "/ca"]


def test_a_trial_needs_no_secret_and_no_install(dry_run):
    ingress = {"enabled": True, "host": "nodes.example.com", "tlsSecretName": "tls", "annotations": {"a": True}}
    pods = dry_run({"trial": {"enabled": True}, "image": {"digest": DIGEST}, "ingress": ingress})
    assert pods.keys() == {f"nodelife-{one}" for one in ("install", "postgres", "redis", "watcher", "worker", "web")}
    containers = [
        one for pod in pods.values() for one in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    ]
    assert {one["image"] for one in containers} == {f"example.com/nodelife@{DIGEST}", "postgres:18", "redis:8"}
    sources = {
        one["valueFrom"]["secretKeyRef"]["name"]
        for own in containers
        for one in own.get("env", ())
        if "valueFrom" in one
    }
    assert sources == {"nodelife-trial"}


def test_prometheus_gets_the_alerts_and_only_its_own_token(helm):
    flags = [f"--set={kind}.enabled=true,{kind}.labels.release=main" for kind in ("serviceMonitor", "prometheusRule")]
    by_kind = {
        one["kind"]: one for one in yaml.safe_load_all(helm("template", "nodelife", CHART, IMAGE, *flags).stdout)
    }
    monitor, rules = by_kind["ServiceMonitor"], by_kind["PrometheusRule"]
    assert rules["spec"] == yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())
    assert monitor["metadata"]["labels"]["release"] == rules["metadata"]["labels"]["release"] == "main"
    assert monitor["spec"]["selector"]["matchLabels"] == by_kind["Service"]["metadata"]["labels"]
    assert monitor["spec"]["endpoints"][0]["authorization"]["credentials"] == {
        "name": "nodelife",
        "key": "metrics-token",
    }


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
    [
        ([], "set image.repository"),
        ([IMAGE, "--set=workers.replicas=3"], "workers"),
        ([IMAGE, "--set=image.digest=abc"], "must be sha256:"),
        ([IMAGE, "--set=ingress.enabled=true"], "set ingress.host"),
    ],
    ids=["no-image", "misspelt", "short-digest", "no-host"],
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
