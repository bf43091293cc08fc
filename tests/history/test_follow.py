import json

from lifecycle.store import schema
from lifecycle.store.history import follow, search
from lifecycle.store.history.search import Where


def next_reason(process):
    return json.loads(process.stdout.readline())["reason"]


def test_follow_prints_a_late_commit_and_outlasts_a_restart(spawn, history, record, own_servers):
    record.row("n1", "cordon", reason="before")
    with history.engine.begin() as slow:
        late = record.values("n1", "cordon", reason="late", cluster=history.cluster)
        slow.execute(schema.transitions.insert().values(late))
        process = spawn("audit", "--follow", "--node", "n1", "-o", "json")
        assert next_reason(process) == "before"
        record.row("n2", "cordon", reason="another node")
        record.row("n1", "cordon", reason="overtakes")
        assert next_reason(process) == "overtakes"
    assert next_reason(process) == "late"

    history.engine.dispose()
    own_servers.postgres.restart()
    record.row("n1", "cordon", reason="after the restart")
    assert next_reason(process) == "after the restart"


def test_follow_ends_once_its_period_is_over(ask, record):
    record.row("n1", "cordon", 0, reason="long ago")
    assert "long ago" in ask("audit", "--follow", "--until", "1h").out


def test_a_burst_larger_than_a_page_comes_once(history, record):
    start = follow.present(history)
    record.many(search.PAGE + 1)
    end = follow.present(history, start)
    assert [len(page) for page in follow.between(history, Where(), start, end)] == [search.PAGE, 1]
    assert list(follow.between(history, Where(), end, follow.present(history, end))) == []


def test_rows_restored_from_another_server_are_past_not_news(history, record):
    record.row("n1", "cordon", reason="restored", xid=follow.present(history).next_xid + 50)
    start = follow.present(history)
    for _ in range(60):
        record.row("n1", "label")
    news = [
        row.reason for page in follow.between(history, Where(), start, follow.present(history, start)) for row in page
    ]
    assert news == [""] * 60
    assert [row.reason for row in search.newest(history, follow.up_to(Where(), start), 9)] == ["restored"]


def test_news_come_in_the_order_in_which_they_happened(history, record):
    start = follow.present(history)
    record.row("n1", "cordon", 2)
    record.row("n1", "uncordon", 1)
    (page,) = follow.between(history, Where(), start, follow.present(history, start))
    assert [row.action for row in page] == ["uncordon", "cordon"]
