"""The searches of application teams, and what is said when a search finds nothing."""

import csv
import html
import io
import json
import re
from urllib.parse import parse_qs, urlencode

import pytest

from lifecycle.model.errors import DatabaseError
from lifecycle.store.database import Store
from lifecycle.store.history import search
from nodelife.history.hints import nearest
from tests.history.recording import CLUSTER, HOSTILE, Recorder
from tests.history.serving import fetch

DAY = 86400
ROLLOUT = "3f2a91c4-0000-4000-8000-000000000001"
ALICE = {"actor": "ops", "actor_kind": "holder", "username": "alice@example.com", "is_verified": True}


@pytest.fixture
def evicted(record):
    for day, (reason, pod, workload, more) in enumerate(
        [
            ("a", "shop/web-7d9f-abcde", "Deployment shop/web", {"budget": "shop/front", **ALICE}),
            ("b", "shop/db-1", "StatefulSet shop/db", {"rollout_id": ROLLOUT}),
            ("c", "shop/db-10", "StatefulSet shop/db", {"rollout_id": ROLLOUT, "node_group": "workers"}),
            ("d", "blog/web-55c8-zzzzz", "Deployment blog/web", ALICE),
            ("e", "blog/db-1", "Rollout blog/db", {}),
            ("f", "shop/web-7d9f-fghij", "Deployment shop/web", {"budget": "shop/front"}),
        ]
    ):
        record.row("worker-1", "evict", day * 3 * DAY, reason=reason, pod=pod, workload=workload, **more)
    record.row("worker-2", "cordon", DAY, reason="g")


def options(asked):
    return [word for name, value in asked.items() for word in (f"--{name}", value)]


def test_each_search_in_the_command_and_the_api(ask, site, evicted):
    for asked, expected in [
        ({"namespace": "shop"}, "abcf"),
        ({"namespace": "namespace/Blog "}, "de"),
        ({"namespace": "sho"}, ""),
        ({"workload": "shop/web"}, "af"),
        ({"workload": "Deployment shop/web"}, "af"),
        ({"workload": "deployment/shop/web"}, "af"),
        ({"workload": "shop/deploy/web"}, "af"),
        ({"workload": "deployments.apps/web", "namespace": "blog"}, "d"),
        ({"workload": "db", "namespace": "shop"}, "bc"),
        ({"workload": "sts/shop/db"}, "bc"),
        ({"workload": "Rollout blog/db"}, "e"),
        ({"workload": "sts/shop/web"}, ""),
        ({"budget": "shop/front"}, "af"),
        ({"budget": "pdb/front", "namespace": "shop"}, "af"),
        ({"rollout": "3F2A"}, "bc"),
        ({"rollout": ROLLOUT, "pod": "db-1*"}, "bc"),
        ({"user": "alice@example.com"}, "ad"),
        ({"user": "alice@example.com", "namespace": "blog"}, "d"),
        ({"pod": "shop/web"}, "af"),
        ({"pod": "web"}, "adf"),
        ({"pod": "web", "namespace": "blog"}, "d"),
        ({"pod": "web", "since": "2026-03-11", "until": "2026-03-19"}, "d"),
        ({"pod": "shop/db-1"}, "b"),
        ({"pod": "db-1"}, "be"),
        ({"pod": "shop/db-1*"}, "bc"),
        ({"pod": "shop/"}, "abcf"),
        ({"pod": "w_b%"}, ""),
    ]:
        printed = json.loads(ask("audit", *options(asked), "-o", "json").out)
        served = fetch(f"{site}/api/v1/audit?{urlencode(asked)}").json()["rows"]
        for rows in (printed, served[::-1]):
            assert "".join(row["reason"] for row in rows) == expected, asked


def test_pages_of_a_prefix_lose_no_row_across_days(ask, site, record, monkeypatch):
    times = [5 * DAY, 0, 0, 43199, 43200, 1, 40 * DAY, 5 * DAY]  # midnight is at 43200
    for number, at in enumerate(times):
        record.row("n1", "evict", at, reason=str(number), pod=f"shop/web-{9 - number}")
    monkeypatch.setattr(search, "PAGE", 2)
    for limit, expected in ((0, "12534076"), (5, "34076")):
        rows = json.loads(ask("audit", "--pod", "web", "--limit", limit, "-o", "json").out)
        assert "".join(row["reason"] for row in rows) == expected
    seen, before = "", 0
    while before is not None:
        page = fetch(f"{site}/api/v1/audit?pod=web&limit=3&before={before}").json()
        seen, before = seen + "".join(row["reason"] for row in page["rows"]), page["next_before"]
    assert seen == "67043521"


def test_a_mistyped_name_gets_the_nearest(ask, site, evicted):
    for name, typed, meant in [
        ("node", "wroker-1", "worker-1"),
        ("group", "worker", "workers"),
        ("actor", "opz", "ops"),
        ("user", "Alice", "alice@example.com"),
        ("namespace", "shpo", "shop"),
        ("workload", "shop/wbe", "shop/web"),
        ("workload", "sts/shop/web", "shop/web"),
        ("budget", "shop/frnt", "shop/front"),
        ("pod", "shop/wbe", "shop/web"),
        ("pod", "wbe", "web"),
    ]:
        printed = ask("audit", f"--{name}", typed)
        assert printed.out == ""
        assert re.search(f"no such {name} .*; did you mean {meant}", printed.err), printed.err
        (hint,) = fetch(f"{site}/api/v1/audit?{name}={typed}").json()["hints"]
        assert (hint["filter"], hint["nearest"][0]) == (name, meant)
        page = html.unescape(fetch(f"{site}/audit?{name}={typed}").data.decode())
        assert hint["message"] in page
        assert f'href="/audit?{urlencode({name: meant})}"' in page


