"""Reading NodeGroups from a file or a folder, as `kubectl apply -f` would."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import Meta, Struct

from lifecycle.model import names, work
from lifecycle.model.errors import UsageError
from lifecycle.model.groups import Group
from lifecycle.model.spec import explained, text
from lifecycle.providers.table import unapplied

LARGEST_FILE = 3 << 20  # the API server's own limit for one request
SUFFIXES = (".json", ".yaml", ".yml")

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    """To kubectl, 22:00 and a date are text, y and n are switches, and 1e3 is a number."""


def _number(loader: yaml.CSafeLoader, node: yaml.ScalarNode) -> float | str:
    if ":" in node.value:
        return str(node.value)
    value = loader.construct_yaml_int(node) if node.tag.endswith("int") else loader.construct_yaml_float(node)
    return int(value) if value.is_integer() else value


for tag in ("int", "float"):
    _Loader.add_constructor(_TAG + tag, _number)
for tag in ("timestamp", "value"):
    _Loader.add_constructor(_TAG + tag, lambda _, node: node.value)
_Loader.add_constructor(_TAG + "bool", lambda _, node: node.value.lower() in ("y", "yes", "true", "on"))
_Loader.add_implicit_resolver(_TAG + "bool", re.compile("^[yYnN]$"), "yYnN")
_Loader.add_implicit_resolver(_TAG + "float", re.compile(r"^[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?$"), "+-0123456789")


class _Metadata(Struct, rename="camel", forbid_unknown_fields=True):
    name: Annotated[str, text(rf"^{_LABEL}(\.{_LABEL})*$", "in lower case, with only - or . between words", 253)]
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    # As in the output of `kubectl get -o yaml`.
    namespace: Any = None
    generate_name: Any = None
    uid: Any = None
    resource_version: Any = None
    generation: Any = None
    creation_timestamp: Any = None
    finalizers: Any = None
    owner_references: Any = None
    managed_fields: Any = None


class _Manifest(Struct, rename="camel", forbid_unknown_fields=True):
    api_version: Annotated[str, text(f"^{re.escape(names.API_VERSION)}$", names.API_VERSION, 253)]
    kind: str
    metadata: _Metadata
    spec: dict[str, Any]
    status: Any = None


class _Head(Struct, rename="camel"):
    api_version: Annotated[str, Meta(min_length=1)]
    kind: Annotated[str, Meta(min_length=1)]
    items: list[Any] | None = None


def _groups_in(documents: list[Any]) -> Iterator[Group]:
    for document in (_without_nulls(one) for one in documents if one is not None):
        if (head := msgspec.convert(document, _Head)).items is not None:
            yield from _groups_in(head.items)
        elif head.kind == work.NODE_GROUP:
            manifest = msgspec.convert(document, _Manifest)
            yield unapplied(manifest.metadata.name, manifest.spec)


def _without_nulls(value: Any) -> Any:
    """The API server drops a field that is left empty. To kubectl, every key is text."""
    if isinstance(value, dict):
        given = ((key, inner) for key, inner in value.items() if inner is not None)
        return {key if isinstance(key, str) else json.dumps(key): _without_nulls(inner) for key, inner in given}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value


def _documents(content: bytes) -> list[Any]:
    """JSON may be indented with tabs, which YAML forbids."""
    try:
        return [json.loads(content)]
    except ValueError:
        return list(yaml.load_all(content, _Loader))


def _read(filename: str) -> list[Group]:
    try:
        with sys.stdin.buffer if filename == "-" else Path(filename).open("rb") as source:
            content = source.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise UsageError(f"{filename} is over {LARGEST_FILE >> 20} MiB, more than Kubernetes accepts")
        return list(_groups_in(_documents(content)))
    except (OSError, yaml.YAMLError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"cannot read {filename}: {' '.join(explained(error).split())}") from error


def read_groups(filename: str) -> list[Group]:
    inside = sorted(Path(filename).iterdir()) if Path(filename).is_dir() else None
    files = [filename] if inside is None else [str(one) for one in inside if one.suffix in SUFFIXES and one.is_file()]
    if not (groups := [group for file in files for group in _read(file)]):
        raise UsageError(f"{filename} has no object of kind {work.NODE_GROUP}")
    return groups
