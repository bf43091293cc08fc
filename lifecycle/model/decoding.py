"""Decoding what others wrote. The API server accepts times and depths that Python does not."""

import re
from datetime import UTC, datetime

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import force_setattr

LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)
FAR_OFF = datetime(9000, 1, 1, tzinfo=UTC)  # so that any duration can still be added
DEEPEST = 100  # the API server allows 10,000 levels, and no field that we read is deeper than 20

_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]')
_ODD_YEAR = re.compile(rb'(?<=Time":")(0000|-\d+|\d{5,})-\d\d-\d\d(?=T)')


def bounded(at: datetime) -> datetime:
    return min(max(at, LONG_AGO), FAR_OFF)


def bound_times(struct: Struct, *fields: str) -> None:
    """For the `__post_init__` of whatever holds a time that someone else has chosen."""
    for field in fields:
        if (at := getattr(struct, field)) is not None and not 1970 < at.year < 9000:
            force_setattr(struct, field, bounded(at))


def decode[T](data: bytes | Raw, kind: type[T]) -> T:
    """An answer of the API server. Taming takes far longer than decoding, and is hardly ever needed."""
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError, RecursionError:
        return msgspec.json.decode(tamed(bytes(data)), type=kind)


def decode_annotation[T](text: str, kind: type[T]) -> T:
    """Raises only DecodeError."""
    try:
        return msgspec.json.decode(text, type=kind)
    except RecursionError:
        raise msgspec.DecodeError("JSON is nested too deeply") from None


def tamed(data: bytes) -> bytes:
    """The same JSON with null for what is nested too deeply, and with years that a datetime can hold."""
    kept, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[0] in (b"{", b"["):
            depth += 1
            if depth == DEEPEST + 1:
                kept += [data[start : token.start()], b"null"]
        elif token[0] in (b"}", b"]"):
            depth -= 1
            if depth == DEEPEST:
                start = token.end()
    shallow = b"".join([*kept, data[start:]])
    return _ODD_YEAR.sub(lambda date: b"9000-01-01" if int(date[1]) > 0 else b"1970-01-01", shallow)