def test_only_a_name_that_is_not_on_record_gets_a_hint(ask, site, evicted):
    assert ask("audit", "--node", "worker-2", "--namespace", "shop").err == "No rows match.\n"
    assert ask("audit", "--rollout", "ffff").err == "There is no such rollout in the history.\n"
    assert ask("audit", "--actor", "qqq\x1b").err == 'There is no such actor in the history: "qqq\\x1b".\n'
    one_of_two = ask("audit", "--node", "worker-2,worker-3")
    assert "cordon" in one_of_two.out
    assert 'no such node in the history: "worker-3"' in one_of_two.err
    assert "<b>" not in fetch(f"{site}/audit?{urlencode({'user': HOSTILE})}").data.decode()
    assert "did you mean worker-1" in ask("who-cordoned", "wroker-1", code=1).err
    assert "audit --pod shop/web" in ask("why-evicted", "shop/web", code=1).err


def test_the_nearest_among_thousands_of_like_names():
    names = [f"ip-10-0-{third}-{fourth}.eu-west-1.compute.internal" for third in range(50) for fourth in range(100)]
    meant = "ip-10-0-42-17.eu-west-1.compute.internal"
    for typed in ("ip-10-0-42-17", "pi-10-0-42-17.eu-west-1.compute.internal", meant.replace("west", "wset")):
        assert nearest(typed, names)[0] == meant, typed


def test_the_period_that_was_searched_is_shown(ask, site, evicted):
    said = ask("audit", "--since", "2026-03-10 13:00 CET", "--until", "2026-03-10").err
    assert said == "Searching from 2026-03-10T12:00:00Z to 2026-03-10T23:59:59Z (UTC).\n"
    asked = urlencode({"since": "2026-03-10 13:00", "until": "2026-03-10 13:16", "tz": "Europe/Berlin"})
    page = re.sub(r"<[^>]+>", "", fetch(f"{site}/audit?{asked}").data.decode())
    assert "From 2026-03-10 13:00:00 to 2026-03-10 13:16:59 (Europe/Berlin)" in page
    assert "shop/web-7d9f-abcde" in page


def test_a_permalink_names_its_times_and_its_cluster(site, history, evicted):
    Recorder(Store(history.engine, "22222222-bbbb"))
    page = fetch(f"{site}/audit?since=today&until=today&pod=web&tz=Asia/Tokyo").data.decode()
    link = html.unescape(re.search(r'href="/audit\?([^"]+)"[^>]*>Permalink', page)[1])
    asked = {name: value for name, (value,) in parse_qs(link).items()}
    assert (asked["cluster"], asked["pod"]) == (CLUSTER, "web*")
    assert (asked["since"][10:], asked["until"][10:]) == ("T15:00:00Z", "T14:59:59.999999Z")


def test_an_export_that_is_cut_short_is_not_csv(ask, record, monkeypatch):
    record.many(3)
    whole = search.pages

    def cut(store, where):
        yield next(whole(store, where))
        raise DatabaseError("the database has gone")

    monkeypatch.setattr(search, "pages", cut)
    printed = ask("audit", "-o", "csv", code=1).out
    assert printed.splitlines()[4].startswith('"INCOMPLETE')
    with pytest.raises(csv.Error):
        list(csv.reader(io.StringIO(printed), strict=True))


def test_answers_name_the_user_or_say_that_nobody_is_verified(ask, record):
    record.node("n1", holds={"drain.nodelife.dev/ops": "disk", "drain.nodelife.dev/bob": "fan"})
    operation = record.operation("n1", "drain", [("Draining", 1)], actor="bob", reason="fan")
    record.hold("n1", "bob", 1, "fan")
    record.row("n1", "hold", 2, key="drain.nodelife.dev/ops", reason="disk", **ALICE)
    record.row("n1", "cordon", 3, reason="disk", **ALICE)
    record.row("n1", "uncordon", 4, **ALICE | {"username": "eve", "is_verified": False})
    record.row("n1", "evict", 5, pod="shop/db-0", operation_id=operation, reason="disk", **ALICE)

    custody = ask("who-cordoned", "n1").out
    assert custody.count("by ops (user alice@example.com): disk") == 2
    assert "by bob (not verified): fan" in custody
    assert "by ops (user eve, not verified)" in custody
    why = ask("why-evicted", "shop/db-0").out
    assert "ops (user alice@example.com): disk" in why
    assert "started by bob" in why
    story = ask("operation", operation).out
    assert "Asked by:   bob (not verified): fan\nHeld by:    bob, ops\n" in story
    header, *lines = ask("audit", "--action", "hold,uncordon").out.splitlines()
    users = [line[header.index("USER") : header.index("OPERATION")].strip() for line in lines]
    assert users == ["(not verified)", "alice@example.com", "eve (not verified)"]
