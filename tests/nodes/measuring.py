"""What each app's users would see while something is done to the cluster."""

import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec

from lifecycle.kube import paths
from lifecycle.kube.api import Json, Page
from lifecycle.model.workloads import Pod
from tests.nodes import network, traffic
from tests.nodes.apps import PORT, App
from tests.nodes.cluster import CLIENT, RealCluster

PODS = paths.within(paths.PODS, "default")
MARGIN_SECONDS = 1  # of traffic before and after: kube-proxy may be that far behind


@dataclass(frozen=True)
class Availability:
    sent: int
    failures: list[str]
    fewest_ready: int


@contextmanager
def measured(cluster: RealCluster, apps: Sequence[App]) -> Iterator[dict[str, Availability]]:
    """Sends traffic for the length of the block. The dictionary is filled as it ends."""
    results: dict[str, Availability] = {}
    before = cluster.api.get(PODS, Page[Pod])
    services = cluster.api.items("/api/v1/namespaces/default/services", Json)
    addresses = {service["metadata"]["name"]: service["spec"]["clusterIP"] for service in services}
    command = ["nsenter", f"--net={network.namespace_of(CLIENT)}", sys.executable, "-m", traffic.__name__, str(PORT)]
    command += [f"{app.name}={addresses[app.name]}" for app in apps]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        assert client.stdout.readline() == "started\n"
        began = time.monotonic()
        time.sleep(MARGIN_SECONDS)
        try:
            yield results
            time.sleep(MARGIN_SECONDS)
        finally:
            seconds = time.monotonic() - began
            report = client.communicate()[0]
    fewest = _fewest_ready(cluster, before, apps)
    for name, outcomes in json.loads(report).items():
        assert len(outcomes) >= (seconds - MARGIN_SECONDS) * traffic.RATE, "the traffic stopped early"
        results[name] = Availability(len(outcomes), list(filter(None, outcomes)), fewest[name])


def _fewest_ready(cluster: RealCluster, before: Page[Pod], apps: Sequence[App]) -> dict[str, int]:
    """Replays every change since `before`, so that no dip is too short to be seen. A terminating pod is not Ready."""
    pods = {pod.uid: pod for pod in before.items}
    fewest = {app.name: len(app.nodes) for app in apps}
    for event in cluster.api.watch(PODS, before.metadata.version, seconds=1):
        if event.type == "BOOKMARK":
            continue
        pod = msgspec.json.decode(event.object, type=Pod)
        pods[pod.uid] = pod
        if event.type == "DELETED":
            del pods[pod.uid]
        ready = Counter(one.labels["app"] for one in pods.values() if one.is_ready and not one.is_deleting)
        fewest = {name: min(count, ready[name]) for name, count in fewest.items()}
    assert pods.keys() == {pod.uid for pod in cluster.pods()}, "the replay ended before the last change"
    return fewest
