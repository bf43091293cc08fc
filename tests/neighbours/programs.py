"""The real Cluster API and Karpenter, where settings name them. Otherwise the tests use stand-ins."""

import os
import signal
from pathlib import Path

import yaml

from nodelife.local.processes import LOOPBACK, Process, free_port, listening
from tests.upstream import apply_crd

SETTINGS = tuple(f"NODELIFE_TEST_{name}{part}" for name in ("CLUSTER_API", "KARPENTER") for part in ("", "_CRDS"))


def are_real():
    """Karpenter listens on every address, so they run only in the namespaces of `make test-neighbours`."""
    is_enclosed = Path("/proc/1/cmdline").read_text().split("\0")[1:3] == ["-m", "tests.neighbours"]
    return is_enclosed and all(map(os.environ.get, SETTINGS))


def _start(box, name, flags, port, env=None):
    for file in sorted(Path(os.environ[f"NODELIFE_TEST_{name}_CRDS"]).glob("*.yaml")):
        apply_crd(box.api, yaml.safe_load(file.read_text()))
    return Process(
        name.lower(),
        [os.environ[f"NODELIFE_TEST_{name}"], *(f"--{flag}={value}" for flag, value in flags.items())],
        log=box.folder / f"{name.lower()}.log",
        env={"KUBECONFIG": str(box.kubeconfig), **(env or {})},
        ready=lambda: listening(port),
        stop_signal=signal.SIGKILL,
    )


def cluster_api(box):
    """Its admission webhooks are served, but not registered, so the tests spell every default out."""
    certificate, key, port = box.credentials.certificate, box.credentials.key, free_port()
    flags = {
        "webhook-cert-dir": certificate.parent,
        "webhook-cert-name": certificate.name,
        "webhook-key-name": key.name,
    }
    flags |= {"webhook-port": free_port(), "health-addr": f"{LOOPBACK}:{port}", "diagnostics-address": 0}
    return _start(box, "CLUSTER_API", flags, port)


def karpenter(box):
    port = free_port()
    flags = {"disable-leader-election": "true", "health-probe-port": port, "metrics-port": free_port()}
    return _start(box, "KARPENTER", flags | {"feature-gates": "StaticCapacity=true"}, port)
