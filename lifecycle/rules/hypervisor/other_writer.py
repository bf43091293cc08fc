"""Noticing that openstack-hypervisor-operator keeps the same objects as we do. It has no flag to stop that."""

from collections.abc import Mapping
from typing import Any

from lifecycle.model import names
from lifecycle.model.hypervisor import HypervisorSnapshot
from lifecycle.rules.hypervisor import drain_blocker

Json = dict[str, Any]


def _entries(found: Mapping[str, Any]) -> list[Json]:
    return list(found["metadata"].get("managedFields", ()))


def _is_a_controller(entry: Json) -> bool:
    """People's edits are put back."""
    return entry.get("operation") == "Apply" and not entry.get("manager", "").startswith("kubectl")


def other_writer(snapshot: HypervisorSnapshot) -> str:
    """We wipe its traces from an object as we adopt it, so any on one of ours show that it still runs."""
    ours = (found for found in (snapshot.budget, snapshot.deployment) if found and drain_blocker.is_ours(found))
    return next((entry["manager"] for found in ours for entry in _entries(found) if _is_a_controller(entry)), "")


def _keeping(found: Mapping[str, Any], kept: list[Json]) -> Json:
    """To the API server, an empty list means no change."""
    return {"managedFields": kept or [{}]} if kept != _entries(found) else {}


def adoption(found: Mapping[str, Any]) -> Json:
    """For the metadata of the patch that makes an object ours."""
    return _keeping(found, [entry for entry in _entries(found) if not _is_a_controller(entry)])


def surrender(found: Mapping[str, Any]) -> Json:
    """The same for giving one up. It applies without force, so each field that we still owned would stop it."""
    return _keeping(found, [entry for entry in _entries(found) if entry.get("manager") != names.FIELD_MANAGER])
