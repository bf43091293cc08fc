"""Records as a table, JSON, JSON Lines or CSV, a page at a time. Others' text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import msgspec

from lifecycle.model.text import printable, printable_lines

Pages = Iterable[Sequence[Any]]

# Where the list separator is a semicolon, a spreadsheet starts a new cell after one, and after a line break, too.
_FORMULA = re.compile(r"(^|[;\n])(?=(?:[^\S\n]|\")*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_WIDEST_COLUMN = 72  # a longer cell pushes its own line out, and no other


def json_line(record: object) -> str:
    """Only ASCII, so that no control character reaches a terminal."""
    return json.dumps(msgspec.to_builtins(record))


def as_json_lines(pages: Pages) -> Iterator[str]:
    for page in pages:
        yield "".join(f"{json_line(record)}\n" for record in page)


def as_json(pages: Pages) -> Iterator[str]:
    opening = "[\n"
    for page in filter(None, pages):
        yield opening + ",\n".join(map(json_line, page))
        opening = ",\n"
    yield "[]\n" if opening == "[\n" else "\n]\n"


def as_csv(kind: type[Any], pages: Pages) -> Iterator[str]:
    yield _csv_lines([[column.name for column in fields(kind)]])
    try:
        for page in pages:
            yield _csv_lines([_csv_cell(value) for value in msgspec.to_builtins(record).values()] for record in page)
    except Exception:
        yield '"INCOMPLETE: the export failed here, and later rows are missing\n'  # the open quote is not CSV
        raise


def as_table(header: Sequence[str], pages: Iterable[Sequence[Sequence[str]]]) -> Iterator[str]:
    """Columns fit the first page, and widen when a later one needs it."""
    widths = [0] * len(header)
    heading = [header]
    for page in filter(None, pages):
        rows = [[printable(cell) or "-" for cell in row] for row in (*heading, *page)]
        needed = (min(max(map(width, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True))
        widths = list(map(max, widths, needed, strict=True))
        yield "".join(aligned(row, widths) + "\n" for row in rows)
        heading = []


def width(text: str) -> int:
    """In a terminal, where a Chinese character takes two columns and a joiner none."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def aligned(row: Sequence[str], widths: Sequence[int]) -> str:
    return "  ".join(cell + " " * (room - width(cell)) for cell, room in zip(row, widths, strict=True)).rstrip()


def _csv_cell(value: object) -> str:
    if value is None:
        return ""
    text = printable_lines(value) if isinstance(value, str) else json.dumps(value)
    if text[:1].isalnum() and ";" not in text and "\n" not in text:  # most cells, and the pattern is slow
        return text
    return _FORMULA.sub(r"\1'", text)


def _csv_lines(rows: Iterable[Iterable[str]]) -> str:
    lines = io.StringIO()
    csv.writer(lines, lineterminator="\n").writerows(rows)
    return lines.getvalue()
