"""The streams of small objects that we keep whole: NodeGroups, the Fleet and the Lease."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from lifecycle.kube import lease, paths
from lifecycle.model import names, work
from lifecycle.model.audit import Action, Transition
from lifecycle.model.decoding import tamed
from lifecycle.reconcile.record_groups import regrouped_by
from lifecycle.rules import wakes
from lifecycle.rules.audit.object_diff import Described, rows_for
from lifecycle.store import audit_log, objects, streams, view
from workers.service import Service
from workers.watcher.stream import Batch, Change, Stream

log = structlog.get_logger()


class ObjectStream(Stream):
    """Its name is the kind of its objects."""

    def wake(self, batch: Batch, before: Described | None, after: Described | None) -> None:
        """Wake whom the change concerns."""

    def rows(self, batch: Batch, before: Described | None, after: Described | None) -> list[Transition]:
        """Our copy is still the one from before."""
        return rows_for(self.name, before, after, is_first_look=batch.is_first_look)

    def apply(self, batch: Batch, changes: Sequence[Change]) -> int:
        """Every pass reads our copies, so they are tamed first."""
        found = ((one.head.name, None if one.is_deleted else tamed(bytes(one.object))) for one in changes)
        return sum(self._see(batch, name, body) for name, body in found)

    def keep_only(self, batch: Batch, listed: set[str]) -> int:
        return sum(self._see(batch, name, None) for name in sorted(objects.all_names(batch.tx, self.name) - listed))

    def _see(self, batch: Batch, name: str, found: bytes | None) -> int:
        stored = objects.bodies(batch.tx, self.name, [name]).get(name)
        before = msgspec.convert(stored, Described) if stored else None
        after = msgspec.json.decode(found, type=Described) if found else None
        if (before and before.version) == (after and after.version):
            return 0
        body: Any = msgspec.json.decode(found) if found else None
        if body:
            body["metadata"].pop("managedFields", None)
            # kubectl's copy of the spec would double the size of what every pass reads.
            body["metadata"].get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
        self.wake(batch, before, msgspec.convert(body, Described) if body else None)
        rows = self.rows(batch, before, after)
        audit_log.record(batch.tx, rows, flag=batch.flag)
        objects.save(batch.tx, self.name, name, body)
        return len(rows)


def _asks_the_same(before: Described | None, after: Described | None) -> bool:
    if before is None or after is None:
        return False
    return (before.uid, before.spec, before.annotations) == (after.uid, after.spec, after.annotations)


class GroupStream(ObjectStream):
    name, path = work.NODE_GROUP, paths.NODE_GROUPS

    def wake(self, batch: Batch, before: Described | None, after: Described | None) -> None:
        if is_new_request := not _asks_the_same(before, after):
            # Else a node that joins just now could miss the group, while the group's pass misses the node.
            streams.pause(batch.tx, work.NODES)
        for name in {one.name for one in (before, after) if one}:
            wakes.for_group(batch.wakes, name, is_new_request=is_new_request)

    def rows(self, batch: Batch, before: Described | None, after: Described | None) -> list[Transition]:
        rows = super().rows(batch, before, after)
        if (before and before.spec.get("selector")) == (after and after.spec.get("selector")):
            return rows
        return rows + regrouped_by(
            before, after, objects.groups(batch.tx), view.labels_only(batch.tx), is_first_look=batch.is_first_look
        )


class FleetStream(ObjectStream):
    name, path = work.FLEET, paths.FLEETS

    def wake(self, batch: Batch, before: Described | None, after: Described | None) -> None:
        groups = objects.all_names(batch.tx, work.NODE_GROUP)
        wakes.for_fleet(batch.wakes, groups, is_new_request=not _asks_the_same(before, after))


class LeaseStream(ObjectStream):
    name, path = work.LEASE, lease.COLLECTION
    query = MappingProxyType({"fieldSelector": f"metadata.name={names.LEASE_NAME}"})
    check_seconds = 0  # without a Lease, commands take it that there is no service

    def __init__(self, service: Service) -> None:
        self._service = service
        self._announced: str | None = None

    def wake(self, batch: Batch, before: Described | None, after: Described | None) -> None:
        if (before and before.spec.get("holderIdentity")) != (after and after.spec.get("holderIdentity")):
            batch.wakes.topics.add(work.PERMISSION)

    def on_current(self) -> None:
        service = self._service
        with service.store.statements() as tx:
            body = objects.bodies(tx, self.name, [names.LEASE_NAME]).get(names.LEASE_NAME, {})
        holder = msgspec.convert(body.get("spec", {}), lease.LeaseSpec).holder_at(service.api.present())
        if not holder and service.claims_the_cluster:
            holder = lease.claim(service.api, service.database_id)
        if holder and holder not in (service.database_id, self._announced) and not service.observe_only:
            log.warning(
                "only recording: another database acts on this cluster", fix="nodelife take-over", holder=holder
            )
        self._announced = holder


class AdmissionStream(ObjectStream):
    """Our admission policy, or its binding. A signature counts as verified only while both are there."""

    query = MappingProxyType({"fieldSelector": f"metadata.name={names.ADMISSION_POLICY}"})
    is_optional = True

    def __init__(self, kind: str, path: str) -> None:
        self.name, self.path = kind, path

    def rows(self, batch: Batch, before: Described | None, after: Described | None) -> list[Transition]:
        """Only changes: its being there is the rule, and its expressions are long."""
        return [
            replace(row, detail={}) if "spec" in row.detail else row
            for row in super().rows(batch, before, after)
            if row.action is not Action.DISCOVER
        ]
