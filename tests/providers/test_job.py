from pathlib import Path

import msgspec
import pytest
import yaml

from lifecycle.kube.api import STRATEGIC, Json
from lifecycle.model import names
from lifecycle.model.provider import Outcome, Run, Target
from lifecycle.providers.job import job_for, job_name
from lifecycle.providers.table import unapplied
from nodelife.sandbox.pods import FINISH
from nodelife.waiting import until
from tests.providers.asking import ask, intent, provider

JOBS = "/apis/batch/v1/namespaces/nodelife/jobs"
EXAMPLE = yaml.safe_load((Path(__file__).parents[2] / "deploy/examples/reboot-group.yaml").read_text())
REBOOT = EXAMPLE["spec"]["provider"]["job"]["template"]


def template(finish="Succeeded"):
    return REBOOT | {"metadata": {"annotations": {FINISH: finish}}}


@pytest.fixture
def target(box, unique):
    """A cordoned node with as long a name as a node can have in practice."""
    name = f"{unique}-{'x' * 50}.eu-central-1.compute.internal"
    node = box.add_node(name)
    box.api.patch(f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}}, Json)
    yield Target(name, node["metadata"]["uid"], boot_id=node["status"]["nodeInfo"]["bootID"])
    box.api.delete(f"/api/v1/nodes/{name}", uid=None)


def outcome(job, request):
    return until(lambda: (answer := job.call(request)).outcome is not Outcome.WORKING and answer)


def running_pod(box, target):
    return until(lambda: [pod for pod in box.pods(node=target.name) if pod["status"]["phase"] == "Running"])[0]


def test_the_example_is_a_valid_group(box):
    box.api.call("POST", "/apis/nodelife.dev/v1alpha1/nodegroups", query={"dryRun": "All"}, body=EXAMPLE)
    assert unapplied("workers", EXAMPLE["spec"]).problem == ""


def test_runs_one_pod_on_the_cordoned_node(box, service_api, target):
    job = provider(service_api, job={"template": template()})
    assert job.check(intent(target)) == ""
    answer = outcome(job, ask(target))

    assert (answer.outcome, answer.machine_is_gone) == (Outcome.DONE, False)
    (pod,) = box.pods(node=target.name)
    assert pod["metadata"]["labels"][names.DRAIN_LABEL] == "skip"
    assert {"name": "NODELIFE_BOOT_ID", "value": target.boot_id} in pod["spec"]["containers"][0]["env"]


def test_a_script_that_fails_fails_the_update(box, service_api, target):
    answer = outcome(provider(service_api, job={"template": template("Failed")}), ask(target))

    assert answer.outcome is Outcome.FAILED
    assert "exit code 1" in answer.message
    assert len(box.pods(node=target.name)) == 1


def test_a_pod_that_the_reboot_kills_is_no_failure_and_is_not_run_again(box, service_api, target):
    job = provider(service_api, job={"template": template("Never")})
    assert job.call(ask(target)).outcome is Outcome.WORKING
    pod = running_pod(box, target)
    container = pod["status"]["containerStatuses"][0] | {"ready": False, "state": {"terminated": {"exitCode": 143}}}
    killed = {"status": {"phase": "Failed", "containerStatuses": [container]}}
    path = f"/api/v1/namespaces/nodelife/pods/{pod['metadata']['name']}/status"
    box.api.patch(path, killed, Json, content_type=STRATEGIC)

    assert outcome(job, ask(target)).outcome is Outcome.DONE
    assert len(box.pods(node=target.name)) == 1


def test_a_job_that_was_cleaned_up_is_not_created_again(box, service_api, target):
    job, request = provider(service_api, job={"template": template()}), ask(target)
    job.call(request)
    assert box.api.delete(path := f"{JOBS}/{job_name(request)}", uid=None)

    assert job.call(request).outcome is Outcome.DONE
    assert box.api.find(path, Json) is None


def test_a_job_that_a_crash_left_suspended_is_started(box, service_api, target):
    box.api.create(JOBS, job_for(template(), request := ask(target)), Json)
    assert outcome(provider(service_api, job={"template": template()}), request).message.endswith("completed")


def test_a_new_attempt_removes_the_last_one_if_that_never_finished(box, service_api, target):
    job = provider(service_api, job={"template": template("Never")})
    first, second = ask(target), ask(target, key="op-1-1")
    job.call(first)
    job.call(second)

    assert [box.api.find(f"{JOBS}/{job_name(one)}", Json) is not None for one in (first, second)] == [False, True]


@pytest.mark.parametrize(
    ("change", "action", "expected"),
    [
        pytest.param({"uid": "of-an-earlier-node"}, "update", Outcome.FAILED, id="a-stranger-has-the-name"),
        pytest.param({"boot_id": "an-earlier-boot"}, "update", Outcome.DONE, id="already-rebooted"),
        pytest.param({}, "terminate", Outcome.FAILED, id="it-only-updates"),
    ],
)
def test_starts_nothing(box, service_api, target, change, action, expected):
    request = ask(msgspec.structs.replace(target, **change), action)

    assert provider(service_api, job={"template": template()}).call(request).outcome is expected
    assert box.api.find(f"{JOBS}/{job_name(request)}", Json) is None


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"template": {"containers": []}}, "must be a pod template"),
        ({"template": {"spec": {"containers": ["sh"]}}}, "must be a pod template"),
        ({"template": REBOOT, "namespace": "absent"}, "the namespace absent does not exist"),
        ({"template": REBOOT, "namespace": "default"}, "Grant that permission"),
    ],
)
def test_check_names_a_bad_set_up(service_api, spec, problem):
    assert problem in provider(service_api, job=spec).check(None)


def _container(**state):
    return {
        "containerStatuses": [
            {"name": "reboot", "image": "a", "imageID": "", "ready": False, "restartCount": 0, "state": state}
        ]
    }


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        ({"phase": "Failed", "reason": "Evicted", "message": "The node had condition: [DiskPressure]"}, "DiskPressure"),
        ({"phase": "Failed", "reason": "OutOfcpu"}, "OutOfcpu"),
        ({"phase": "Failed", "reason": "DeadlineExceeded"}, "DeadlineExceeded"),
        ({"phase": "Failed", **_container(terminated={"exitCode": 137, "reason": "OOMKilled"})}, "OOMKilled"),
        (_container(waiting={"reason": "ImagePullBackOff", "message": "no such image"}), "no such image"),
    ],
)
def test_a_pod_that_did_not_run_fails_the_update_with_its_cause(box, service_api, target, status, cause):
    job, request = provider(service_api, job={"template": template("Never")}), ask(target)
    job.call(request)
    path = f"{JOBS}/{job_name(request)}"
    assert box.api.get(path, Json)["spec"]["activeDeadlineSeconds"] == request.timeout.total_seconds()
    name = running_pod(box, target)["metadata"]["name"]
    box.api.patch(f"/api/v1/namespaces/nodelife/pods/{name}/status", {"status": status}, Json)
    answer = job.call(request)
    assert (answer.outcome, cause in answer.message) == (Outcome.FAILED, True)
    until(lambda: box.api.get(path, Run).is_finished, what="the Job to end, so that it cannot start later")
    assert job.call(request).outcome is Outcome.FAILED
