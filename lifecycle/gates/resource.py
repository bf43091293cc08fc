"""Open while a field of a Kubernetes object has a value."""

import re
from typing import Any

import jsonpath
import msgspec

from lifecycle.kube import paths
from lifecycle.kube.api import Api, Json
from lifecycle.kube.errors import ApiError
from lifecycle.model.errors import NodelifeError
from lifecycle.model.gates import ResourceGate
from lifecycle.model.objects import Part
from lifecycle.model.text import join_truncated
from lifecycle.providers.credentials import cluster_of

LONGEST_VALUE = 100
# kubectl takes any key after a dot, with its own dots escaped. JSONPath proper wants most of those in brackets.
_KEY = re.compile(r"""(?P<quoted>"[^"]*"|'[^']*')|(?P<dots>\.\.?)(?P<key>(?:[\w/-]|\\\.)+)""")


class _Resource(Part, frozen=True):
    name: str
    kind: str
    namespaced: bool = False


class _Discovery(Part, frozen=True):
    resources: tuple[_Resource, ...] = ()


def ask(gate: ResourceGate, api: Api) -> str:
    field, cluster = _compiled(gate.json_path), cluster_of(api, gate.kubeconfig_secret_ref)
    subject = f"{gate.kind} {gate.namespace}/{gate.name}" if gate.namespace else f"{gate.kind} {gate.name}"
    try:
        found = cluster.find(_path_of(gate, cluster), Json)
    except ApiError as error:
        raise NodelifeError(error.message + "; grant that permission" * (error.code == 403)) from None
    if found is None:
        raise NodelifeError(f"{subject} does not exist")
    try:
        values = [_as_text(value) for value in field.findall(found)]
    except jsonpath.JSONPathError as error:
        raise NodelifeError(f"its jsonPath does not fit {subject}: {error.message}") from None
    if not values or any(value.strip().casefold() != gate.equals.strip().casefold() for value in values):
        shown = join_truncated({value[:LONGEST_VALUE] or "empty" for value in values}) or "missing"
        return f"{gate.json_path} of {subject} is {shown}, not {gate.equals}"
    return f"the status of {subject} is older than its spec" if _is_behind(found) else ""


def _compiled(typed: str) -> jsonpath.JSONPath | jsonpath.CompoundJSONPath:
    def bracketed(found: re.Match[str]) -> str:
        descent = ".." * (found["dots"] == "..")
        return (found["quoted"] or f"{descent}['{found['key']}']").replace("\\.", ".")

    bare = typed.strip().removeprefix("{").removesuffix("}").strip().removeprefix("$")
    try:
        return jsonpath.compile("$" + _KEY.sub(bracketed, bare if bare.startswith((".", "[")) else f".{bare}"))
    except (jsonpath.JSONPathError, re.PatternError) as error:
        raise NodelifeError(f"cannot read its jsonPath {typed}: {str(error).splitlines()[0]}") from None


def _path_of(gate: ResourceGate, cluster: Api) -> str:
    root = f"/apis/{gate.api_version}" if "/" in gate.api_version else f"/api/{gate.api_version}"
    known = (cluster.find(root, _Discovery) or _Discovery()).resources
    kind = next((one for one in known if one.kind.lower() == gate.kind.lower() and "/" not in one.name), None)
    if kind is None:
        raise NodelifeError(f"the cluster has no kind {gate.kind} in {gate.api_version}")
    if f"{root}/{kind.name}" == paths.SECRETS:  # what a gate sees goes into the status and the audit trail
        raise NodelifeError("a gate cannot read a Secret")
    if kind.namespaced and not gate.namespace:
        raise NodelifeError(f"a {kind.kind} has a namespace; name it")
    return paths.of(f"{root}/{kind.name}", gate.name, gate.namespace if kind.namespaced else "")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _is_behind(found: Json) -> bool:
    """Its controller has yet to see its last change, so "healthy" may be about to end."""
    match found:
        case {"metadata": {"generation": int(generation)}, "status": {"observedGeneration": int(observed)}}:
            return observed < generation
    return False
