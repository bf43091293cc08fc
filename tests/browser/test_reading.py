"""Reading the page on a phone, by keyboard, in another time zone, and with names as long as a cloud's."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from lifecycle.model import names
from lifecycle.store import schema
from tests.browser.test_using import wait_for_refresh
from tests.history.incident import BLOCKER, add_group
from tests.history.recording import Recorder
from tests.history.serving import TOKEN

PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
DEVICES = {"phone": PHONE, "tablet": {"viewport": {"width": 820, "height": 1100}}, "laptop": {}}
NODES = [f"gke-production-europe-west4-general-purpose-n2-8f3a91c4-x7k{n}.c.shop-prod.internal" for n in range(6)]
CLIPPED = """() => [...document.querySelectorAll("main :is(td, dd, .name, .outcome, .lane svg)")]
    .filter(one => one.getBoundingClientRect().right > document.documentElement.clientWidth
        || one.matches("td, dd") && one.scrollWidth > one.clientWidth + 1)
    .map(one => one.textContent)"""


@pytest.fixture
def record(history):
    record = Recorder(history, datetime.now(UTC) - timedelta(minutes=20))
    record.insert(schema.streams, name="Node", seen_at=record.time(7200))
    return record


@pytest.fixture
def drain(record):
    """A rollout, a stuck drain, and a failed and a preserved node, all with long names."""
    add_group(record, "general")
    bob = {"name": "bob", "kind": "holder", "reason": "Waiting for the core dump", "user": "bob@example.com"}
    members = {4: {"health": "Failed"}, 5: {"is_preserved": True, "preserved_by": bob}}
    for number, node in enumerate(NODES):
        holds = {names.DRAIN_PREFIX + "alice": ""} if number == 3 else None
        record.node(
            node, group="general", zone="europe-west4-a", holds=holds, cordoned=number > 1, member=members.get(number)
        )
    rollout = uuid4()
    for number, node in enumerate(NODES[:3]):
        steps = [("Draining", 0), ("Acting", 90), ("Returning", 100), ("Succeeded", 280 + number * 9)][
            : 3 + (number < 2)
        ]
        steps = [(step, at + number * 300) for step, at in steps]
        costs = [("Deployment shop/checkout-frontend", "shop/checkout-frontend", 80)]
        record.operation(node, "update", steps, group="general", rollout_id=rollout, costs=costs, drained=90)
    why, signed = "Replace the failing disk", {"username": "alice@example.com", "is_verified": True}
    wait = ("BudgetNeverAllows", BLOCKER, True)
    drain = record.operation(
        NODES[3], "drain", [("Draining", 900)], group="general", reason=why, wait=wait, signed=signed
    )
    alice = {"actor": "alice", "actor_kind": "holder", "reason": why, "operation_id": drain, **signed}
    record.row(NODES[3], "hold", 899, key=names.DRAIN_PREFIX + "alice", **alice)
    record.row(NODES[3], "cordon", 901, **alice)
    record.row(NODES[3], "evict", 902, pod="shop/checkout-frontend-7d9c8b6f54-x2x9z", workload=costs[0][0], **alice)
    for at in (1, 3, 5):
        record.row(NODES[4], "condition", at, "True", "Unknown", type="Ready")
    record.row(NODES[4], "health", 700, "Unknown", "Failed", reason="KernelDeadlock for 10m")
    return drain


@pytest.mark.parametrize("browser_options", DEVICES.values(), ids=DEVICES)
def test_nothing_is_off_the_screen_with_long_names(page, site, drain, photograph, browser_options):
    device = next(name for name, options in DEVICES.items() if options == browser_options)
    page.goto(site)
    assert page.evaluate("document.documentElement.clientWidth") == page.viewport_size["width"]
    page.get_by_label("Token").fill(TOKEN)
    photograph(f"{device}-login")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    paths = {
        "fleet": "",
        "node": f"nodes/{NODES[3]}",
        "operation": f"operations/{drain}",
        "reports": "reports?since=7d",
        "workload": "workloads/shop/checkout-frontend",
    }
    for name, path in (paths | {name: name for name in ("nodes", "audit", "moment", "rollouts")}).items():
        assert page.goto(f"{site}/{path}").ok
        photograph(f"{device}-{name}")
        assert page.evaluate(CLIPPED) == [], name
    lane = page.locator("a.lane").first
    assert lane.locator(".name").evaluate("name => name.scrollWidth <= name.clientWidth")
    assert lane.locator("svg").bounding_box()["width"] > 300


@pytest.mark.parametrize("browser_options", [{"timezone_id": "Europe/Berlin"}])
def test_a_search_is_in_the_browsers_zone(page, site, history, photograph):
    Recorder(history).row("n1", "cordon", 11 * 60 + 5.5)
    page.goto(f"{site}/audit?token={TOKEN}")
    expect(page.locator(".rows time")).to_have_text(["2026-03-10 13:11:05"])
    page.get_by_label("Since").fill("2026-03-10 1pm")
    page.get_by_label("Until").fill("2026-03-10 13:11:05")
    page.keyboard.press("Enter")
    expect(page.locator(".period")).to_contain_text("2026-03-10 13:00:00 to 2026-03-10 13:11:05 (Europe/Berlin)")
    expect(page.locator(".rows .badge")).to_have_text(["cordon"])
    photograph("berlin")
    page.goto(f"{site}/audit?tz=Asia/Tokyo")
    expect(page.locator(".rows time")).to_have_text(["2026-03-10 21:11:05"])


@pytest.mark.parametrize("browser_options", [PHONE])
@pytest.mark.parametrize("path", ["audit", "moment", "reports"])
def test_the_header_tells_of_a_silent_watcher_wherever_one_has_scrolled(page, site, history, drain, path):
    page.goto(f"{site}/{path}?token={TOKEN}")
    expect(page.locator("#pulse")).to_have_class("dot in-service")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    with history.transaction() as tx:
        tx.run("UPDATE streams SET seen_at = now() - interval '11 seconds'")
    expect(page.locator("#pulse")).to_contain_text("Not live")
    expect(page.locator("#pulse")).to_have_class("dot stuck")
    for part in ("#pulse", "#warnings .banner"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize(("changed", "rows_moved"), [("n70", 0), ("n40", 1)], ids=["another-node", "the-focused-node"])
def test_the_focus_and_the_place_stay_when_the_list_is_reordered(page, site, history, record, changed, rows_moved):
    for number in range(80):
        record.node(f"n{number:02}")
    page.goto(f"{site}/nodes?token={TOKEN}")
    page.get_by_role("link", name="n39").focus()
    page.keyboard.press("Tab")
    neighbour = page.locator("#node-n41")
    place = neighbour.bounding_box()
    assert page.evaluate("scrollY") > 0

    with history.transaction() as tx:
        tx.run("UPDATE nodes SET is_ready = false WHERE name = :name", name=changed)
    expect(page.locator("td a.name").first).to_have_text(changed)
    wait_for_refresh(page)
    assert neighbour.bounding_box()["y"] == pytest.approx(place["y"], abs=1 + rows_moved * place["height"])
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{site}/nodes/n40")


def test_enter_opens_nothing_else_once_the_focused_node_has_gone(page, site, history, record):
    for name in ("n1", "n2"):
        record.node(name)
    page.goto(f"{site}/nodes?token={TOKEN}")
    page.get_by_role("link", name="n1").focus()
    with history.transaction() as tx:
        tx.run("DELETE FROM nodes WHERE name = 'n1'")
    expect(page.locator("td a.name")).to_have_text(["n2"])
    expect(page.locator("a:focus")).to_have_count(0)
