import gzip
import hashlib
import json
import resource
from uuid import uuid4

import pytest
from sqlalchemy import make_url

from lifecycle.model.errors import DatabaseError
from lifecycle.store import schema
from lifecycle.store.roles import Role, grant_roles

CUTOFF = "2026-03-10T12:01:40Z"


@pytest.fixture
def everything(ask, record):
    record.node("n1")
    record.row("gone", "join", 1)
    record.row("gone", "delete", 2)
    record.operation("n1", "drain", [("Starting", 3), ("Succeeded", 6)])
    record.row("n1", "cordon", 4)
    record.row("n1", "uncordon", 5)
    record.hold("n1", "alice", 10)
    record.hold("n1", "bob", 11)
    record.row("n1", "cordon", 12)
    record.operation("n1", "drain", [("Starting", 12), ("Draining", 13)])
    record.row("n1", "label", 99)
    record.row("n1", "label", 100)
    return lambda: json.loads(ask("audit", "-o", "json").out)


@pytest.mark.parametrize(("name", "unpack"), [("old.jsonl", bytes), ("old.jsonl.gz", gzip.decompress)])
def test_prune_exports_then_removes_and_is_recorded(ask, history, everything, tmp_path, name, unpack):
    before, state = everything(), ask("nodes-at", CUTOFF).out
    ask("prune", "--before", CUTOFF, "--export", tmp_path / name, "--reason", "retention")
    content = (tmp_path / name).read_bytes()
    exported = [json.loads(line) for line in unpack(content).splitlines()]
    *kept, receipt = everything()

    assert [row["action"] for row in exported] == ["join", "delete", "phase", "cordon", "uncordon", "phase", "label"]
    assert sorted(exported + kept, key=lambda row: row["at"]) == sorted(before, key=lambda row: row["at"])
    assert (receipt["action"], receipt["actor"], receipt["reason"]) == (
        "prune",
        history.engine.url.username,
        "retention",
    )
    assert (receipt["detail"]["rows"], receipt["detail"]["sha256"]) == (7, hashlib.sha256(content).hexdigest())
    assert ask("nodes-at", CUTOFF).out == state
    assert "was pruned" in ask("nodes-at", "2026-03-10T12:00:04Z").err
    with pytest.raises(DatabaseError, match="append-only"), history.transaction() as tx:
        tx.run("DELETE FROM transitions")


def test_prune_keeps_what_later_answers_rest_on(ask, record, tmp_path):
    running, over = uuid4(), uuid4()
    for one, end, reason in ((over, record.time(9), "old"), (running, None, "kept")):
        times = {"started_at": record.time(1), "finished_at": end}
        record.insert(schema.rollouts, id=one, node_group="web", actor="alice", **times)
        record.row("web", "rollout", 1, now="Started", kind="NodeGroup", rollout_id=one, reason=reason)
    record.node("n1", group="web")
    record.row("n1", "leave-group", 2, groups=["db"], reason="old")
    record.row("n1", "join-group", 2, groups=["db"], reason="kept")
    for name, at, reason in (("n1", 3, "old"), ("n1", 4, "kept"), ("gone", 4, "old")):
        record.row(name, "annotation", at, key="nodelife.dev/terminate", request=f"digest-{at}", reason=reason)
    record.row("gone", "delete", 5, reason="old")

    ask("prune", "--before", CUTOFF, "--export", tmp_path / "old")
    left = [row["reason"] for row in json.loads(ask("audit", "--until", CUTOFF, "-o", "json").out)]
    assert left == ["", "kept", "kept", "kept"]
    assert json.loads(ask("nodes-at", CUTOFF, "-o", "json").out)[0]["node_group"] == "db"


def test_nothing_is_removed_without_an_export(ask, everything, tmp_path):
    before = everything()
    (tmp_path / "taken").write_text("an earlier export")
    assert "Would remove 7 rows" in ask("prune", "--before", CUTOFF, "--dry-run").out
    assert "--export" in ask("prune", "--before", CUTOFF, code=2).err
    assert "future" in ask("prune", "--before", "2999-01-01", "--export", tmp_path / "new", code=2).err
    assert "exists" in ask("prune", "--before", CUTOFF, "--export", tmp_path / "taken", code=1).err
    assert "Nothing to remove" in ask("prune", "--before", "2020-01-01", "--export", tmp_path / "new").out
    assert everything() == before
    assert [path.read_text() for path in tmp_path.iterdir()] == ["an earlier export"]


def test_a_failed_export_removes_nothing(spawn, everything, tmp_path):
    before = everything()
    process = spawn("prune", "--before", CUTOFF, "--export", str(tmp_path / "old"), PYTHONDONTWRITEBYTECODE="1")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))
    assert "Nothing was removed" in process.stderr.read()
    assert (everything(), list(tmp_path.iterdir())) == (before, [])


def test_the_service_role_may_not_prune(ask, history, history_url, everything, tmp_path, monkeypatch):
    grant_roles(history.engine, service=Role("service", "secret"))
    url = make_url(history_url).set(username="service", password="secret").render_as_string(hide_password=False)
    monkeypatch.setenv("NODELIFE_DATABASE_URL", url)
    assert "may not prune" in ask("prune", "--before", CUTOFF, "--export", tmp_path / "old", code=1).err
    assert list(tmp_path.iterdir()) == []
