"""One cluster with its database and its broker."""

import random
import time

from lifecycle.kube.cluster import KubeCluster
from lifecycle.providers.table import client_for
from lifecycle.reconcile.ports import Ports
from lifecycle.store.database import Store
from lifecycle.store.state import SqlState
from lifecycle.store.work import Publish


class SystemClock:
    monotonic = staticmethod(time.monotonic)
    jitter = staticmethod(random.random)


class Service:
    def __init__(self, api: KubeCluster, store: Store, publish: Publish, database_id: str, observe_only: bool) -> None:
        self.api, self.store, self.publish = api, store, publish
        self.database_id, self.observe_only = database_id, observe_only
        self.state = SqlState(store, publish)
        acting_as = None if observe_only else database_id
        self.ports = Ports(api, self.state, lambda provider: client_for(provider, api), SystemClock(), acting_as)
