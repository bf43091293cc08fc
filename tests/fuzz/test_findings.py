"""Inputs that once broke a parser."""

import json
from datetime import UTC, datetime

import pytest

from lifecycle.model import names
from lifecycle.model.decoding import DEEPEST, FAR_OFF, LONG_AGO, decode, tamed
from lifecycle.model.formats import UnreadableError
from lifecycle.model.groups import read_halt, read_roll
from lifecycle.model.holds import read_hold
from lifecycle.model.marks import read_marks, read_progress
from lifecycle.model.objects import Condition
from lifecycle.model.termination import read_termination
from lifecycle.model.text import parse_rfc3339
from tests.fuzz.parsers import PARSERS, mark, node_with

FIRST, LAST = "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"


@pytest.mark.parametrize(("text", "read"), [(FIRST, LONG_AGO), (LAST, FAR_OFF)])
def test_a_time_at_the_end_of_the_calendar_is_bounded(text, read):
    marks = PARSERS[mark][0].replace("2030-01-01T00:00:00Z", text)
    assert read_marks(node_with(names.MARKS, marks)).operation.committed_at == read
    assert (parse_rfc3339(text), read_roll(json.dumps({"at": text})).at) == (read, read)


@pytest.mark.parametrize("marks", PARSERS[mark])
def test_marks_with_a_time_that_has_no_zone_are_unreadable(marks):
    with pytest.raises(UnreadableError):
        read_marks(node_with(names.MARKS, marks.replace("2030-01-01T00:00:00Z", "2030-01-01T00:00:00")))


@pytest.mark.parametrize("option", ["gracePeriodSeconds", "skipWaitForDeleteTimeout"])
def test_a_hold_that_would_wait_for_ages_is_refused(option):
    assert option in read_hold(names.DRAIN_PREFIX + "a", json.dumps({option: 10**30})).problem


def test_an_annotation_that_is_nested_too_deeply_is_merely_unreadable():
    deep = '{"a":{"b":' * 50_000 + "1" + "}}" * 50_000
    assert (read_progress(node_with(names.PROGRESS, deep)), read_termination(node_with(names.TERMINATE, deep))) == (
        {},
        None,
    )
    assert read_halt("n1", deep[:-1]).node == "n1"  # cut short, as a later Python can decode all of it


@pytest.mark.parametrize(("date", "year"), [("0000-02-29", 1970), ("-0001-12-31", 1970), ("10000-01-01", 9000)])
def test_a_year_that_only_go_can_hold_is_bounded(date, year):
    body = json.dumps({"type": "a", "status": "b", "lastTransitionTime": f"{date}T00:00:00Z"}, separators=",:")
    assert decode(body.encode(), Condition).last_transition_time == datetime(year, 1, 1, tzinfo=UTC)


def test_taming_cuts_only_what_is_too_deep():
    text = '[{"\\"' * 200
    deep, kept = "[" * 5000 + json.dumps(text) + "]" * 5000, "[" * (DEEPEST - 1) + "null" + "]" * (DEEPEST - 1)
    assert json.loads(tamed(f'{{"deep":{deep},"text":{json.dumps(text)}}}'.encode())) == {
        "deep": json.loads(kept),
        "text": text,
    }
