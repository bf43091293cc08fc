"""The page at 5,000 nodes."""

import pytest
from playwright.sync_api import expect

from lifecycle.store.connections import connect
from lifecycle.store.database import Store
from lifecycle.store.migrate import migrate
from tests.browser.large_fleet import STUCK, UNDER_WAY, large_fleet
from tests.history.serving import TOKEN, serving

ROWS = 125_000  # the fewest that give every node an operation
MOST_ELEMENTS = 5000


@pytest.fixture(scope="module")
def large_site(own_servers):
    engine = connect(own_servers.create_database("large"))
    migrate(engine)
    large_fleet(Store(engine, "large"), ROWS)
    with serving(engine) as url:
        yield url
    engine.dispose()


@pytest.fixture(autouse=True)
def _signed_in(page, large_site):
    page.emulate_media(color_scheme="dark")
    page.goto(f"{large_site}/?token={TOKEN}")


def test_the_first_screen_shows_what_is_wrong_and_where(page, photograph):
    for part in ("#troubles", "#zones", "#under-way"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    expect(page.locator(".group").first).to_be_in_viewport()
    expect(page.locator(".group h2").first).to_contain_text("group-7")
    expect(page.locator("#zones .zone", has=page.locator("rect.down"))).to_contain_text(["zone-2"])
    photograph("large-overview")
    page.locator("#troubles").get_by_role("link", name="Show all").click()
    expect(page.locator("#troubles tr")).to_have_count(STUCK)


def test_a_long_rollout_begins_with_what_is_under_way_and_keeps_its_axis(page, large_site, photograph):
    page.goto(f"{large_site}/rollouts?group=group-0")
    outcomes = page.locator("a.lane .badge").all_inner_texts()
    assert outcomes.index("Succeeded") == UNDER_WAY
    photograph("large-rollout")
    page.locator("a.lane").last.scroll_into_view_if_needed()
    expect(page.locator(".axis")).to_be_in_viewport()


def test_one_node_can_be_found(page, large_site):
    page.goto(f"{large_site}/nodes")
    expect(page.locator(".more")).to_contain_text("Showing 1 to 100 of 5,000")
    page.get_by_label("Name contains").fill("node-4999")
    page.keyboard.press("Enter")
    expect(page.locator("td a.name")).to_have_text(["node-4999"])


@pytest.mark.parametrize("path", ["", "nodes", "nodes/node-7", "rollouts", "audit", "moment", "reports?since=31d"])
def test_no_page_grows_with_the_fleet(page, large_site, path):
    assert page.goto(f"{large_site}/{path}").ok
    assert 100 < page.locator("*").count() < MOST_ELEMENTS
