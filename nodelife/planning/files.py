"""Reading NodeGroups from a YAML file, as kubectl would."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from lifecycle.model import work
from lifecycle.model.errors import UsageError
from lifecycle.model.groups import Group
from lifecycle.providers.table import unapplied

LARGEST_FILE = 3 << 20  # the API server's own limit for one request


class _Loader(yaml.SafeLoader):
    """To kubectl, 22:00 is text and not the number 1320, and a date is text too."""


def _integer(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> int | str:
    return node.value if ":" in node.value else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _objects(documents: list[Any]) -> Iterator[dict[str, Any]]:
    for document in documents:
        if isinstance(document, dict):
            yield from _objects(items) if isinstance(items := document.get("items"), list) else [document]


def _without_nulls(value: Any) -> Any:
    """The API server drops a field that is left empty."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value


def read_groups(filename: str) -> list[Group]:
    try:
        with sys.stdin.buffer if filename == "-" else Path(filename).open("rb") as source:
            content = source.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise UsageError(f"{filename} is over {LARGEST_FILE >> 20} MiB, more than Kubernetes accepts")
        found = [one for one in _objects(list(yaml.load_all(content, _Loader))) if one.get("kind") == work.NODE_GROUP]
        groups = [_group(filename, _without_nulls(one)) for one in found]
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"cannot read {filename}: {' '.join(str(error).split())}") from error
    if not groups:
        raise UsageError(f"{filename} has no object of kind {work.NODE_GROUP}")
    return groups


def _group(filename: str, found: dict[str, Any]) -> Group:
    match found:
        case {"metadata": {"name": str(name)}, "spec": dict(spec)}:
            return unapplied(name, spec)
    raise UsageError(f"a {work.NODE_GROUP} in {filename} lacks its metadata.name or its spec")
