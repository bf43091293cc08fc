import csv
import io
import json
import tracemalloc

import pytest

from lifecycle.store.database import Store
from lifecycle.store.history import search
from lifecycle.store.history.search import Where
from nodelife.history import formats
from tests.history.recording import HOSTILE, Recorder


def reasons(printed):
    return [row["reason"] for row in json.loads(printed.out)]


def test_each_filter_narrows_the_history(ask, record):
    operation = record.operation("n2", "drain", [("Starting", 20)], reason="c", group="db", actor="bob")
    record.row("n1", "cordon", 0, reason="a", actor="alice", node_group="web")
    record.row("n1", "evict", 10, reason="b", actor="alice", node_group="web", pod="shop/cart-0")
    record.row("n1", "halt", 86400, reason="d", kind="NodeGroup")
    for arguments, expected in [
        ([], "abcd"),
        (["--node", "n1"], "ab"),
        (["--node", "node/N1 ", "--node", "n2"], "abc"),
        (["--node", "n1,n2", "--action", "evict,Phase"], "bc"),
        (["--node", ""], ""),
        (["--node", "n1' OR '1'='1"], ""),
        (["--group", "db"], "c"),
        (["--pod", "shop/cart-0"], "b"),
        (["--operation", operation], "c"),
        (["--operation", str(operation)[:8].upper()], "c"),
        (["--actor", "alice"], "ab"),
        (["--since", "2026-03-10T13:00:10+01:00", "--until", "2026-03-10T12:00:19Z"], "b"),
        (["--since", "2026-03-10", "--until", "2026-03-10"], "abc"),
        (["--since", "2h"], ""),
    ]:
        assert "".join(reasons(ask("audit", *arguments, "-o", "json"))) == expected, arguments


def test_bad_input_gets_one_line(ask):
    for arguments, advice in [
        (["--since", "03/04/2026"], "2026-03-04 or 2026-04-03"),
        (["--since", "1h", "--until", "2h"], "swap"),
        (["--action", "cordoned"], "did you mean cordon?"),
        (["--pod", "a/b/c"], "NAMESPACE/NAME"),
        (["--workload", "web"], "NAMESPACE/NAME"),
        (["--budget", "shop/"], "NAMESPACE/NAME"),
        (["--rollout", "xyz"], "not a rollout id"),
        (["--pod", "a\udcffb"], "not valid text"),
        (["--operation", "xyz"], "not an operation id"),
        (["--actor", "a\udcffb"], "not valid text"),
        (["--cluster", "nowhere"], "does not name one recorded cluster"),
    ]:
        printed = ask("audit", *arguments, code=2)
        assert (printed.out, printed.err.count("\n")) == ("", 1)
        assert advice in printed.err


def test_a_prefix_of_several_operations_is_refused(ask, record):
    for last in "01":
        record.row("n1", "phase", operation_id=f"abcd0000-0000-0000-0000-00000000000{last}")
    assert "several operations start with abcd" in ask("audit", "--operation", "abcd", code=2).err


def test_a_hostile_reason_stays_text(ask, record):
    record.row("n1", "cordon", 0, reason=HOSTILE, actor="@SUM(1);=2+2")
    outputs = {form: ask("audit", "-o", form).out for form in ("table", "csv", "json", "jsonl")}
    assert all(text.replace("\n", "").isprintable() for text in outputs.values())
    assert len(outputs["table"].splitlines()) == 2
    assert r"<b>bold</b> \x1b[2J\x9b31m next line" in outputs["table"]
    (row,) = csv.DictReader(io.StringIO(outputs["csv"]))
    assert row["reason"].startswith("'=cmd|")
    assert row["actor"] == "'@SUM(1);'=2+2"
    assert json.loads(outputs["json"])[0]["reason"] == json.loads(outputs["jsonl"])["reason"] == HOSTILE


def test_a_truncated_listing_says_so(ask, record):
    record.many(201)
    table = ask("audit")
    assert [line.split()[-1] for line in table.out.splitlines()[1:]] == [str(n) for n in range(2, 202)]
    assert "Only the newest 200 rows" in table.err
    assert ask("audit", "--limit", 201).err == ""
    cut = ask("audit", "--limit", 2, "-o", "json")
    assert (reasons(cut), "there are more" in cut.err) == (["200", "201"], True)


def test_an_empty_result_is_still_well_formed(ask):
    assert json.loads(ask("audit", "-o", "json").out) == []
    assert ask("audit", "-o", "csv").out.startswith("id,at,cluster,")
    assert ask("audit") == ("", "No rows match.\n")


def test_pages_lose_no_row_that_shares_a_time(ask, record):
    record.many(2 * search.PAGE + 5)
    assert reasons(ask("audit", "-o", "json")) == [str(n) for n in range(1, 2 * search.PAGE + 6)]


def test_memory_does_not_grow_with_the_result(history, record, monkeypatch):
    monkeypatch.setattr(search, "PAGE", 100)

    def peak(rows):
        where, _ = search.last(history, Where(), rows)
        tracemalloc.start()
        lines = sum(chunk.count('"id"') for chunk in formats.as_json(search.pages(history, where)))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert lines == rows
        return most

    record.many(3000)
    assert peak(3000) < 1.5 * peak(300)


@pytest.mark.parametrize("choice", ["2222", "https://22222222.example.com/"])
def test_clusters_are_told_apart(ask, history, record, choice):
    record.row("n1", "cordon", 0, reason="ours")
    Recorder(Store(history.engine, "22222222-bbbb")).row("n1", "cordon", 1, reason="theirs")
    assert [line.split()[0] for line in ask("audit").out.splitlines()] == ["CLUSTER", "11111111", "22222222"]
    assert reasons(ask("audit", "--cluster", choice, "-o", "json")) == ["theirs"]


def test_a_kubeconfig_picks_its_cluster_without_calling_it(ask, history, record, tmp_path):
    record.row("n1", "cordon", 0, reason="ours")
    Recorder(Store(history.engine, "22222222-bbbb")).row("n1", "cordon", 1, reason="theirs")
    config = {
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    (tmp_path / "config").write_text(json.dumps(config))
    with history.transaction() as tx:
        tx.run("UPDATE clusters SET server = 'https://127.0.0.1:1' WHERE cluster = :cluster")
    assert reasons(ask("audit", "--kubeconfig", tmp_path / "config", "-o", "json")) == ["ours"]
