"""Each check returns what it found, or raises a problem that names its fix."""

import secrets
import time
from collections.abc import Callable, Iterator
from enum import StrEnum

from msgspec import Struct
from sqlalchemy import Engine

from lifecycle.kube import lease, paths
from lifecycle.kube.api import Api, Json
from lifecycle.kube.errors import ApiError
from lifecycle.kube.nodes import cluster_id
from lifecycle.kube.users import user_name
from lifecycle.model import work
from lifecycle.model.errors import NodelifeError
from lifecycle.model.settings import Settings
from lifecycle.model.text import count, join_truncated
from lifecycle.model.work import Due
from lifecycle.store import checkup
from lifecycle.store.clusters import database_id
from lifecycle.store.connections import address_of
from lifecycle.store.database import Store
from lifecycle.store.migrate import revisions
from lifecycle.store.work import wake
from nodelife.admission import NO_POLICIES
from nodelife.doctor import permissions
from nodelife.manifests import has_admission_policies, refuses_forgeries
from workers.broker import BROKER_ERRORS, Broker

CORE_ROLES = ("nodelife", "nodelife-lease")
POLL_SECONDS = 0.02


class Result(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


class Finding(Struct, frozen=True):
    check: str
    result: Result
    detail: str


class Caution(NodelifeError):
    """Drains work, but something else may not."""


class Doctor:
    """Changes nothing in the cluster. In the database it writes one probe, and takes it back."""

    # Each is set by the check that shows it to work.
    _api: Api
    _cluster: str
    _store: Store
    _database_id: str
    _queue: Broker

    def __init__(self, settings: Settings, api: Callable[[], Api], engine: Callable[[], Engine], seconds: float):
        self._settings, self._connect_api, self._connect_engine, self._seconds = settings, api, engine, seconds
        self._cluster = self._database_id = ""

    def examine(self) -> Iterator[Finding]:
        """Every check is made unless one that it builds on has failed, so that one run shows all the problems."""
        checks = [
            ("cluster", self._access, []),
            ("permissions", self._permissions, ["cluster"]),
            ("crds", self._crds, ["cluster"]),
            ("admission", self._admission, ["cluster"]),
            ("schema", self._schema, []),
            ("role", self._role, ["schema"]),
            ("broker", self._broker, []),
            ("lease", self._lease, ["cluster", "schema"]),
            ("watcher", self._watcher, ["cluster", "schema"]),
            ("workers", self._workers, ["cluster", "schema", "broker"]),
            ("passes", self._passes, ["cluster", "schema"]),
        ]
        failed: set[str] = set()
        for name, check, needs in checks:
            if lacking := failed.intersection(needs):
                yield Finding(name, Result.SKIPPED, f"needs {join_truncated(lacking)}")
                continue
            try:
                yield Finding(name, Result.OK, check())
            except Caution as caution:
                yield Finding(name, Result.WARNING, str(caution))
            except NodelifeError as error:
                failed.add(name)
                yield Finding(name, Result.FAILED, str(error))

    def _access(self) -> str:
        self._api = self._connect_api()
        version = self._api.get("/version", Json)["gitVersion"]
        self._cluster = cluster_id(self._api)
        return f"{self._api.host}, Kubernetes {version}, as {user_name(self._api) or 'an unknown user'}"

    def _permissions(self) -> str:
        missing = permissions.missing(self._api)
        if core := {str(one) for one in missing if one.role in CORE_ROLES}:
            raise NodelifeError(
                f"may not {join_truncated(core, 5)}. Run `nodelife install`, then use `nodelife kubeconfig`"
            )
        if optional := {one.role for one in missing}:
            raise Caution(
                f"lacks all or part of {join_truncated(optional)}. If you use those features, run `nodelife install`"
            )
        return f"has all {len(permissions.wanted())} that the service uses"

    def _crds(self) -> str:
        for path in (paths.NODE_GROUPS, paths.FLEETS):
            try:
                self._api.call("GET", path, query={"limit": 1})
            except ApiError as error:
                if error.code != 404:
                    raise
                raise Caution("not installed, so there can be no groups. Run `nodelife install`") from error
        return "installed"

    def _admission(self) -> str:
        if not has_admission_policies(self._api):
            raise Caution(NO_POLICIES)
        try:
            is_in_force = refuses_forgeries(self._api)
        except ApiError as error:
            raise Caution(f"cannot tell whether the policy is in force: {error}") from error
        if not is_in_force:
            raise Caution(
                "the policy is not in force, so anyone who may patch nodes may terminate. Run `nodelife install`"
            )
        return "the policy refuses a request in another's name"

    def _schema(self) -> str:
        self._store = Store(self._connect_engine(), self._cluster)
        with self._store.statements() as tx:
            self._database_id = database_id(tx)
        engine = self._store.engine
        return f"{revisions()[-1]}, the current one, in {engine.url.database} on {address_of(engine)}"

    def _role(self) -> str:
        with self._store.statements() as tx:
            name, is_owner = checkup.role(tx)
        if is_owner:
            raise Caution(
                f"{name} owns the history and could alter it. Make another: `nodelife migrate --service-role`"
            )
        return f"{name} does not own the history"

    def _broker(self) -> str:
        if not self._settings.broker_url:
            raise NodelifeError("no broker: set NODELIFE_BROKER_URL, or start `nodelife up`")
        self._queue = Broker(self._settings.broker_url, self._database_id, self._cluster)
        self._queue.refuse_other_modes()
        waiting = self._queue.waiting()
        return (
            f"answers, with {count(waiting, 'message')} waiting" if self._cluster and self._database_id else "answers"
        )

    def _lease(self) -> str:
        if self._settings.observe_only:
            raise Caution("NODELIFE_OBSERVE_ONLY is set, so the service only records")
        found = self._api.find(lease.PATH, lease.Lease)
        if found is None or not (holder := found.spec.holder_at(self._api.present())):
            raise NodelifeError("no database acts on this cluster yet. Start a watcher that is not observe-only")
        if holder != self._database_id:
            raise NodelifeError(
                f"the database {holder} acts on this cluster, so this one only records. See `nodelife take-over --help`"
            )
        return "this database acts on the cluster"

    def _watcher(self) -> str:
        with self._store.statements() as tx:
            current = checkup.current_streams(tx)
        if not current:
            raise NodelifeError("none is reading this cluster. Start `nodelife watch`, or see its log")
        if behind := checkup.STREAMS - current:
            raise NodelifeError(f"it is not current on {join_truncated(behind, 5)}. See its log")
        return f"current on {count(len(current), 'stream')}"

    def _workers(self) -> str:
        """A worker can be alive and connected, yet take no message. Only a finished task proves otherwise."""
        key, began = work.Key(work.PROBE, secrets.token_hex(8)), time.monotonic()
        with self._store.statements() as tx:
            wake(tx, {key: True})
            try:
                self._queue.send(Due(key, is_urgent=True))
                while checkup.is_stored(tx, key):
                    if time.monotonic() - began > self._seconds:
                        raise NodelifeError(
                            f"none did a test task within {self._seconds:g} s. Start `nodelife worker`, or see its log"
                        )
                    time.sleep(POLL_SECONDS)
            except BROKER_ERRORS as error:
                raise NodelifeError(f"the broker refused a test task: {error}. Check NODELIFE_BROKER_URL") from error
            finally:
                checkup.forget(tx, key)
        return f"one did a test task in {(time.monotonic() - began) * 1000:.0f} ms"

    def _passes(self) -> str:
        with self._store.statements() as tx:
            failing = checkup.failing(tx)
        if failing:
            raise Caution(f"they keep failing for {join_truncated(name for name, _ in failing)}: {failing[0][1]}")
        return "none keeps failing"
