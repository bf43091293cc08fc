"""What `nodelife install` puts in a cluster."""

from collections.abc import Callable

import msgspec

from lifecycle.kube import paths
from lifecycle.kube.api import APPLY, MERGE, Api, Json
from lifecycle.kube.errors import ApiError
from lifecycle.model import names, work
from lifecycle.model.errors import NodelifeError
from lifecycle.model.objects import Condition, Object, Part
from lifecycle.model.signatures import signed
from nodelife.admission import admission_policy
from nodelife.crds import fleet_crd, node_group_crd
from nodelife.roles import NAMESPACE, SERVICE_ACCOUNT, roles
from nodelife.waiting import until

CRD = "CustomResourceDefinition"
WAIT_SECONDS = 60


class DefinitionStatus(Part, frozen=True):
    conditions: tuple[Condition, ...] | None = None  # null in a new CRD


class Definition(Object, frozen=True):
    status: DefinitionStatus = DefinitionStatus()

    @property
    def is_established(self) -> bool:
        return any(one.type == "Established" and one.is_true for one in self.status.conditions or ())


def manifests() -> list[Json]:
    """In the order in which they can be created."""
    objects: list[Json] = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": SERVICE_ACCOUNT, "namespace": NAMESPACE}},
        *roles(),
        node_group_crd(),
        fleet_crd(),
        *admission_policy(),  # after the roles, which give the service what this asks for
        # With no spec, so that applying this again leaves a person's spec alone.
        {"apiVersion": names.API_VERSION, "kind": "Fleet", "metadata": {"name": names.FLEET_NAME}},
    ]
    labelled = [
        each | {"metadata": each["metadata"] | {"labels": {names.APP_NAME_LABEL: "nodelife"}}} for each in objects
    ]
    # Through JSON, so that no two share a part, which YAML would print as an alias.
    return msgspec.json.decode(msgspec.json.encode(labelled), type=list[Json])


def path_of(manifest: Json) -> str:
    version, metadata = manifest["apiVersion"], manifest["metadata"]
    plural = f"{manifest['kind'].lower()}s".replace("policys", "policies")
    collection = f"/{'apis' if '/' in version else 'api'}/{version}/{plural}"
    return paths.of(collection, metadata["name"], metadata.get("namespace", ""))


def install(api: Api) -> None:
    """Apply every manifest. When this returns, NodeGroups can be created, and the admission policy is in force."""
    *definitions, fleet = manifests()
    has_policies = has_admission_policies(api)
    for manifest in definitions:
        if has_policies or manifest["kind"] not in (work.ADMISSION_POLICY, work.ADMISSION_BINDING):
            _apply(api, manifest)
    crds = [path_of(manifest) for manifest in definitions if manifest["kind"] == CRD]
    wait_until(lambda: all(api.get(path, Definition).is_established for path in crds), "the CRDs to be established")
    wait_until(lambda: _is_applied(api, fleet), "the API server to serve Fleets")
    wait_until(lambda: not has_policies or refuses_forgeries(api), "the admission policy to come into force")


def has_admission_policies(api: Api) -> bool:
    """Kubernetes has them from 1.30."""
    served = api.get(paths.ADMISSION_POLICIES.rpartition("/")[0], Json)["resources"]
    return any(one["kind"] == work.ADMISSION_POLICY for one in served)


def refuses_forgeries(api: Api) -> bool:
    """Tries, as a dry run, to sign a change to the Fleet as someone else."""
    forged = {"metadata": {"annotations": {names.CHANGED_BY: signed("nodelife:nobody", {})}}}
    try:
        path = paths.of(paths.FLEETS, names.FLEET_NAME)
        api.call("PATCH", path, query={"dryRun": "All"}, body=forged, content_type=MERGE)
    except ApiError as error:
        if "names another user" not in error.message:
            raise
        return True
    return False


def _apply(api: Api, manifest: Json) -> None:
    api.patch(path_of(manifest), manifest, Object, content_type=APPLY, force=True)


def _is_applied(api: Api, manifest: Json) -> bool:
    try:
        _apply(api, manifest)
    except ApiError as error:
        if error.code != 404:  # one of several API servers may learn of a new kind a moment later
            raise
        return False
    return True


def wait_until(is_done: Callable[[], bool], what: str) -> None:
    try:
        until(is_done, WAIT_SECONDS, what)
    except TimeoutError as error:
        raise NodelifeError(f"{error}. Run the command again") from None
