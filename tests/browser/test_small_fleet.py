"""The page as `nodelife web` serves it, beside the real service."""

import re
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from tests.browser.small_fleet import SLOW_NODES, run, small_fleet


@pytest.fixture(scope="module")
def link(own_stage):
    with small_fleet(own_stage) as service:
        yield service.link


def test_the_overview_leads_to_the_cause_of_a_stuck_drain(page, link, photograph):
    page.goto(link)
    expect(page).to_have_title("(1) Fleet · nodelife")
    expect(page.locator("main section").first).to_contain_text("budget shop/postgres allows no disruption")
    expect(page.locator("#under-way tr")).to_have_count(SLOW_NODES)
    expect(page.locator(".group h2 > a:first-child")).to_have_text(["db", "batch", "web"])
    expect(page.locator("#changes")).to_contain_text("Ready True -> Unknown")
    expect(page.locator("#warnings .banner")).to_have_count(0)
    photograph("overview")

    page.locator("#troubles").get_by_role("link", name="db-2").click()
    expect(page.locator(".blocker")).to_contain_text("shop/postgres-0")
    expect(page.locator("#custody")).to_contain_text("by alice: Replace the failing disk")
    photograph("node")

    page.locator('main a[href^="/operations/"]').first.click()
    expect(page.locator("tr", has_text="StatefulSet shop/postgres")).to_contain_text("budget shop/postgres")


def test_a_rollout_has_a_bar_for_each_node_coloured_by_step(page, link, own_stage, photograph):
    page.goto(link)
    page.locator(".group", has_text="web").get_by_role("link", name="Timeline").click()
    bars = page.locator("a.lane")
    expect(bars).to_have_count(len(own_stage.query("SELECT FROM operations WHERE kind = 'update'")))
    expect(bars.first).to_contain_text("Returning")
    expect(bars.last).to_contain_text("Succeeded")
    pieces = bars.last.locator("rect")
    colours = pieces.evaluate_all("pieces => pieces.map(piece => getComputedStyle(piece).fill)")
    assert len(set(colours)) == len(colours) >= 4
    photograph("rollout")

    bars.last.click()
    expect(page.locator("h1")).to_contain_text("Update of web-")
    expect(page.locator("tr", has_text="Deployment shop/cart")).to_contain_text(re.compile(r"\ds"))
    page.locator("rect.step-Returning").hover()  # fails if anything covers the bar
    photograph("operation")


def test_a_new_hold_appears_without_a_reload(page, link, own_stage):
    page.goto(link)
    page.goto(urljoin(link, "/nodes?name=batch-1"))
    row = page.locator("tr", has_text="batch-1")
    expect(row).to_contain_text("in-service")
    run(own_stage, "cordon", "batch-1", "--holder", "network-team")
    expect(row).to_contain_text("SchedulingDisabled")
    expect(row).to_contain_text("network-team")
    run(own_stage, "uncordon", "batch-1", "--holder", "network-team")
    expect(row).to_contain_text("in-service")
