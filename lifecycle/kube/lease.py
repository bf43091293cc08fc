"""The Lease that names the one database that may act on a cluster.

A deployment's never expires: only a person moves it. That of a `--local` command does, in case the command is killed.
"""

from datetime import UTC, datetime, timedelta

from lifecycle.kube import paths
from lifecycle.kube.api import Api, Json
from lifecycle.kube.errors import ApiError
from lifecycle.model import names
from lifecycle.model.decoding import bound_times
from lifecycle.model.objects import Object, Part

COLLECTION = paths.within(paths.LEASES, names.LEASE_NAMESPACE)
PATH = f"{COLLECTION}/{names.LEASE_NAME}"
BORROWED_SECONDS = 20


class LeaseSpec(Part, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int | None = None
    renew_time: datetime | None = None

    def __post_init__(self) -> None:
        bound_times(self, "renew_time")

    @property
    def is_borrowed(self) -> bool:
        return self.lease_duration_seconds is not None

    def holder_at(self, now: datetime) -> str:
        lasting = timedelta(seconds=self.lease_duration_seconds or 0)
        has_expired = self.is_borrowed and self.renew_time is not None and self.renew_time + lasting < now
        return "" if has_expired else self.holder_identity


class Lease(Object, frozen=True):
    spec: LeaseSpec = LeaseSpec()


def claim(api: Api, database_id: str, *, take_over: bool = False) -> str:
    """Take the Lease if nobody has it, or if told to. Returns its holder."""
    lease = api.find(PATH, Lease)
    if lease and (holder := lease.spec.holder_at(api.present())) and not take_over:
        return holder
    spec = {"holderIdentity": database_id, "leaseDurationSeconds": None, "renewTime": None}
    return database_id if _write(api, lease, spec) else claim(api, database_id, take_over=take_over)


def borrow(api: Api, database_id: str) -> bool:
    """Take the Lease for a while, or renew it. False if another database has it."""
    lease, now = api.find(PATH, Lease), api.present()
    if lease and (holder := lease.spec.holder_at(now)) and not (holder == database_id and lease.spec.is_borrowed):
        return holder == database_id
    renewed = now.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")  # the server wants all six decimals
    spec = {"holderIdentity": database_id, "leaseDurationSeconds": BORROWED_SECONDS, "renewTime": renewed}
    return _write(api, lease, spec) or borrow(api, database_id)


def give_back(api: Api, database_id: str) -> None:
    lease = api.find(PATH, Lease)
    if lease and lease.spec.is_borrowed and lease.spec.holder_identity == database_id:
        try:
            api.delete(PATH, uid=lease.uid, version=lease.metadata.resource_version)
        except ApiError as error:
            if error.code != 403:  # the service's own role may only patch it
                raise
            _write(api, lease, {"holderIdentity": None})


def _write(api: Api, lease: Lease | None, spec: Json) -> bool:
    """False if someone else was quicker."""
    try:
        if lease is None:
            api.create(COLLECTION, {"metadata": {"name": names.LEASE_NAME}, "spec": spec}, Lease)
        else:
            api.patch(PATH, {"metadata": {"resourceVersion": lease.metadata.resource_version}, "spec": spec}, Lease)
    except ApiError as error:
        if error.code != 409 and not (lease and error.code == 404):
            raise
        return False
    return True
