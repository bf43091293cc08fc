"""Claims, the volumes behind them, and their attachments."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from lifecycle.model.affinity import NodeSelector
from lifecycle.model.objects import Node, Object, Part


class ClaimSpec(Part, frozen=True):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class PersistentVolumeClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()

    @property
    def is_shareable(self) -> bool:
        return not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(self.spec.access_modes)

    @property
    def goes_with_its_pod(self) -> bool:
        """As that of an ephemeral volume does."""
        return (owner := self.metadata.controller) is not None and owner.kind == "Pod"


class ClaimRef(Part, frozen=True):
    namespace: str = ""
    name: str = ""


class VolumeAffinity(Part, frozen=True):
    required: NodeSelector = NodeSelector()


class VolumeSpec(Part, frozen=True):
    claim_ref: ClaimRef | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    local: Mapping[str, Any] | None = None
    host_path: Mapping[str, Any] | None = None


class PersistentVolume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()

    @property
    def claim(self) -> str:
        return f"{ref.namespace}/{ref.name}" if (ref := self.spec.claim_ref) else ""

    @property
    def is_a_path(self) -> bool:
        """Its data is on whichever node it admits, by whatever label."""
        return bool(self.spec.local or self.spec.host_path)

    @property
    def affinity_values(self) -> list[str]:
        terms = self.spec.node_affinity.required.node_selector_terms
        required = (one for term in terms for one in (*term.match_expressions, *term.match_fields))
        return [value for one in required if one.operator == "In" for value in one.values]

    def is_pinned_to(self, node: Node) -> bool:
        required = self.spec.node_affinity.required
        return required.matches(node) if self.is_a_path else required.pins_to(node)


class LocalVolume(Struct, frozen=True):
    """A bound volume whose data is on one node's machine."""

    name: str
    claim: str

    def __str__(self) -> str:
        return f"{self.name} (claim {self.claim})"


class AttachmentSource(Part, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(Part, frozen=True):
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class Attachment(Object, frozen=True):
    """A VolumeAttachment."""

    spec: AttachmentSpec = AttachmentSpec()
