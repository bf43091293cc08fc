"""Windows and freezes."""

from datetime import datetime

import pytest

from lifecycle.rules.rollout.calendar import closed
from tests.rules import making

WEEKEND = {"days": ["Sat", "SUNDAY"], "start": "22:00", "end": "06:00", "timeZone": "Europe/Berlin"}
SMALL_HOURS = {"start": "2:15", "end": "02:45", "timeZone": "Europe/Berlin"}


@pytest.mark.parametrize(
    ("window", "now", "opens"),
    [
        pytest.param(WEEKEND, "03-06T20:59", "03-06T21:00", id="just before"),
        pytest.param(WEEKEND, "03-06T21:00", None, id="as it opens"),
        pytest.param(WEEKEND, "03-08T04:59", None, id="Sunday's lasts into Monday"),
        pytest.param(WEEKEND, "03-08T05:00", "03-13T21:00", id="as it closes"),
        pytest.param(WEEKEND, "03-06T03:00", "03-06T21:00", id="Saturday morning belongs to Friday"),
        pytest.param(WEEKEND, "03-28T04:00", "03-28T20:00", id="a night that loses an hour"),
        pytest.param(WEEKEND, "10-31T04:30", None, id="a night that gains one"),
        pytest.param(SMALL_HOURS, "03-28T01:20", "03-29T00:15", id="a window that the clocks skip"),
        pytest.param(SMALL_HOURS, "10-31T00:20", None, id="an hour that comes twice, the first time"),
        pytest.param(SMALL_HOURS, "10-31T01:20", "11-01T01:15", id="and the second"),
        pytest.param({"days": ["wed"], "start": "00:00", "end": "24:00"}, "03-03T23:59", None, id="a whole day"),
    ],
)
def test_windows(window, now, opens):
    found = closed(making.group(rollout={"windows": [window]}).spec.rollout, datetime.fromisoformat(f"2027-{now}Z"))
    assert (found and found[1]) == (opens and datetime.fromisoformat(f"2027-{opens}Z"))


@pytest.mark.parametrize(("now", "reason"), [("06T21:30", None), ("06T22:00", "Frozen"), ("06T23:00", None)])
def test_a_freeze_closes_an_open_window(now, reason):
    freeze = {"from": "2027-03-06T23:00:00+01:00", "until": "2027-03-06T23:00:00Z"}
    rollout = making.group(rollout={"windows": [WEEKEND], "freezes": [freeze]}).spec.rollout
    found = closed(rollout, datetime.fromisoformat(f"2027-03-{now}Z"))
    assert (found and found[0].reason) == reason


def test_an_unknown_time_zone_is_named():
    assert "Mars/Olympus" in making.group(rollout={"windows": [WEEKEND | {"timeZone": "Mars/Olympus"}]}).problem


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        (["Mon-Fri"], {0, 1, 2, 3, 4}),
        (["friday to Monday", "WED"], {4, 5, 6, 0, 2}),
        (["Sat, Sun"], {5, 6}),
        (["weekdays"], {0, 1, 2, 3, 4}),
        (["Tues\u2013Thurs"], {1, 2, 3}),
        ([], set(range(7))),
    ],
    ids=str,
)
def test_days_as_people_type_them(days, expected):
    (window,) = making.group(rollout={"windows": [{"start": "1:00", "end": "2:00", "days": days}]}).spec.rollout.windows
    assert window.weekdays == expected


@pytest.mark.parametrize(
    ("now", "is_frozen"),
    [
        ("2027-12-23T22:59Z", False),
        ("2027-12-23T23:00Z", True),
        ("2027-12-26T22:59Z", True),
        ("2027-12-26T23:00Z", False),
    ],
)
def test_a_freeze_of_dates_covers_both_days_in_its_zone(now, is_frozen):
    freeze = {"from": "2027-12-24", "until": "2027-12-26", "timeZone": "Europe/Berlin"}
    rollout = making.group(rollout={"freezes": [freeze]}).spec.rollout
    assert (closed(rollout, datetime.fromisoformat(now)) is not None) == is_frozen
