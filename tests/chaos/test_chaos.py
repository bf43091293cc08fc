"""A short run, and proof that the observer would notice."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.chaos.faults import FAULTS
from tests.chaos.run import run
from tests.chaos.services import Story


@pytest.mark.timeout(420)
def test_every_kind_of_fault_once(tmp_path):
    report = run(len(FAULTS), seed=7, folder=tmp_path)
    assert report.violations == []
    assert len(report.resumed_after) == len(FAULTS)


def test_the_observer_catches_promises_that_are_broken_on_purpose(tmp_path):
    """The seed's round has reboots, control-plane nodes, and no surge that would keep it within its budget."""
    env = {"PYTHONPATH": str(Path(__file__).with_name("sabotage"))}
    # An agent that comes back could do so before a slow service has uncordoned its node.
    report = run(0, seed=282, folder=tmp_path, env=env, agents_return=False)
    kinds = {violation.partition(":")[0] for violation in report.violations}
    assert kinds >= {"budget exceeded", "foreign cordon lifted", "acted on while it held pods", "audit"}
    assert kinds >= {"service down", "back too soon", "quorum at stake"}


def pod(name, *, is_detached=False, is_deleting=False):
    labels = {"app": "api"} | ({} if is_detached else {"pod-template-hash": "1"})
    metadata = {"name": name, "generateName": "api-", "uid": name, "resourceVersion": "1", "labels": labels}
    metadata |= {"deletionTimestamp": "now"} if is_deleting else {}
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    return {"kind": "Pod", "metadata": metadata, "spec": {"nodeName": "n1"}, "status": status}


def node(*, is_cordoned=False, operation=None):
    metadata = {"name": "n1", "annotations": {"nodelife.dev/marks": json.dumps({"operation": operation or {}})}}
    return {
        "kind": "Node",
        "metadata": metadata,
        "spec": {"unschedulable": is_cordoned},
        "status": {"nodeInfo": {"bootID": ""}},
    }


UPDATE = {"kind": "update", "actedAt": "now"}


@pytest.mark.parametrize(
    ("changes", "violation"),
    [
        ([node(is_cordoned=True), pod("0", is_detached=True), node()], "stray pod"),
        ([pod("0", is_deleting=True), node(is_cordoned=True, operation=UPDATE), node()], "done before recovery"),
    ],
)
def test_the_observer_catches_what_a_quick_cluster_would_hide(changes, violation):
    story = Story(SimpleNamespace(first_pod_version=0, died=()))
    for body in (*map(pod, "01234"), *changes):
        story.see(body, False)
    assert violation in [found.partition(":")[0] for found in story.found]
