"""Kubernetes versions, as nodes report them and as people ask for them."""

import re
from typing import NamedTuple

_VERSION = re.compile(r"(>=)?\s*v?([0-9]{1,9})\.([0-9]{1,9})(?:\.([0-9]{1,9}))?([-+].*)?")


class _Version(NamedTuple):
    numbers: tuple[int, ...]
    suffix: str  # a vendor's, such as -eks-1a2b3c or +k3s1
    is_lower_bound: bool


def _parse(text: str) -> _Version | None:
    if not (found := _VERSION.fullmatch(text.strip().lower())):
        return None
    return _Version(tuple(int(part) for part in found.group(2, 3, 4) if part), found[5] or "", bool(found[1]))


def is_same_text(current: str, wanted: str) -> bool:
    return current.strip().lower().removeprefix("v") == wanted.strip().lower().removeprefix("v")


def satisfies(current: str, wanted: str) -> bool:
    """A patch level or a suffix counts only if `wanted` has one."""
    if not ((have := _parse(current)) and (want := _parse(wanted))):
        return is_same_text(current, wanted)
    numbers = have.numbers[: len(want.numbers)]
    if want.is_lower_bound:
        return numbers >= want.numbers
    return numbers == want.numbers and want.suffix in ("", have.suffix)


def is_later_minor(version: str, than: str) -> bool:
    """Kubernetes' skew policy is about minor versions alone."""
    first, second = _parse(version), _parse(than)
    return first is not None and second is not None and first.numbers[:2] > second.numbers[:2]
