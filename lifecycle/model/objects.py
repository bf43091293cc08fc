"""The parts of Kubernetes objects that we read. They decode straight from the API's JSON, skipping the rest."""

import functools
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw, Struct

from lifecycle.model import names
from lifecycle.model.decoding import LONG_AGO, bound_times, decode


class Part(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """Decoded JSON has no cycles, and searching a large list for them takes longer than decoding it."""


class Owner(Part, frozen=True):
    kind: str
    name: str
    uid: str
    api_version: str = ""
    controller: bool = False


class ManagedFields(Part, frozen=True):
    manager: str = ""
    operation: str = ""
    fields_v1: Raw = Raw(b"{}")


@functools.lru_cache(maxsize=256)
def _has_field(encoded: bytes, path: tuple[str, ...]) -> bool:
    """Most nodes have the same managed fields, and each decision asks about them several times."""
    fields: Any = decode(encoded, object)
    for part in path:
        fields = fields.get(part) if isinstance(fields, dict) else None
    return fields is not None


class Metadata(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int = 0
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()
    managed_fields: tuple[ManagedFields, ...] = ()

    @property
    def controller(self) -> Owner | None:
        for owner in self.owner_references:  # not a generator, which takes longer to start than this does to end
            if owner.controller:
                return owner
        return None

    def managers_of(self, *path: str) -> list[str]:
        """The field managers that own a field, named by its path in managedFields."""
        return [entry.manager for entry in self.managed_fields if _has_field(bytes(entry.fields_v1), path)]


class Object(Part, frozen=True):
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def version(self) -> int:
        """Within one kind of object, a later resourceVersion is a larger number."""
        return int(self.metadata.resource_version)

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def labels(self) -> Mapping[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.metadata.annotations

    @property
    def created_at(self) -> datetime:
        return self.metadata.creation_timestamp or LONG_AGO

    @property
    def is_deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    def writers_of(self, kind: str, *field: str) -> list[str]:
        """The field managers of a condition, or of one of its fields."""
        return self.metadata.managers_of("f:status", "f:conditions", f'k:{{"type":"{kind}"}}', *field)


class Condition(Part, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None
    last_heartbeat_time: datetime | None = None
    observed_generation: int | None = None

    def __post_init__(self) -> None:
        bound_times(self, "last_transition_time")

    @property
    def is_true(self) -> bool:
        return self.status == "True"

    def says_the_same(self, other: Condition | None) -> bool:
        return other is not None and all(
            getattr(self, field) == getattr(other, field)
            for field in ("status", "reason", "message", "observed_generation")
        )


class HasConditions(Part, frozen=True):
    conditions: tuple[Condition, ...] = ()

    def condition(self, kind: str) -> Condition | None:
        for condition in self.conditions:
            if condition.type == kind:
                return condition
        return None

    def status_of(self, kind: str) -> str | None:
        return condition.status if (condition := self.condition(kind)) else None


class Taint(Part, frozen=True):
    key: str
    effect: str
    value: str = ""
    time_added: str | None = None


class NodeSpec(Part, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    provider_id: str = msgspec.field(default="", name="providerID")


class NodeInfo(Part, frozen=True):
    boot_id: str = msgspec.field(default="", name="bootID")
    kubelet_version: str = ""
    kernel_version: str = ""
    os_image: str = ""


class NodeStatus(HasConditions, frozen=True):
    node_info: NodeInfo = NodeInfo()
    allocatable: Mapping[str, str] = {}


def has_control_plane_role(labels: Mapping[str, str]) -> bool:
    return not names.CONTROL_PLANE_ROLES.isdisjoint(labels)


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def boot_id(self) -> str:
        return self.status.node_info.boot_id

    @property
    def is_ready(self) -> bool:
        return self.status.status_of(names.READY) == "True"

    @property
    def is_silent(self) -> bool:
        return self.status.status_of(names.READY) == "Unknown"

    @property
    def is_terminating(self) -> bool:
        return self.status.status_of(names.TERMINATING) == "True"

    @property
    def is_control_plane(self) -> bool:
        return has_control_plane_role(self.labels)

    @property
    def is_gardeners(self) -> bool:
        return names.GARDENER_MACHINE in self.labels

    def has_taint(self, key: str) -> bool:
        return any(taint.key == key for taint in self.spec.taints)

    def is_written_by_us(self, kind: str) -> bool:
        managers = self.writers_of(kind)
        return self.status.condition(kind) is not None and (names.FIELD_MANAGER in managers or not managers)
