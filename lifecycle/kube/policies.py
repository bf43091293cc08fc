"""NodeGroups and the Fleet in the API. Until their CRDs are installed there are none."""

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.errors import ApiError
from lifecycle.model import names
from lifecycle.model.groups import Fleet, Group, GroupStatus, Resource, read_fleet
from lifecycle.providers.table import read_group


def fetch_groups(api: Api) -> tuple[Group, ...]:
    try:
        return tuple(map(read_group, api.items(paths.NODE_GROUPS, Resource)))
    except ApiError as error:
        if error.code == 404:
            return ()
        raise


def fetch_fleet(api: Api) -> Fleet:
    return read_fleet(api.find(paths.of(paths.FLEETS, names.FLEET_NAME), Resource))


def write_status(api: Api, collection: str, resource: Resource, status: GroupStatus) -> Resource:
    body = {"metadata": {"resourceVersion": resource.metadata.resource_version}, "status": status}
    return api.patch(paths.of(collection, resource.name) + "/status", body, Resource)
