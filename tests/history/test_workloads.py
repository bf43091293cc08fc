"""A workload's page from a history with chosen times, and the watcher's part of it without a cluster."""

import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from msgspec import Raw

from lifecycle.model import work
from lifecycle.model.decoding import decode
from lifecycle.model.errors import NodelifeError
from lifecycle.model.view import NEXT_IN_LINE
from lifecycle.model.workloads import Pod
from lifecycle.store import due_pods, schema
from lifecycle.store.database import Store
from tests.history.recording import HOSTILE, Recorder
from tests.history.serving import fetch
from workers.watcher import replacements
from workers.watcher.due_pods import DuePods

WEB, DB = "Deployment shop/web", "StatefulSet shop/db"
HOLDER = str(uuid4())


def disrupt(record, pod, at, action="evict", workload=WEB, uid=None, node="n1", **more):
    record.row(node, action, at, pod=f"shop/{pod}", pod_uid=uid or f"uid-{pod}", workload=workload, **more)


def replace(record, pod, created, ready, workload=WEB, uid=None):
    times = {"created_at": record.time(created), "ready_at": record.time(ready)}
    record.insert(schema.replacements, pod=f"shop/{pod}", pod_uid=uid or f"uid-{pod}", workload=workload, **times)


def told(site, name="web"):
    """Oldest first."""
    found = fetch(f"{site}/api/v1/workloads/shop/{name}").json()["disruptions"]
    return [(one["pod"].removeprefix("shop/"), one["recovery"], one["seconds"]) for one in reversed(found)]


def as_json(name, node="n1", phase="Running", ready=False, owner="web", **metadata):
    owners = [{"kind": "Deployment", "name": owner, "uid": "uid-web", "controller": True}]
    created = datetime.now(UTC).isoformat()
    own = {"name": name, "namespace": "shop", "uid": f"uid-{name}", "creationTimestamp": created}
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
    body = {"metadata": own | {"ownerReferences": owners} | metadata, "spec": {"nodeName": node}, "status": status}
    return Raw(json.dumps(body).encode())


def show(timer, name, is_gone=False, is_late=False, **state):
    timer.see(decode(as_json(name, **state), Pod), is_gone=is_gone, is_late=is_late, cluster_time=datetime.now(UTC))


def start(timer, name, is_late=False):
    show(timer, name, is_late=is_late, phase="Pending")
    show(timer, name, is_late=is_late, ready=True)


def column(store, sql):
    with store.statements() as tx:
        return sorted(tx.run(sql).scalars())


class Lists:
    """Stands in for the API server."""

    def __init__(self, *pods):
        self.pods, self.asked, self.error = pods, [], None

    def cached_items(self, path, kind, query, since):
        self.asked.append((query["fieldSelector"], since))
        if self.error:
            raise self.error
        return self.pods


@pytest.fixture
def in_line(record):
    record.node("n1", group="web", member={"want": "update", "causes": ["an old kubelet"]})
    record.insert(schema.streams, name=work.PODS, holder=HOLDER, position="7", seeing_since=record.start)


def test_a_replacement_that_never_came_shifts_no_other(record, site):
    for pod, at in (("a", 0), ("b", 20), ("c", 40), ("d", 1000)):
        disrupt(record, pod, at)
    replace(record, "scaled-up", 10, 11)
    replace(record, "for-b", 18, 29)  # its eviction was recorded two seconds late
    replace(record, "for-c", 40, 45)
    replace(record, "released", 5000, 5001)
    assert told(site)[1:] == [("b", "ready", 9), ("c", "ready", 5), ("d", "not-seen", None)]


def test_a_stateful_pod_takes_its_namesake_and_never_its_own_eviction(record, site):
    disrupt(record, "db-0", 0, workload=DB, uid="first")
    disrupt(record, "db-1", 29, workload=DB)
    replace(record, "db-0", 30, 31, DB, uid="second")
    replace(record, "db-2", 30, 32, DB)
    disrupt(record, "db-0", 33, workload=DB, uid="second")
    assert told(site, "db") == [("db-0", "ready", 31), ("db-1", "not-seen", None), ("db-0", "not-seen", None)]


def test_the_rows_of_one_pod_make_one_disruption(record, site):
    for action, at in (("detach", 0), ("reattach", 50), ("detach", 100), ("evict", 110), ("delete-pod", 200)):
        disrupt(record, "a", at, action)
    replace(record, "for-a", 100, 108)
    disrupt(record, "b", 300, "detach")
    disrupt(record, "b", 315)
    replace(record, "for-b", 300, 335)
    disrupt(record, "finished", 400, "clear")
    assert told(site) == [("a", "given-back", None), ("a", "ready-first", 8), ("b", "ready", 20)]


def test_kinds_and_clusters_that_share_a_name_are_paired_apart(record, history, site):
    other = Recorder(Store(history.engine, "22222222"))
    disrupt(record, "a", 0)
    disrupt(record, "job", 1, workload="Job shop/web")
    disrupt(other, "b", 2)
    replace(other, "for-b", 0, 9)
    assert told(site) == [("a", "not-seen", None), ("job", "not-seen", None), ("b", "ready", 7)]
    latest = fetch(f"{site}/api/v1/workloads/shop/web?limit=1&cluster=11111111").json()
    assert ([one["pod"] for one in latest["disruptions"]], latest["has_older"]) == (["shop/job"], True)
    assert latest["kinds"] == ["Deployment", "Job"]


def test_a_reason_stays_text(record, site):
    disrupt(record, "a", 0, actor=HOSTILE, reason=HOSTILE)
    page = fetch(f"{site}/workloads/shop/web").data.decode()
    assert "&lt;img src=x" in page
    assert "<img src=x" not in page


