"""Connecting a watcher or a worker, and refusing to start on what cannot work."""

from lifecycle.kube.cluster import KubeCluster
from lifecycle.kube.nodes import cluster_id
from lifecycle.model.errors import NodelifeError
from lifecycle.model.settings import Settings
from lifecycle.store import clusters
from lifecycle.store.connections import SERVICE_LIMITS, connect
from lifecycle.store.database import Store
from lifecycle.store.migrate import check_schema
from workers.broker import Broker
from workers.service import Service


def connect_service(settings: Settings, api: KubeCluster, *, connections: int = 2) -> tuple[Service, Broker]:
    for name, value in (("DATABASE", settings.database_url), ("BROKER", settings.broker_url)):
        if not value:
            raise NodelifeError(f"NODELIFE_{name}_URL is not set. Set it, or use `nodelife up` for private servers")
    engine = connect(settings.database_url, connections=connections, settings=SERVICE_LIMITS)
    check_schema(engine)
    store = Store(engine, cluster_id(api))
    with store.transaction() as tx:
        database_id = clusters.database_id(tx)
        clusters.register(tx, api.host)
    broker = Broker(settings.broker_url, database_id, store.cluster)
    return Service(api, store, broker.publish, database_id, settings), broker
