"""Signing in, searching, sharing and staying live, on a recorded fleet of five nodes."""

import csv
import io

import pytest
from playwright.sync_api import expect

from tests.history.incident import incident
from tests.history.serving import TOKEN

PAGES = ("/", "/nodes", "/nodes/db-1", "/rollouts?group=db", "/audit", "/moment", "/reports?since=7d")
AS_TEXT = "=cmd|' /C calc'!A0 <img src=x onerror=\"document.title='hit'\"><b>bold</b> \\x1b[2J\\x9b31m"


@pytest.fixture
def record(history, page, site):
    record, _ = incident(history)
    page.goto(f"{site}/?token={TOKEN}")
    return record


def wait_for_refresh(page):
    expect(page.locator("main")).not_to_have_attribute("data-at", page.locator("main").get_attribute("data-at"))


def test_a_shared_search_asks_for_the_token_and_then_shows_the_same_rows(page, site, record):
    page.get_by_role("link", name="Audit").click()
    page.get_by_label("Node").fill("db-1")
    page.get_by_label("Action").fill("cordon,evict")
    page.get_by_label("Since").fill("2h")
    page.get_by_role("button", name="Search").click()
    expect(page).to_have_url(f"{site}/audit?node=db-1&action=cordon%2Cevict&since=2h")
    with page.expect_navigation():
        page.get_by_role("link", name="Permalink").click()
    shared = page.url
    assert TOKEN not in shared
    record.row("db-1", "cordon")  # too late for the permalink

    page.context.clear_cookies()
    assert page.goto(shared).status == 401
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator(".rows .badge")).to_have_text(["evict", "cordon"])
    assert page.url == shared


def test_an_ambiguous_date_gets_a_message_and_keeps_the_form(page, site, record):
    page.goto(f"{site}/audit?node=db-1")
    page.get_by_label("Since").fill("03/04/2026")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("2026-03-04 or 2026-04-03")
    expect(page.get_by_label("Node")).to_have_value("db-1")


def test_markup_escapes_and_formulas_are_shown_as_text(page, site, record):
    for path in ("/", "/nodes", "/nodes/db-1", "/rollouts?group=db", "/audit"):
        page.goto(site + path)
        expect(page.locator("main")).to_contain_text(AS_TEXT)
        expect(page.locator("main img, main b")).to_have_count(0)

    record.row("web-1", "cordon", reason="<b>new</b>")
    expect(page.locator(".reason").first).to_have_text("<b>new</b>")
    expect(page.locator("main img, main b")).to_have_count(0)

    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    rows = csv.DictReader(io.StringIO(download.value.path().read_text()))
    assert next(row["reason"] for row in rows if row["action"] == "evict") == f"'{AS_TEXT}\nnext line"


def test_a_refresh_gives_the_same_page_as_a_reload(page, site, record, history):
    with history.transaction() as tx:
        tx.run("UPDATE operations SET finished_at = now(), phase = 'Cancelled' WHERE finished_at IS NULL")
    expect(page).to_have_title("Fleet · nodelife")
    expect(page.locator("#troubles, #under-way")).to_have_count(0)
    patched = page.locator("main").inner_text()
    page.reload()
    assert page.locator("main").inner_text() == patched


def test_a_refresh_spoils_no_click(page, site, record):
    page.locator("#troubles").get_by_role("link", name="db-1").hover()
    page.mouse.down()
    wait_for_refresh(page)
    page.mouse.up()
    expect(page).to_have_url(f"{site}/nodes/db-1")


def test_a_selection_pauses_the_page(page, record):
    page.locator("#troubles .text").select_text()
    expect(page.locator("#pulse")).to_contain_text("Paused")
    page.evaluate("getSelection().empty()")
    expect(page.locator("#pulse")).to_contain_text("Live")


def test_the_page_says_when_it_is_not_live_and_recovers(page, record, own_servers):
    own_servers.postgres.stop()
    try:
        expect(page.get_by_role("alert")).to_contain_text("Not live")
        expect(page.locator("#troubles")).to_contain_text("db-1")
    finally:
        own_servers.postgres.start()
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator("#pulse")).to_contain_text("Live")


@pytest.mark.parametrize("width", [390, 1440])
def test_every_page_fits_a_phone_and_a_laptop(page, site, record, photograph, width):
    page.set_viewport_size({"width": width, "height": 900})
    for number, path in enumerate(PAGES):
        assert page.goto(site + path).ok
        photograph(f"five-nodes-{width}-{number}")