@pytest.mark.parametrize("asked", ["shop/wbe", "shop/web-5d9f7c-x2x4z", "default/web", "shpo/webb"])
def test_an_unknown_workload_leads_to_the_one_that_was_meant(record, site, asked):
    disrupt(record, "a", 0)
    page, answer = fetch(f"{site}/workloads/{asked}"), fetch(f"{site}/api/v1/workloads/{asked}")
    assert (page.status, answer.status) == (404, 404)
    assert 'href="/workloads/shop/web"' in page.data.decode()
    assert "Did you mean shop/web?" in answer.json()["detail"]


@pytest.mark.parametrize(("asked", "status"), [("a/%00", 400), ("%25/%27", 404), ("a/" + "b" * 5000, 404)], ids="abc")
def test_an_odd_name_is_no_server_error(site, asked, status):
    assert [fetch(f"{site}{root}/workloads/{asked}").status for root in ("", "/api/v1")] == [status, status]


def test_only_the_front_of_each_line_is_due(record, history, site, in_line):
    for number in range(NEXT_IN_LINE + 2):
        record.node(f"big-{number}", at=number, group="big", member={"want": "update"})
    record.node("urgent", at=99, group="big", member={"want": "repair"})
    record.node("skipped", group="web", member={"want": "update", "skip": "its pods cannot leave"})
    for name, phase in (("draining", "Draining"), ("rebooting", "Returning")):
        record.node(name, group="web", member={"want": "update"})
        record.operation(name, "update", [(phase, 0)])
    with history.statements() as tx:
        due = due_pods.due_nodes(tx, HOLDER).nodes
    assert due == ["draining", "n1", "urgent", *(f"big-{number}" for number in range(NEXT_IN_LINE - 1))]

    for node in ("n1", "rebooting"):
        record.insert(schema.due_pods, uid=node, node=node, workload=WEB, pod=f"shop/on-{node}")
    found = fetch(f"{site}/api/v1/workloads/shop/web").json()
    assert [(one["pod"], one["reason"]) for one in found["due"]] == [("shop/on-n1", "an old kubelet")]
    assert found["nodes_further_back"] == 3


@pytest.mark.usefixtures("in_line")
def test_odd_pods_are_passed_over_and_a_break_lists_anew(history):
    odd = as_json("odd", owner="a\0" * 5000), Raw(b'{"metadata": 1}'), as_json("done", phase="Succeeded")
    api = Lists(*odd, as_json("a"))
    due = DuePods(api, history, HOLDER)
    due.save()
    api.pods = [as_json("b")]
    due.save()
    assert api.asked == [("spec.nodeName=n1", "7")]
    assert column(history, "SELECT pod FROM due_pods") == ["shop/a", "shop/odd"]

    column(history, "UPDATE streams SET seeing_since = now() RETURNING 1")
    due.save()
    assert column(history, "SELECT pod FROM due_pods") == ["shop/b"]

    column(history, "UPDATE streams SET holder = gen_random_uuid() RETURNING 1")
    due.see(decode(as_json("c"), Pod), is_gone=False)
    due.save()
    assert column(history, "SELECT pod FROM due_pods") == ["shop/b"]


@pytest.mark.usefixtures("in_line")
def test_a_list_that_fails_keeps_the_rows_and_is_not_repeated_at_once(record, history):
    record.insert(schema.due_pods, uid="a", node="n1", workload=WEB, pod="shop/a")
    record.insert(schema.due_pods, uid="b", node="gone", workload=WEB, pod="shop/b")
    api = Lists()
    api.error = NodelifeError("too many requests")
    due = DuePods(api, history, HOLDER)
    due.save()
    due.save()
    assert (len(api.asked), column(history, "SELECT pod FROM due_pods")) == (1, ["shop/a"])


def test_a_new_pod_is_stored_only_for_a_disruption_that_lacks_one(history):
    record, timer = Recorder(history, datetime.now(UTC)), replacements.Replacements(history)
    disrupt(record, "long-ago", -timedelta(hours=2).total_seconds())
    show(timer, "scaled-down", is_gone=True)
    start(timer, "scaled-up")
    timer.save()

    row = {"action": "evict", "detail": {"pod": "shop/a", "workload": WEB}}
    record.insert(schema.intents, id=uuid4(), owner="", uid="uid-a", body={"rows": [row]})
    start(timer, "replayed", is_late=True)
    start(timer, "for-a")
    timer.save()
    start(timer, "one-too-many")
    timer.save()
    assert column(history, "SELECT pod FROM replacements") == ["shop/for-a"]


def test_a_pod_that_began_before_the_old_one_left_does_not_replace_it(history):
    record, timer = Recorder(history, datetime.now(UTC)), replacements.Replacements(history)
    start(timer, "its-sibling")
    show(timer, "a", is_gone=True)
    disrupt(record, "a", 0)
    timer.save()
    assert column(history, "SELECT pod FROM replacements") == []


def test_only_so_many_starting_pods_are_remembered(history, monkeypatch):
    monkeypatch.setattr(replacements, "MOST_PODS", 2)
    record, timer = Recorder(history, datetime.now(UTC)), replacements.Replacements(history)
    for name in "abc":
        disrupt(record, f"old-{name}", 0)
        show(timer, f"old-{name}", is_gone=True)
        show(timer, name, phase="Pending")
    for name in "ab":
        show(timer, name, ready=True)
    timer.save()
    assert column(history, "SELECT pod FROM replacements") == ["shop/b"]
