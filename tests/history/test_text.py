"""Others' text is shown as they typed it, unless it could mislead or control a terminal."""

import csv
import io

import pytest

from lifecycle.model.text import printable
from nodelife.cli.common import print_table, say
from tests.history.serving import fetch

AS_TYPED = {
    "full-width-space": "ディスク\u3000交換",
    "half-space": "می\u200cروم",
    "half-space-after-latin": "PDF\u200cی",
    "joined-emoji": "by \U0001f469\u200d\U0001f4bb ops",
    "keycap": "step 1\ufe0f\u20e3",
    "flag": "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
    "no-break-space": "disque\xa0: 10\u202f000",
    "direction-mark": "שלום C++\u200e עולם",
    "newer-than-python": "\U0001fae9",
}
EVERY_SCRIPT = " ".join(AS_TYPED.values())


@pytest.mark.parametrize("text", AS_TYPED.values(), ids=AS_TYPED)
def test_what_people_type_is_left_alone(text):
    assert printable(text) == text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        pytest.param("\x1b[2J\x9b1m\x7f\0", r"\x1b[2J\x9b1m\x7f\x00", id="controls"),
        pytest.param("safe\rfake", r"safe\rfake", id="return"),
        pytest.param("א\u202eב\u2066ג", r"א\u202eב\u2066ג", id="bidi"),
        pytest.param("a\udc80", r"a\udc80", id="surrogate"),
        pytest.param("ali\u200b\u200dce", r"ali\u200b\u200dce", id="in-a-word"),
        pytest.param("\ufeffalice\u3164", r"\ufeffalice\u3164", id="around-a-word"),
        pytest.param("\u200b", r"\u200b", id="alone"),
        pytest.param("a\nb\r\nc\u2028d\te", "a b c d e", id="breaks"),
    ],
)
def test_what_could_mislead_is_not(text, shown):
    assert printable(text) == shown


def test_a_reason_is_as_typed_in_every_output(ask, record, site):
    record.node("n1", cordoned=True)
    record.row("n1", "cordon", 1, reason=f"{EVERY_SCRIPT}\r\nnext")
    for command in ("audit", "who-cordoned n1"):
        assert f"{EVERY_SCRIPT} next" in ask(*command.split()).out
    for whole in (ask("audit", "-o", "csv").out, fetch(f"{site}/nodes/n1").data.decode()):
        assert f"{EVERY_SCRIPT}\nnext" in whole


def test_no_line_of_a_csv_cell_starts_a_formula(ask, record):
    record.row("n1", "cordon", 0, reason="disk\n=1+1\n\n\u3000@A1\nfine")
    (row,) = csv.DictReader(io.StringIO(ask("audit", "-o", "csv").out))
    assert row["reason"] == "disk\n'=1+1\n\n'\u3000@A1\nfine"


def test_columns_line_up_under_wide_and_joined_text(capsys):
    print_table(["WHY", "WHO"], [["交換\u3000", "a"], ["می\u200cخو", "b"], ["x\ny", "c"]])
    say("one\r\ntwo")
    assert capsys.readouterr().out == "WHY     WHO\n交換\u3000  a\nمی\u200cخو    b\nx y     c\none\ntwo\n"
