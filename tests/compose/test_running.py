"""The stack as `docker compose up` leaves it, and a drain that outlasts what is done to it."""

import json
from http.client import HTTPConnection

import pytest

from nodelife.local.processes import LOOPBACK
from nodelife.waiting import until

pytestmark = pytest.mark.timeout(900)  # the first test also builds the image

SERVICE_ACCOUNT = "system:serviceaccount:nodelife:nodelife"


def test_doctor_finds_nothing_to_mend(stack):
    findings = json.loads(stack.nodelife("doctor", "-o", "json").stdout)
    assert {finding["result"] for finding in findings} == {"ok"}, findings
    assert findings[0]["detail"].endswith(SERVICE_ACCOUNT)


def test_doctor_runs_in_a_container_of_its_own_when_the_workers_are_down(stack):
    stack.compose("stop", "worker")
    try:
        done = stack.compose("run", "--rm", "--no-deps", "watcher", "doctor", "--wait=1", check=False)
    finally:
        stack.up()
    assert done.returncode == 1
    assert [line.split()[1] for line in done.stdout.splitlines() if line.startswith("failed")] == ["workers"]


def test_a_drain_outlasts_scaling_a_crash_and_a_restart_with_its_history_whole(own_box, stack, busy_node):
    node = busy_node(200, start=1)
    pods = sorted(pod["metadata"]["uid"] for pod in own_box.pods(node))

    def left():
        return len(own_box.pods(node, node=node))

    def goes_on():
        before = left()
        assert before > 3, "the drain ended before it could be disturbed"
        until(lambda: left() <= before - 3, 45, "three more evictions")

    # One pod a second, so that it lasts.
    stack.run("nodelife", "drain", node, "--holder=alice", "--reason=disk swap", "--no-wait", "--no-surge")
    goes_on()
    for workers in (4, 1):
        stack.up(workers=workers)
        assert len(stack.containers("worker")) == workers
        goes_on()

    # Not `docker kill`, which counts as a wish that the container stay down.
    stack.compose("exec", "-T", "worker", "sh", "-c", "kill -9 $(cat /proc/1/task/1/children)", check=False)
    until(lambda: stack.containers("worker")[0]["RestartCount"] == 1, 30, "the worker to be restarted")
    goes_on()

    so_far = stack.audit("--node", node)
    stack.compose("stop")
    assert {one["Name"]: one["State"]["ExitCode"] for one in stack.containers() if one["State"]["ExitCode"]} == {}
    stack.compose("down")
    stack.up()
    goes_on()

    own_box.kubectl("patch", "pdb/web", "--namespace", node, "--patch", '{"spec": {"maxUnavailable": "100%"}}')
    own_box.kubectl("wait", "--for=condition=Drained", f"node/{node}", "--timeout=90s")
    stack.run("nodelife", "uncordon", node, "--holder=alice")
    until(lambda: stack.audit("--node", node, "--action=uncordon"), what="the uncordon")

    rows = stack.audit("--node", node)
    assert [row for row in so_far if row not in rows] == []
    assert sorted(row["detail"]["pod_uid"] for row in rows if row["action"] == "evict") == pods
    assert [row["action"] for row in rows if row["action"].endswith("cordon")] == ["cordon", "uncordon"]
    requests = own_box.requests()
    assert {request.user for request in requests if request.subresource == "eviction"} == {SERVICE_ACCOUNT}
    refused = {request.uri for request in requests if request.user == SERVICE_ACCOUNT and request.code == 403}
    assert refused <= {"/apis/nodelife.dev/v1alpha1/fleets/cluster?dryRun=All"}  # the forgery that `doctor` tries


def test_the_processes_ride_out_a_restart_of_both_servers(stack, busy_node):
    node, before = busy_node(2), stack.start_times()
    stack.compose("restart", "--no-deps", "postgres", "redis")
    stack.run("nodelife", "drain", node)
    assert len(stack.audit("--node", node, "--action=evict")) == 2
    assert stack.start_times() == before


def test_the_web_page_needs_its_token(stack):
    def status(path, **headers):
        connection = HTTPConnection(LOOPBACK, stack.web_port, timeout=10)
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status

    assert status("/healthz") == 200
    assert status("/") == 401
    assert status("/", Authorization=f"Bearer {stack.secrets()['NODELIFE_WEB_TOKEN']}") == 200
    scraper = f"Bearer {stack.secrets()['NODELIFE_METRICS_TOKEN']}"
    assert [status(path, Authorization=scraper) for path in ("/metrics", "/")] == [200, 401]


def test_only_the_web_page_is_published_and_only_on_loopback(stack):
    bindings = [one["HostConfig"]["PortBindings"] or {} for one in stack.containers()]
    published = [address for ports in bindings for addresses in ports.values() for address in addresses]
    assert published == [{"HostIp": LOOPBACK, "HostPort": str(stack.web_port)}]


def test_no_process_is_root_or_shows_a_secret(stack):
    shown = stack.compose("logs").stdout
    for container in stack.containers("postgres", "redis", "watcher", "worker", "web"):
        processes = stack.run("docker", "top", container["Id"], "-o", "uid,pid,args").stdout
        assert "0" not in [line.split()[0] for line in processes.splitlines()], processes
        shown += processes
    token = (stack.folder / ".secrets/kubeconfig").read_text().partition("token:")[2].split()[0]
    assert [secret for secret in (token, *stack.secrets().values()) if secret in shown] == []


def test_the_service_has_no_password_that_can_alter_history(stack):
    for container in stack.containers("watcher", "worker", "web"):
        assert stack.secrets()["OWNER_PASSWORD"] not in str(container["Config"]["Env"])
    script = """if True:
        import os, psycopg
        psycopg.connect(os.environ["NODELIFE_DATABASE_URL"]).execute("DROP TRIGGER append_only ON transitions")"""
    assert "must be owner" in stack.compose("exec", "-T", "worker", "python", "-c", script, check=False).stderr


def test_without_passwords_it_does_not_start(stack):
    done = stack.compose("--env-file=/dev/null", "config", check=False)
    assert done.returncode == 1
    assert "run deploy/prepare" in done.stderr


def test_the_image_finds_its_cluster_as_in_a_pod(own_box, stack, tmp_path):
    own_box.add_node("seen-from-a-pod")
    token = own_box.kubectl("create", "token", "nodelife", "--namespace=nodelife").stdout.strip()
    options = ["--rm", "--read-only", "--tmpfs=/tmp", "--cap-drop=ALL", "--network=host"]
    for name, content in (("token", token), ("ca.crt", own_box.credentials.certificate.read_text())):
        (tmp_path / name).write_text(content)
        (tmp_path / name).chmod(0o644)
        options.append(f"--volume={tmp_path / name}:/var/run/secrets/kubernetes.io/serviceaccount/{name}:ro")
    options += [
        f"--env=KUBERNETES_SERVICE_HOST={LOOPBACK}",
        f"--env=KUBERNETES_SERVICE_PORT={own_box.url.split(':')[2]}",
    ]
    assert (
        "seen-from-a-pod"
        in stack.run("docker", "run", *options, f"{stack.name}:local", "status", "seen-from-a-pod").stdout
    )
