"""The group that a command's arguments name. Apart from the nodes, as a drain need not load the providers."""

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.groups import Group, Resource
from lifecycle.providers.table import read_group
from nodelife.cli.targets import object_name


def find_group(api: Api, given: str) -> Group:
    if resource := api.find(paths.of(paths.NODE_GROUPS, object_name(given)), Resource):
        return read_group(resource)
    raise NodelifeError(f"no NodeGroup named {given} in {api.host}. `nodelife status` lists the groups")


def find_fleet(api: Api) -> Resource:
    if resource := api.find(paths.of(paths.FLEETS, names.FLEET_NAME), Resource):
        return resource
    raise NodelifeError(f"{api.host} has no Fleet. Run `nodelife install`")
