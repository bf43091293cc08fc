"""One cluster with its database and its broker."""

import random
import time
from contextlib import suppress
from pathlib import Path

from lifecycle.kube.cluster import KubeCluster
from lifecycle.model.errors import DatabaseError
from lifecycle.model.settings import Settings
from lifecycle.model.work import Key
from lifecycle.providers.table import client_for
from lifecycle.reconcile.ports import Ports
from lifecycle.store.database import Store
from lifecycle.store.state import SqlState
from lifecycle.store.work import Publish
from workers.shares import Shares


class SystemClock:
    monotonic = staticmethod(time.monotonic)
    jitter = staticmethod(random.random)


class Service:
    def __init__(self, api: KubeCluster, store: Store, publish: Publish, database_id: str, settings: Settings) -> None:
        self.api, self.store, self.publish = api, store, publish
        self.database_id, self.observe_only = database_id, settings.observe_only
        self.state = SqlState(store, publish)
        acting_as, shares = None if self.observe_only else database_id, Shares(settings.concurrency, self._wake)
        only = frozenset(Path(settings.only_nodes_file).read_text().split()) if settings.only_nodes_file else None
        self.claims_the_cluster = not self.observe_only and only is None
        self.ports = Ports(
            api, self.state, lambda provider: client_for(provider, api), SystemClock(), acting_as, shares.of, only
        )

    def _wake(self, key: Key) -> None:
        with suppress(DatabaseError), self.state.waking() as (_, wakes):  # else its timer does
            wakes.add(key)
