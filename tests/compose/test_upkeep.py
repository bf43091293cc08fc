"""Runs the commands of docs/deployment.md, as they stand there."""

import json
import re

import pytest
import yaml

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from lifecycle.model.objects import Node
from nodelife.sandbox.machines import Machines
from nodelife.waiting import until
from tests.compose.relay import relay
from tests.compose.stack import ROOT

pytestmark = pytest.mark.timeout(900)


def documented(heading):
    """The first shell block under the heading."""
    section = (ROOT / "docs/deployment.md").read_text().partition(f"# {heading}\n")[2]
    return re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]


def is_cordoned(box, name):
    return box.api.get(paths.of(paths.NODES, name), Node).spec.unschedulable


def test_the_history_can_be_read_with_the_readers_role(stack, busy_node):
    node = busy_node(2)
    stack.run("nodelife", "drain", node, "--reason=disk swap")
    assert "disk swap" in stack.compose("exec", "web", "nodelife", "audit", "--node", node).stdout
    sql = f"SELECT count(*) FROM transitions WHERE name = '{node}' AND action = 'evict'"
    assert stack.query(sql).stdout == "2\n"
    assert stack.query("DELETE FROM work", check=False).returncode == 1


def test_a_revoked_token_is_replaced_without_a_restart(own_box, stack, busy_node):
    old = yaml.safe_load((stack.folder / ".secrets/kubeconfig").read_text())["users"][0]["user"]["token"]
    before = stack.start_times()

    stack.shell(documented("The service's kubeconfig"))

    def is_refused():
        return "Unauthorized" in stack.run("kubectl", f"--token={old}", "get", "--raw=/api", check=False).stderr

    until(is_refused, 30, "the API server to forget the old token")
    node = busy_node(2)
    stack.run("nodelife", "drain", node)
    assert len(stack.audit("--node", node, "--action=evict")) == 2
    assert stack.start_times() == before


def test_passwords_can_be_changed_in_the_env_file(stack, busy_node):
    kept = stack.secrets()["OWNER_PASSWORD"]
    (stack.folder / ".env").write_text(f"OWNER_PASSWORD={kept}\n")
    stack.shell("deploy/prepare")

    stack.up()

    node = busy_node(1)
    stack.run("nodelife", "drain", node)
    assert stack.secrets()["SERVICE_PASSWORD"] in str(stack.containers("worker")[0]["Config"]["Env"])
    assert "evict" in stack.compose("exec", "web", "nodelife", "audit", "--node", node).stdout


def test_a_backup_brings_back_the_history_and_catches_up(own_box, stack, busy_node):
    released, held = busy_node(2), busy_node(2)
    stack.run("nodelife", "drain", released)
    history = stack.audit()
    stack.shell(documented("Backup"))
    stack.run("nodelife", "uncordon", released)
    stack.run("nodelife", "drain", held)
    since = own_box.requests_offset()

    stack.shell(documented("Restore"))

    [noticed] = until(lambda: stack.audit("--node", held, "--action=cordon"), what="what happened since the backup")
    assert noticed["detail"]["late"]
    rows = stack.audit()
    assert [row for row in history if row not in rows] == []
    stack.nodelife("doctor")
    assert (is_cordoned(own_box, released), is_cordoned(own_box, held)) == (False, True)
    assert [request for request in own_box.requests(since) if request.subresource == "eviction"] == []
    stack.run("nodelife", "uncordon", held)
    until(lambda: not is_cordoned(own_box, held), what="the restored service to lift its cordon")


def test_a_backup_from_the_middle_of_a_roll_reboots_nothing_twice(own_box, stack, busy_node):
    pool = busy_node(2)
    members = [pool, f"{pool}-spare", f"{pool}-third"]
    own_box.add_node(members[2], labels={"pool": pool})

    def allow(count):
        patch = json.dumps({"spec": {"maxUnavailable": count}})
        own_box.kubectl("patch", "pdb/web", "--namespace", pool, "--patch", patch)

    def under_way():
        return int(stack.query("SELECT count(*) FROM operations WHERE kind = 'update' AND finished_at IS NULL").stdout)

    def is_rolling():
        return names.ROLL in own_box.api.get(paths.of(paths.NODE_GROUPS, pool), Json)["metadata"].get("annotations", {})

    with Machines(own_box) as machines, relay(machines.url) as url:
        spec = {"selector": {"matchLabels": {"pool": pool}}, "provider": {"webhook": {"url": url}}}
        group = {"apiVersion": names.API_VERSION, "kind": "NodeGroup", "metadata": {"name": pool}, "spec": spec}
        own_box.api.create(paths.NODE_GROUPS, group, Json)
        allow(0)
        stack.run("nodelife", "roll", pool, "--all", "--no-wait")
        until(lambda: is_cordoned(own_box, pool), 60, "the roll to reach the budget")
        assert under_way()
        stack.shell(documented("Backup"))
        allow(1)
        until(lambda: not is_rolling(), 90, "the roll to end")

        stack.shell(documented("Restore"))

        until(lambda: not under_way(), 60, "the restored operations to end")
        assert sorted(call.body["node"]["name"] for call in machines.calls) == members
        assert [name for name in members if is_cordoned(own_box, name)] == []
    own_box.kubectl("delete", "nodegroup", pool)


def test_an_upgrade_replaces_every_process_and_keeps_the_history(stack, busy_node):
    node = busy_node(2)
    stack.run("nodelife", "drain", node)
    history, [old] = stack.audit("--node", node, "--action=evict"), {one["Image"] for one in stack.containers("worker")}
    versions = stack.folder / "migrations/versions"
    last = max(versions.glob("[0-9]*.py")).name[:4]
    (versions / "9999_next.py").write_text(f'revision = "9999"\ndown_revision = "{last}"\ndef upgrade(): pass\n')

    stack.shell(documented("Upgrade"))

    assert old not in {one["Image"] for one in stack.containers("watcher", "worker", "web")}
    assert "9999, the current one" in stack.nodelife("doctor").stdout
    assert stack.audit("--node", node, "--action=evict") == history


def test_after_losing_the_database_the_marks_on_the_nodes_are_enough(own_box, stack, busy_node):
    by_hand, by_service, foreign = busy_node(1), busy_node(1), busy_node(1)
    own_box.kubectl("cordon", foreign)
    stack.run("nodelife", "drain", by_hand, by_service, foreign)
    stack.compose("down", "--volumes")

    stack.run("nodelife", "release", by_hand)
    assert not is_cordoned(own_box, by_hand)

    stack.up()
    assert "so this one only records" in stack.nodelife("doctor", check=False).stdout
    stack.shell(documented("Losing the database"))

    stack.run("nodelife", "uncordon", by_service, foreign)
    until(lambda: not is_cordoned(own_box, by_service), what="the new database to lift the old one's cordon")
    own_box.kubectl("wait", "--for=condition=Drained=false", f"node/{foreign}", "--timeout=20s")
    assert is_cordoned(own_box, foreign)
