"""A newcomer's first commands, on a cluster that has no service and no `nodelife install`."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from lifecycle.kube import lease
from lifecycle.model import names
from nodelife.local.service import COMMAND
from nodelife.sandbox.cluster import Sandbox
from nodelife.waiting import until

HOLD = names.DRAIN_PREFIX + "alice"


@pytest.fixture(scope="module")
def bare_box(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("bare")) as box:
        yield box


class Newcomer:
    def __init__(self, box, data, name):
        self.box, self.name, self.node = box, name, f"{name}-1"
        kept = {key: value for key, value in os.environ.items() if "NODELIFE_" not in key or key.endswith("_DIR")}
        self.env = kept | {"KUBECONFIG": str(box.kubeconfig_for("alice")), "NODELIFE_DATA_DIR": str(data)}
        box.add_namespace(name)
        box.add_node(self.node, {"pool": name})
        box.add_deployment(name, "web", 2, node_selector={"pool": name})
        box.wait_ready(name)
        box.add_node(f"{name}-2", {"pool": name})

    def run(self, *arguments, code=0):
        done = subprocess.run([*COMMAND, *arguments], env=self.env, capture_output=True, text=True, input="")
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def start(self, *arguments, **options):
        return subprocess.Popen([*COMMAND, *arguments], env=self.env, **{"stdin": subprocess.DEVNULL, **options})

    def state(self, node=None):
        found = self.box.node(node or self.node)
        return found["spec"].get("unschedulable", False), HOLD in found["metadata"].get("annotations", {})

    def holder(self):
        found = self.box.api.find(lease.PATH, lease.Lease)
        return found and found.spec.holder_identity

    def block(self):
        self.box.kubectl("annotate", "node", self.node, f"{names.PRE_DRAIN_HOOK}wait=")


@pytest.fixture
def user(bare_box, tmp_path_factory, request):
    bare_box.api.delete(lease.PATH, uid=None)
    name = f"t{abs(hash(request.node.name))}"
    return Newcomer(bare_box, tmp_path_factory.getbasetemp() / "newcomer", name)


@pytest.mark.parametrize("command", ["drain", "cordon"])
def test_with_no_service_a_request_is_refused_and_leaves_nothing(user, command):
    offset = user.box.requests_offset()
    assert "Add --local" in user.run(command, user.node, code=1).stderr
    assert not [
        one for one in user.box.requests(offset) if one.is_write and one.resource == "nodes" and one.user == "alice"
    ]


def test_a_request_that_a_stopped_service_does_not_pick_up_is_withdrawn(user):
    lease.claim(user.box.api, "a deployment")
    user.box.kubectl("annotate", "node", f"{user.name}-2", f"{HOLD}=earlier")
    said = user.run("drain", "-l", f"pool={user.name}", "--local", code=1).stderr
    assert "Another service has claimed" in said
    assert "no service has picked the request up, so it is withdrawn" in said
    assert (user.state(), user.holder()) == ((False, False), "a deployment")
    assert user.box.node(f"{user.name}-2")["metadata"]["annotations"][HOLD] == "earlier"


def test_ctrl_c_withdraws_a_request_that_nobody_has_picked_up(user):
    lease.claim(user.box.api, "a deployment")
    with user.start("drain", user.node) as command:
        until(lambda: user.state() == (False, True), what="the request")
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == 130
    assert user.state() == (False, False)


def test_a_local_drain_outlives_its_worker_and_is_undone_if_its_output_breaks(user):
    user.block()
    with user.start("drain", user.node, "--local", stdout=subprocess.PIPE) as command:
        command.stdout.readline()
        children = Path(f"/proc/{command.pid}/task/{command.pid}/children").read_text().split()
        (worker,) = (pid for pid in children if Path(f"/proc/{pid}/cmdline").read_text().endswith("worker\0"))
        os.kill(int(worker), signal.SIGKILL)
        command.stdout.close()
        user.box.kubectl("annotate", "node", user.node, f"{names.PRE_DRAIN_HOOK}wait-")
        assert command.wait(90) == 1
    assert (user.state(), user.holder()) == ((False, False), None)


def test_no_wait_leaves_its_request_for_a_later_service(user):
    user.run("drain", user.node, "--no-wait")
    assert user.state() == (False, True)
    user.run("uncordon", user.node)
    assert user.state() == (False, False)


def test_local_drains_only_its_node_keeps_the_history_and_leaves_the_cluster_free(user):
    other = f"{user.name}-other"
    user.box.add_node(other, annotations={HOLD: "forgotten"})
    user.run("--context", "sandbox", "drain", user.node, "--local", "--reason", "first try")
    assert (user.box.pods(node=user.node), user.state(), user.state(other)) == ([], (True, True), (False, True))
    assert user.holder() is None
    assert user.box.kubectl("events", "--namespace", user.name).stdout.count("EvictedForDrain") == 2

    assert "Add --local" in user.run("uncordon", user.node, code=1).stderr
    assert "uncordoned" in user.run("uncordon", user.node, "--local").stdout
    assert (user.state(), user.holder()) == ((False, False), None)
    rows = json.loads(user.run("audit", "--node", user.node, "-o", "json").stdout)
    actions = [row["action"] for row in rows]
    assert [actions.count(action) for action in ("hold", "cordon", "evict", "uncordon")] == [1, 1, 2, 1]


@pytest.mark.parametrize(("answer", "code", "state"), [("y", 0, (True, True)), ("n", 1, (False, False))])
def test_on_a_terminal_it_asks(user, answer, code, state):
    ours, theirs = pty.openpty()
    with user.start("cordon" if code else "drain", user.node, stdin=theirs, stderr=theirs) as command:
        os.close(theirs)
        said = b""
        while b"[y/N]" not in said:
            said += os.read(ours, 4096)
        os.write(ours, f"{answer}\n".encode())
        assert command.wait(60) == code
    os.close(ours)
    assert user.state() == state


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupted_local_drain_is_undone(user, ending):
    user.block()
    with user.start("drain", user.node, "--local") as command:
        until(lambda: user.state() == (True, True), 60, "the cordon")
        assert "another command with --local" in user.run("cordon", user.node, "--local", code=1).stderr
        command.send_signal(ending)
        assert command.wait(60) == 130
    assert (user.state(), user.holder()) == ((False, False), None)


def test_a_killed_local_drain_frees_the_cluster_by_itself(user):
    user.block()
    with user.start("drain", user.node, "--local") as command:
        until(lambda: user.state() == (True, True), 60, "the cordon")
        assert lease.claim(user.box.api, "a deployment") != "a deployment"
        command.kill()
    until(lambda: lease.claim(user.box.api, "a deployment") == "a deployment", 60, "the Lease to expire")
    assert not user.box.api.get(lease.PATH, lease.Lease).spec.is_borrowed


@pytest.mark.parametrize("option", ["--no-wait", "--for=1h", "--at=2h"])
def test_local_cannot_serve_what_comes_later(user, option):
    assert "--local ends with this command" in user.run("drain", user.node, "--local", option, code=2).stderr
