"""The command line of each control plane program."""

import json
import os
import signal
import ssl
from collections.abc import Callable, Mapping
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from types import MappingProxyType

from nodelife.local.binaries import programs
from nodelife.local.files import write_private
from nodelife.local.processes import LOOPBACK, Process, free_port, listening
from nodelife.sandbox import audit_log
from nodelife.sandbox.credentials import Credentials

CONTROLLERS = (
    "clusterrole-aggregation",
    "daemonset",
    "deployment",
    "disruption",
    "garbagecollector",
    "job",
    "namespace",
    "nodelifecycle",
    "persistentvolume-binder",
    "podgc",
    "pv-protection",
    "pvc-protection",
    "replicaset",
    "serviceaccount",
    "serviceaccount-token",
    "statefulset",
    "taint-eviction-controller",
    "ttl-after-finished",
)
NEVER = "8760h"
CLIENT_FLAGS = {"leader-elect": "false", "kube-api-qps": 2000, "kube-api-burst": 4000}

Flags = Mapping[str, object]  # None leaves a flag at the program's own default
NO_FLAGS: Flags = MappingProxyType({})


def etcd(folder: Path, port: int) -> Process:
    client, peer = f"http://{LOOPBACK}:{port}", f"http://{LOOPBACK}:{free_port()}"
    flags = {
        "data-dir": folder / "etcd",
        "listen-client-urls": client,
        "advertise-client-urls": client,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
        "unsafe-no-fsync": "true",
        "quota-backend-bytes": 8 << 30,
        # The only member waits out an election before it serves.
        "heartbeat-interval": 20,
        "election-timeout": 100,
    }
    return _process("etcd", folder, flags, lambda: listening(port))


def apiserver(
    folder: Path, credentials: Credentials, port: int, etcd_port: int, overrides: Flags = NO_FLAGS
) -> Process:
    flags = {
        "etcd-servers": f"http://{LOOPBACK}:{etcd_port}",
        "advertise-address": LOOPBACK,
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "10.96.0.0/16",
        "authorization-mode": "RBAC",
        "token-auth-file": credentials.token_file,
        "service-account-issuer": "nodelife-sandbox",
        "service-account-key-file": credentials.key,
        "service-account-signing-key-file": credentials.key,
        "allow-privileged": "true",
        # Pods then need no service account, and a node that joins Ready has no taint to wait out.
        "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
        "audit-policy-file": write_private(folder / "audit-policy.json", json.dumps(audit_log.POLICY)),
        "audit-log-path": folder / "audit.log",
        "audit-log-maxsize": 1_000_000,  # megabytes; rotation would break offsets
        **overrides,
    }
    return _server("kube-apiserver", folder, credentials, flags, port, "/readyz")


def controller_manager(
    folder: Path, credentials: Credentials, kubeconfig: Path, overrides: Flags = NO_FLAGS
) -> Process:
    flags = {
        **CLIENT_FLAGS,
        "kubeconfig": kubeconfig,
        "controllers": ",".join(CONTROLLERS),
        "service-account-private-key-file": credentials.key,
        "flex-volume-plugin-dir": folder / "volume-plugins",
        # Simulated nodes send no heartbeats.
        "node-monitor-grace-period": NEVER,
        "node-startup-grace-period": NEVER,
        **overrides,
    }
    return _server("kube-controller-manager", folder, credentials, flags, free_port(), "/healthz")


def scheduler(folder: Path, credentials: Credentials, kubeconfig: Path) -> Process:
    flags = {**CLIENT_FLAGS, "kubeconfig": kubeconfig}
    return _server("kube-scheduler", folder, credentials, flags, free_port(), "/healthz")  # /readyz came with 1.31


def _server(name: str, folder: Path, credentials: Credentials, flags: Flags, port: int, health_path: str) -> Process:
    serving = {
        "bind-address": LOOPBACK,
        "secure-port": port,
        "tls-cert-file": credentials.certificate,
        "tls-private-key-file": credentials.key,
        "profiling": "false",
    }
    trust = ssl.create_default_context(cafile=credentials.certificate)
    return _process(name, folder, {**serving, **flags}, lambda: _healthy(port, health_path, trust))


def _process(name: str, folder: Path, flags: Flags, ready: Callable[[], bool]) -> Process:
    # etcd reads its flags from the environment too. Inside a pod, the others would ask that pod's cluster about logins.
    env = {variable: None for variable in os.environ if variable.startswith(("ETCD_", "KUBERNETES_"))}
    return Process(
        name,
        [programs(name)[name], *(f"--{flag}={value}" for flag, value in flags.items() if value is not None)],
        log=folder / f"{name}.log",
        env=env,
        ready=ready,
        stop_signal=signal.SIGKILL,  # nothing here is worth saving, and a graceful stop waits for open watches
        cwd=folder,
    )


def _healthy(port: int, path: str, trust: ssl.SSLContext) -> bool:
    connection = HTTPSConnection(LOOPBACK, port, timeout=2, context=trust)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except OSError, HTTPException:
        return False
    finally:
        connection.close()
