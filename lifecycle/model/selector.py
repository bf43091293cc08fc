"""Kubernetes label selectors."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist"]


class Requirement(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    key: Annotated[str, Meta(description="The label's key.")]
    operator: Annotated[Operator, Meta(description="How the label relates to the values.")]
    values: Annotated[tuple[str, ...], Meta(description="For In and NotIn.")] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("Exists", "DoesNotExist"):
            return (self.key in labels) == (self.operator == "Exists")
        return (labels.get(self.key) in self.values) == (self.operator == "In")

    def __str__(self) -> str:
        if self.operator in ("Exists", "DoesNotExist"):
            return self.key if self.operator == "Exists" else f"!{self.key}"
        if len(self.values) == 1:
            return f"{self.key}{'=' if self.operator == 'In' else '!='}{self.values[0]}"
        return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"


class Selector(Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    match_labels: Annotated[Mapping[str, str], Meta(description="Labels that must all be present.")] = {}
    match_expressions: Annotated[tuple[Requirement, ...], Meta(description="Requirements that must all hold.")] = ()

    @property
    def is_empty(self) -> bool:
        return not self.match_labels and not self.match_expressions

    def uses(self, key: str) -> bool:
        return key in self.match_labels or any(one.key == key for one in self.match_expressions)

    def __str__(self) -> str:
        """In kubectl's syntax, which the API also takes."""
        return ",".join(
            [*(f"{key}={value}" for key, value in self.match_labels.items()), *map(str, self.match_expressions)]
        )

    def matches(self, labels: Mapping[str, str]) -> bool:
        has_labels, requirements = self.match_labels.items() <= labels.items(), self.match_expressions
        return has_labels and (not requirements or all(one.matches(labels) for one in requirements))


_KEY = r"([A-Za-z0-9][A-Za-z0-9._/-]*)"
_VALUE = r"[A-Za-z0-9._-]*"


def parse_selector(text: str) -> Selector:
    """Read kubectl's syntax: `app=web,tier!=db,env in (a,b),!legacy`."""
    terms = re.split(r",(?![^(]*\))", text) if text.strip() else []
    return Selector(match_expressions=tuple(_requirement(term.strip()) for term in terms))


def _requirement(term: str) -> Requirement:
    if found := re.fullmatch(rf"(!?)\s*{_KEY}", term):
        return Requirement(found[2], "DoesNotExist" if found[1] else "Exists")
    if found := re.fullmatch(rf"{_KEY}\s*(==?|!=)\s*({_VALUE})", term):
        return Requirement(found[1], "NotIn" if found[2] == "!=" else "In", (found[3],))
    if found := re.fullmatch(rf"{_KEY}\s+(in|notin)\s*\(([A-Za-z0-9._,\s-]+)\)", term, re.IGNORECASE):
        values = tuple(value.strip() for value in found[3].split(","))
        return Requirement(found[1], "In" if found[2].lower() == "in" else "NotIn", values)
    raise ValueError(f"{term!r} is not a label selector; write it as key=value, key!=value, key in (a,b) or !key")
