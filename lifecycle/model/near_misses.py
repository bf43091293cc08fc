"""Annotations and labels that look meant for us, and ask for nothing."""

import functools
import re

from lifecycle.model import names
from lifecycle.model.holds import HOLD_PREFIXES, is_hold
from lifecycle.model.objects import Node

_REQUESTS = {
    "uncordon": "To let go of a node, remove your hold or run `nodelife uncordon`",
    "drain": f"To drain it, set the annotation {names.DRAIN_PREFIX}YOUR-NAME to a reason",
    "cordon": f"To cordon it, set the annotation {names.CORDON_PREFIX}YOUR-NAME to a reason",
    "terminat": f"To terminate it, set the annotation {names.TERMINATE} to {names.SCALE_DOWN} or {names.UNHEALTHY}",
    "preserv": f"To preserve it, set the annotation {names.PRESERVE} to now",
}
_WORD = re.compile("|".join(_REQUESTS))
OUR_NAME = re.compile(r"node-?life(?![a-z])", re.IGNORECASE)
_KNOWN = (names.TERMINATE, names.PRESERVED_BY, names.PRESERVED_UNTIL)
_HOOKS = (names.PRE_DRAIN_HOOK, names.PRE_ACTION_HOOK, names.POST_ACTION_HOOK)


def near_misses(node: Node) -> dict[str, str]:
    """What to tell the user, by `annotation/KEY` or `label/KEY`."""
    found = {}
    for kind, entries in (("annotation", node.annotations), ("label", node.labels)):
        for key in filter(_has_our_name, entries):
            if advice := _advice(key, entries[key], is_annotation=kind == "annotation"):
                found[f"{kind}/{key}"] = f"The {kind} {key} does nothing. {advice}"
    return found


@functools.lru_cache(maxsize=4096)  # nodes share their keys, and each decision asks
def _has_our_name(key: str) -> bool:
    return bool(OUR_NAME.search(key))


def _advice(key: str, value: str, *, is_annotation: bool) -> str:
    if is_annotation and key.startswith(HOLD_PREFIXES):
        return "" if is_hold(key, value) else "Its value says no; remove it, or set it to a reason"
    if is_annotation and (key in _KNOWN or key.startswith(_HOOKS)):
        return ""
    if "hook" in key.lower():
        return f"A hook is an annotation such as {names.PRE_DRAIN_HOOK}NAME"
    return _REQUESTS[word[0]] if (word := _WORD.search(key.lower())) else ""
