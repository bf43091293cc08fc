"""Holds: the drain and cordon requests in a Node's annotations."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from lifecycle.model import limits, names
from lifecycle.model.audit import Actor, rule
from lifecycle.model.decoding import bound_times
from lifecycle.model.policy import Behavior, DrainPolicy, OnTimeout
from lifecycle.model.selector import Selector, parse_selector
from lifecycle.model.signatures import asker, split_signature
from lifecycle.model.spec import Instant, Spec, explained, text
from lifecycle.model.text import LONGEST_SECONDS, choice, digest, duration, format_rfc3339, normalize

HOLD_PREFIXES = (names.DRAIN_PREFIX, names.CORDON_PREFIX)
_PADDING = "\ufeff \t\r\n"
_NO = ("false", "no", "off", "0", "disabled")
_DURATIONS = ("timeout", "volumeDetachTimeout", "replacementTimeout", "loadBalancerDelay")

Seconds = Annotated[int, Meta(ge=0, le=LONGEST_SECONDS)]


class Batch(Spec, frozen=True):
    """A node's place among several that one command drains in turn."""

    id: Annotated[str, text(r"^[^\x00]*$", "text without a NUL", 200)]
    position: Annotated[int, Meta(ge=0, lt=2**31)]
    size: Annotated[int, Meta(ge=0, lt=2**31)]
    max_parallel: Annotated[int, Meta(ge=1)] = 1


class DrainOptions(DrainPolicy, frozen=True):
    """A drain policy, with what only a single request can say."""

    reason: str = ""
    holder: str = ""  # the whole name, where the key could not carry it
    id: str = ""  # makes a repeated request a new one
    pod_selector: Selector = Selector()
    grace_period_seconds: Seconds | None = None
    disable_eviction: bool = False
    skip_wait_for_delete_timeout: Seconds = 0
    batch: Batch | None = None
    at: Instant | None = None
    until: Instant | None = None

    def __post_init__(self) -> None:
        bound_times(self, "at", "until")
        if self.at and self.until and self.until <= self.at:
            raise ValueError("until must be later than at")


class Hold(Struct, frozen=True):
    key: str
    holder: str
    reason: str
    digest: str  # of the value, to tell this request from an earlier one
    options: DrainOptions | None  # None if it evicts nothing
    problem: str = ""
    user: str = ""  # who has signed it
    at: datetime | None = None
    until: datetime | None = None
    deadline: datetime | None = None  # if a trigger holds it, as its machine goes then

    def has_begun(self, now: datetime) -> bool:
        return self.at is None or self.at <= now

    def has_ended(self, now: datetime) -> bool:
        return self.until is not None and self.until <= now

    @property
    def period(self) -> str:
        return period_of(self.at, self.until)

    @property
    def actor(self) -> Actor:
        if self.deadline:
            return rule(self.key, self.reason)
        return asker(self.holder, self.reason, self.user, self.digest)

    @property
    def asks_for_drain(self) -> bool:
        return self.key.startswith(names.DRAIN_PREFIX) or self.deadline is not None


def period_of(at: datetime | None, until: datetime | None) -> str:
    return " ".join(f"{word} {format_rfc3339(time)}" for word, time in (("from", at), ("until", until)) if time)


def options_from(policy: DrainPolicy, overrides: Mapping[str, Any] | None = None) -> DrainOptions:
    return msgspec.convert({**msgspec.to_builtins(policy), **(overrides or {})}, DrainOptions, strict=False)


def is_hold(key: str, value: str | None) -> bool:
    """Whoever writes `false` there wants no drain, and is not giving a reason."""
    return key.startswith(HOLD_PREFIXES) and value is not None and value.strip(_PADDING + "'\"").lower() not in _NO


def read_holds(annotations: Mapping[str, str], policy: DrainPolicy | None = None) -> list[Hold]:
    """Every request still holds its node, but one that cannot be read evicts nothing."""
    keys = sorted(key for key, value in annotations.items() if is_hold(key, value))
    crowded = len(keys) > limits.HOLDERS
    return [read_hold(key, annotations[key], policy, crowded=crowded) for key in keys]


def read_hold(key: str, value: str, policy: DrainPolicy | None = None, *, crowded: bool = False) -> Hold:
    holder, (user, unsigned) = key.partition("/")[2], split_signature(value)
    try:
        if crowded:
            raise ValueError(f"the node has more than {limits.HOLDERS} holders")
        if len(value.encode()) > limits.REQUEST_BYTES:
            raise ValueError(f"the value is over {limits.REQUEST_BYTES} bytes")
        options = _options(policy or DrainPolicy(), _fields(unsigned))
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        problem = f"Cannot read {key}: {explained(error).replace('`', '')[:300]}. Correct the annotation or remove it"
        return Hold(key, holder, value[:200], digest(value), None, problem, user)
    evicting = options if key.startswith(names.DRAIN_PREFIX) else None
    return Hold(
        key, options.holder or holder, options.reason, digest(value), evicting, "", user, options.at, options.until
    )


def _options(policy: DrainPolicy, fields: Mapping[str, Any]) -> DrainOptions:
    """A group allows force after its own timeout. Whoever wants it sooner must say so, and have the permission."""
    options = options_from(policy, fields)
    if options.on_timeout is not OnTimeout.FORCE or "onTimeout" in fields:
        return options
    is_as_late = timedelta() < duration(policy.timeout) <= duration(options.timeout)
    return options if is_as_late or "timeout" not in fields else replace(options, on_timeout=OnTimeout.WAIT)


def _fields(value: str) -> dict[str, Any]:
    typed = value.strip(_PADDING)
    if not typed.startswith("{"):
        return {"reason": typed}
    try:
        return read_fields(msgspec.json.decode(typed))
    except msgspec.DecodeError as error:
        raise ValueError(f"it begins with {{ but is not valid JSON ({error})") from error


def read_fields(typed: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a request, however people spell them."""
    spellings = {normalize(name): name for name in DrainOptions.__struct_encode_fields__}
    fields = {spellings.get(normalize(name), name): given for name, given in typed.items()}
    if isinstance(selector := fields.get("podSelector"), str):
        fields["podSelector"] = msgspec.to_builtins(parse_selector(selector))
    if isinstance(on_timeout := fields.get("onTimeout"), str):
        fields["onTimeout"] = choice(OnTimeout, on_timeout) or on_timeout
    for name in fields.keys() & _DURATIONS:
        fields[name] = str(fields[name])
        duration(fields[name])
    for one in fields["rules"] if isinstance(fields.get("rules"), list) else ():
        if isinstance(one, dict) and isinstance(behavior := one.get("behavior"), str):
            one["behavior"] = choice(Behavior, behavior) or behavior
    return fields
