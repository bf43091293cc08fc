"""The providers, and the reading of a NodeGroup, whose spec may name any one of them."""

from typing import Annotated, Any

import msgspec

from lifecycle.kube.api import Api
from lifecycle.model.groups import Group, Resource, parse_group
from lifecycle.model.objects import Metadata
from lifecycle.model.provider import Provider
from lifecycle.model.spec import Spec, doc
from lifecycle.providers import aws, cluster_api, gardener, job, karpenter, redfish, webhook
from lifecycle.providers.driver import Driver
from lifecycle.providers.guard import Guarded, RefusedError

PROVIDERS: tuple[type[Driver[Any]], ...] = (
    webhook.Webhook,
    job.Job,
    cluster_api.ClusterApi,
    gardener.Gardener,
    karpenter.Karpenter,
    aws.Aws,
    redfish.Redfish,
)

_BY_NAME = {driver.name: driver for driver in PROVIDERS}
_FIELDS: list[Any] = [(one.name, Annotated[one.spec_type | None, doc(one.description)], None) for one in PROVIDERS]
ProviderSpec = msgspec.defstruct("ProviderSpec", _FIELDS, bases=(Spec,), frozen=True)
_HasProvider = msgspec.defstruct("GroupSpec", [("provider", ProviderSpec)])  # so that an error gives the whole path


def read_providers(typed: dict[str, Any]) -> list[Provider]:
    read: Any = msgspec.convert({"provider": typed}, _HasProvider)
    specs = ((driver, getattr(read.provider, driver.name)) for driver in PROVIDERS)
    return [
        Provider(driver.name, msgspec.to_builtins(spec), driver.capabilities_of(spec))
        for driver, spec in specs
        if spec is not None
    ]


def read_group(resource: Resource) -> Group:
    return parse_group(resource, read_providers)


def unapplied(name: str, spec: dict[str, Any]) -> Group:
    """A group that is only in a file so far."""
    return read_group(Resource(Metadata(name=name), spec))


def client_for(provider: Provider, api: Api) -> Guarded:
    """Does no I/O, so it is cheap to ask on every pass."""
    driver = _BY_NAME[provider.name]
    return Guarded(driver.name, lambda: driver(_spec_of(provider, driver), api))


def _spec_of(provider: Provider, driver: type[Driver[Any]]) -> Any:
    """A neighbour's machine is looked for with an empty spec if no group has its provider."""
    try:
        return msgspec.convert(provider.spec, driver.spec_type)
    except msgspec.ValidationError:
        raise RefusedError(f"no group has spec.provider.{driver.name}, which says where the Machines are") from None
