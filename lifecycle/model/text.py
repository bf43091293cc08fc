"""Small readers and writers of the text that people type and read."""

import functools
import hashlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from lifecycle.model.decoding import bounded

_NUMBER = r"[0-9]{1,6}(\.[0-9]+)? *"
# A capital M with no other unit beside it may mean months.
DURATION_PATTERN = rf"^ *(0|{_NUMBER}([mM][sS]|[sSmhHdDwW])|({_NUMBER}([mM][sS]|[sSmMhHdDwW]) *){{2,}}) *$"
UUID_PATTERN = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z"
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
LONGEST_NAME = 400  # of at most 4 bytes each, and an index takes 2,700
LONGEST_SECONDS = 36500 * 86400
_ANNOTATION_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")
_LINE_BREAK = re.compile(r"\r?\n|[\u2028\u2029]")
# Controls, the marks that reorder the text after them, and surrogates.
_NEVER_SAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]+")
# What takes no room. Many scripts, and emoji, cannot be written without these.
_INVISIBLE = re.compile(
    r"[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2060-\u2065\u206a-\u206f\u3164\ufe00-\ufe0f"
    r"\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)


@functools.lru_cache(maxsize=256)
def duration(text: str) -> timedelta:
    """Read a duration such as 90s, 1h30m or 7d."""
    if not re.match(DURATION_PATTERN, text):
        raise ValueError(f"{text!r} is not a duration; write it with a unit, as in 90s, 5m, 1h30m or 30d")
    parts = re.findall(r"([0-9.]+) *([a-z]+)", text.lower())
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    return timedelta(seconds=min(seconds, LONGEST_SECONDS))


def parse_rfc3339(text: str | None) -> datetime | None:
    """Read an RFC 3339 time. None if it is anything else, a time without an offset included."""
    try:
        parsed = datetime.fromisoformat((text or "").strip().upper())
    except ValueError:
        return None
    return bounded(parsed) if parsed.tzinfo else None


def format_rfc3339(at: datetime) -> str:
    return at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def normalize(text: str) -> str:
    """A word without the case, spaces and hyphens that people vary."""
    return re.sub(r"[\s_-]", "", text).lower()


def choice[E: StrEnum](kind: type[E], text: str) -> E | None:
    return next((member for member in kind if normalize(member) == normalize(text)), None)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]


def storable(name: str) -> str:
    """A name that someone else has chosen, as Postgres can index it. Different ones stay different."""
    if len(name) <= LONGEST_NAME and "\0" not in name:
        return name
    return name[: LONGEST_NAME - 12].replace("\0", "\ufffd") + f"~{digest(name)}"


def slug(name: str) -> str:
    """The name itself if it can end an annotation key, else a readable form of it with a short hash."""
    if _ANNOTATION_NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9]+", "-", name)[:50].strip("-")
    return f"{readable}-{digest(name)[:8]}".lstrip("-")


def join_truncated(names: Iterable[str], most: int = 3) -> str:
    """A sorted, capped list, so that a message stays short and stable."""
    ordered = sorted(names)
    more = f", ... ({len(ordered) - most} more)" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + more


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Others' text on one line, as they typed it. Only what could mislead, or steer a terminal, is spelt out."""
    return text if text.isascii() and text.isprintable() else " ".join(_safe_lines(text))


def printable_lines(text: str) -> str:
    """Likewise, where a line break cannot pass for the start of another record."""
    return text if text.isascii() and text.isprintable() else "\n".join(_safe_lines(text))


def _safe_lines(text: str) -> list[str]:
    lines = _LINE_BREAK.split(text.replace("\t", " "))
    return [_INVISIBLE.sub(_spelt_if_misleading, _NEVER_SAFE.sub(_spelt, line)) for line in lines]


def _spelt(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def _spelt_if_misleading(found: re.Match[str]) -> str:
    """In or beside an ASCII word it can only make one name look like another."""
    before, after = found.string[found.start() - 1 : found.start()], found.string[found.end() : found.end() + 1]
    is_misleading = (before + after).isascii() and (not before or before.isalnum() or after.isalnum())
    return _spelt(found) if is_misleading else found[0]
