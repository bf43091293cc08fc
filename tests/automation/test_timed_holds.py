"""`--at` and `--for`."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from lifecycle.model import names
from lifecycle.model.errors import UsageError
from lifecycle.model.text import format_rfc3339, parse_rfc3339
from nodelife.history.times import read_start
from nodelife.waiting import until

NOW = datetime(2027, 1, 7, 21, 30, tzinfo=UTC)  # a Thursday


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("now", "2027-01-07T21:30"),
        ("2h", "2027-01-07T23:30"),
        (" In 2 Hours ", "2027-01-07T23:30"),
        ("+90m", "2027-01-07T23:00"),
        ("22:00", "2027-01-07T22:00"),
        ("02:00", "2027-01-08T02:00"),
        ("2am CET", "2027-01-08T01:00"),
        ("tomorrow 9:15", "2027-01-08T09:15"),
        ("Sat 02:00", "2027-01-09T02:00"),
        ("thursday 22:00", "2027-01-07T22:00"),
        ("thu 02:00", "2027-01-14T02:00"),
        ("Mar 3 at 4pm", "2027-03-03T16:00"),
        ("2 Jan 10:00", "2028-01-02T10:00"),
        ("2027-01-31T14:30:00+01:00", "2027-01-31T13:30"),
    ],
)
def test_a_start_is_read_as_people_type_it(typed, meant):
    assert format_rfc3339(read_start(typed, NOW, UTC)) == f"{meant}:00Z"


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("2026-01-01", "in the past"),
        ("2h ago", "in the past"),
        ("today 02:00", "in the past"),
        ("3M", "minutes or months"),
        ("03/04/2027", "ambiguous"),
        ("2027-10-31 02:30", "clocks of Europe/Berlin change"),
        ("soon", "cannot read"),
    ],
)
def test_a_start_that_is_in_doubt_is_refused(typed, words):
    with pytest.raises(UsageError, match=words):
        read_start(typed, NOW, ZoneInfo("Europe/Berlin"))


def test_a_drain_begins_and_ends_by_itself(world):
    node = world.loaded_node()
    said = world.run("drain", node, "--at", "4s", "--for", "6s", "--reason", "swap")
    asked = json.loads(world.get(node).annotations[names.DRAIN_PREFIX + "alice"])
    period = f"from {asked['at']} until {asked['until']}"
    assert period in said
    assert f"drain for alice {period}" in world.run("status")

    (uncordon,) = world.wait_rows(node, "uncordon")
    until(lambda: world.get(node).annotations == {}, what="the hold to go")
    assert world.rows(node, "cordon")[0].at >= parse_rfc3339(asked["at"])
    assert uncordon.at >= parse_rfc3339(asked["until"])
    (release,) = world.rows(node, "release")
    assert (release.actor, release.reason, uncordon.username) == ("alice", "its time is over", "alice")


def test_a_later_hold_touches_nothing_and_does_not_end_a_present_one(world):
    node = world.node()
    world.run("cordon", node, "--at", "1h", "--holder", "night")
    world.settle()
    assert not world.is_cordoned(node)
    world.run("cordon", node, "--for", "1h")
    assert "alice until " in world.run("status", node)
    assert "Use another --holder" in world.run("cordon", node, "--at", "2h", code=1)
    assert "uncordoned" in world.run("uncordon", node)
    assert list(world.get(node).annotations.keys() - {names.CHANGED_BY}) == [names.CORDON_PREFIX + "night"]


def test_bad_times_get_a_clear_error(world):
    node, berlin = world.node(), world.stage.env | {"TZ": "Europe/Berlin"}
    assert "add one, as in '02:00 UTC'" in world.nodelife("drain", node, "--at", "02:00", env=berlin).stderr
    for flags, words in [
        (["--for", "30"], "with a unit"),
        (["--for", "0"], "a second or more"),
        (["--at", ""], "empty"),
    ]:
        assert words in world.run("cordon", node, *flags, code=2)
    assert world.get(node).annotations == {}

    past = datetime.now(UTC) - timedelta(hours=1)
    world.hold(node, until=past.isoformat())
    assert world.wait_rows(node, "release")[0].reason == "its time was over before it could be served"
    assert world.rows(node, "cordon") == []
    world.hold(node, at="tonight")
    assert "$.at" in world.wait_rows(node, "problem")[0].reason
