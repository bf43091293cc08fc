from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lifecycle.model.errors import UsageError
from nodelife.history.times import read_month, read_period, read_span, write_end
from nodelife.history.wording import length
from nodelife.history.zones import read_zone

NOW = datetime(2027, 1, 15, 12, tzinfo=UTC)  # a Friday
BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2h", "2027-01-15T10:00"),
        (" 7D ", "2027-01-08T12:00"),
        ("1h30m", "2027-01-15T10:30"),
        ("3 days ago", "2027-01-12T12:00"),
        ("90 minutes", "2027-01-15T10:30"),
        ("now-6h", "2027-01-15T06:00"),
        ("now", "2027-01-15T12:00"),
        ("yesterday", "2027-01-14T00:00"),
        ("last Tuesday", "2027-01-12T00:00"),
        ("fri", "2027-01-08T00:00"),
        ("tuesday at 3:05pm", "2027-01-12T15:05"),
        ("9:30", "2027-01-15T09:30"),
        ("2027-01-03", "2027-01-03T00:00"),
        ("2027/1/3 14:30", "2027-01-03T14:30"),
        ("20270103", "2027-01-03T00:00"),
        ("2027-01-03T14:30:00Z", "2027-01-03T14:30"),
        ("2027-01-03t14:30:00.123456789+05:45", "2027-01-03T08:45:00.123456"),
        ("2027-01-03 14:30:00-08", "2027-01-03T22:30"),
        ("2027-01-03 14:30:00 +0000 UTC", "2027-01-03T14:30"),
        ("25.12.2026", "2026-12-25T00:00"),
        ("12/25/2026", "2026-12-25T00:00"),
        ("01/01/2027", "2027-01-01T00:00"),
        ("Jan 3, 2027", "2027-01-03T00:00"),
        ("3 January 2027 12:15 am", "2027-01-03T00:15"),
        ("13:00 CET", "2027-01-15T12:00"),
        ("2027-01-03 14:30:00 +0100 CET", "2027-01-03T13:30"),
        ("1pm", "2027-01-15T13:00"),
        ("yesterday 12 AM EST", "2027-01-14T05:00"),
        ("Jan 2 13:11", "2027-01-02T13:11"),
        ("24 December", "2026-12-24T00:00"),
        ("Feb 29", "2024-02-29T00:00"),
        ("13:00 UTC+1", "2027-01-15T12:00"),
        ("9:00 GMT-3:30", "2027-01-15T12:30"),
        ("2027-01-03 UTC+1", "2027-01-02T23:00"),
        ("today 01:11 +13:00", "2027-01-15T12:11"),
        ("1798761600", "2027-01-01T00:00"),
        ("1798761600500", "2027-01-01T00:00:00.5"),
    ],
)
def test_reads_what_people_type(typed, meant):
    assert read_span(typed, NOW).start == datetime.fromisoformat(f"{meant}Z")


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("03/04/2027", "2027-03-04 or 2027-04-03"),
        ("03.04.2027 10:00", "2027-03-04 or 2027-04-03"),
        ("01/02/03", "full year"),
        ("3/4", "full year"),
        ("1M", "minutes or months"),
        ("2027-01-03 10:00 CST", "Chicago.*China"),
        ("13:00 IST", "India"),
        ("13:00 XYZ", "cannot read"),
        ("13pm", "cannot read"),
        ("13:00 UTC+25", "cannot read"),
        ("2027-02-30", "cannot read"),
        ("202711", "cannot read"),
        ("5", "cannot read"),
        ("", "cannot read"),
        ("0001-01-01T00:00:00+10:00", "cannot read"),
    ],
)
def test_never_guesses(typed, advice):
    with pytest.raises(UsageError, match=advice):
        read_span(typed, NOW)


def test_a_day_counts_whole():
    assert read_period("today", "today", NOW) == (NOW.replace(hour=0), NOW.replace(day=16, hour=0))


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("9:30", 60),
        ("9am", 60),
        ("9:30:15", 1),
        ("9:30:15.5", 0.1),
        ("9:30:15.123456", 1e-6),
        ("1798761600", 1),
        ("2h", 0),
    ],
)
def test_an_end_includes_its_last_unit(typed, seconds):
    start, end = read_period(typed, typed, NOW)
    assert end - start == timedelta(seconds=seconds)
    assert read_period(None, write_end(end), NOW, BERLIN) == (None, end)


def test_a_period_that_is_backwards_by_a_minute_is_refused():
    with pytest.raises(UsageError, match="swap"):
        read_period("9:31", "9:30", NOW)


def test_times_are_read_in_the_given_zone():
    assert read_period("13:00", "13:16", NOW, BERLIN) == (NOW, NOW.replace(minute=17))
    assert read_span("12:00 UTC", NOW, BERLIN).start == NOW
    assert read_span("today", NOW, read_zone("UTC+13")).start == NOW.replace(hour=11)
    assert read_month(None, None, NOW, BERLIN).start == datetime(2026, 12, 31, 23, tzinfo=UTC)
    assert read_span("6:00 CST", NOW, read_zone("America/Chicago")).start == NOW


def test_a_change_of_the_clocks_is_never_guessed():
    start, end = read_span("2026-10-25", NOW, BERLIN)
    assert end - start == timedelta(hours=25)
    for typed in ("2026-10-25 02:30", "2026-03-29 02:30"):
        with pytest.raises(UsageError, match=r"add \+0[12]00 or \+0[12]00"):
            read_span(typed, NOW, BERLIN)


@pytest.mark.parametrize("typed", ["Berlin", "Europe", "UTC+99", "a\0b", "", "x" * 500])
def test_an_unknown_zone_gets_a_message(typed):
    with pytest.raises(UsageError, match="not a time zone"):
        read_zone(typed)


@given(st.datetimes(datetime(1980, 1, 1), datetime(2200, 1, 1), timezones=st.timezones()))  # noqa: DTZ001
def test_reads_rfc_3339_with_any_offset(at):
    assert read_span(at.isoformat(), NOW).start == at.astimezone(UTC)


def test_lengths_have_two_units():
    seconds = (0.04, 9.96, 59.6, 3725, 90000)
    assert [length(each) for each in seconds] == ["0.0s", "10s", "1m00s", "1h02m", "1d01h"]
