"""Bringing the groups that an earlier release stored up to date."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from lifecycle.kube import paths
from lifecycle.kube.api import Api, Json
from lifecycle.model.groups import Resource
from nodelife.crds import node_group_crd
from nodelife.manifests import path_of

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def upgrade_groups(api: Api) -> Iterator[str]:
    """Run before the CRD is replaced, as only that tells of the release. Yields a line for each change.

    The API server stored the default of format 1, `surge: false`, in every group.
    """
    if (crd := api.find(path_of(node_group_crd()), Json)) is None:
        return
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    if spec["properties"]["drain"]["properties"]["surge"].get("default") is not False:
        return
    for group in api.items(paths.NODE_GROUPS, Resource):
        if group.spec.get("drain", {}).get("surge") is False and not _sets_surge(group):
            change = {"metadata": {"uid": group.uid}, "spec": {"drain": {"surge": True}}}
            api.patch(paths.of(paths.NODE_GROUPS, group.name), change, Resource)
            yield f"NodeGroup {group.name}: spec.drain.surge now has the new default, true"


def _sets_surge(group: Resource) -> bool:
    """Only `kubectl apply` and a server-side apply keep what was written apart from what was filled in."""
    with suppress(KeyError, TypeError, msgspec.DecodeError):
        return msgspec.json.decode(group.annotations[LAST_APPLIED])["spec"]["drain"]["surge"] is False
    appliers = {entry.manager for entry in group.metadata.managed_fields if entry.operation == "Apply"}
    return not appliers.isdisjoint(group.metadata.managers_of("f:spec", "f:drain", "f:surge"))
