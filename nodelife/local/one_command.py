"""The service of `--local`: it acts on a few nodes, for as long as one command lasts."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from lifecycle.kube import lease
from lifecycle.kube.api import Api
from lifecycle.kube.node_workloads import in_parallel
from lifecycle.kube.nodes import cluster_id, find_node
from lifecycle.model.errors import NodelifeError
from lifecycle.store import checkup
from lifecycle.store.clusters import database_id
from lifecycle.store.connections import connect
from lifecycle.store.database import Store, Tx
from lifecycle.store.migrate import migrate
from nodelife.local.discovery import data_dir
from nodelife.local.files import private_folder, write_private
from nodelife.local.servers import PrivateServers
from nodelife.local.service import LocalService, environment_for
from nodelife.waiting import until

START_SECONDS = 120  # for the first list of a large cluster
FINISH_SECONDS = 10
REPEAT_SECONDS = 2


@contextmanager
def serving(api: Api, kubeconfig: str | None, nodes: Sequence[str]) -> Iterator[bool]:
    """Yields False, and runs nothing, if another database has the cluster.

    Afterwards the Lease is as it was, and the history has all that happened to these nodes.
    """
    with ExitStack() as stack:
        servers = stack.enter_context(PrivateServers(data_dir()))
        migrate(engine := connect(servers.database_url))
        stack.callback(engine.dispose)
        store = Store(engine, cluster_id(api))
        with store.statements() as tx:
            own_id = database_id(tx)
        stack.callback(lease.give_back, api, own_id)
        if not lease.borrow(api, own_id):
            yield False
            return
        private_folder(logs := data_dir() / "logs")
        env = environment_for(api, kubeconfig, servers.database_url, servers.broker_url, observe_only=False)
        env["NODELIFE_ONLY_NODES_FILE"] = str(write_private(data_dir() / "nodes", "\n".join(nodes)))
        stack.enter_context(_repeating(lambda: lease.borrow(api, own_id)))
        service = stack.enter_context(LocalService(logs, env, workers=1))
        stack.enter_context(_repeating(service.start))  # whatever has died
        if not _await(store, lambda tx: checkup.current_streams(tx) >= checkup.STREAMS, START_SECONDS):
            raise NodelifeError(f"the private service could not read the cluster in {START_SECONDS} s. See {logs}")
        stack.callback(_finish, api, store, nodes)
        yield True


@contextmanager
def _repeating(action: Callable[[], object]) -> Iterator[None]:
    def repeat() -> None:
        while not is_over.wait(REPEAT_SECONDS):
            with suppress(NodelifeError):  # the command itself reports a lasting outage
                action()

    is_over, thread = threading.Event(), threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def _finish(api: Api, store: Store, nodes: Sequence[str]) -> None:
    with suppress(NodelifeError):
        found = in_parallel(lambda name: find_node(api, name), nodes)
        version = max((node.version for node in found if node), default=0)
        _await(store, lambda tx: checkup.is_done_with(tx, nodes, version) and checkup.has_announced(tx), FINISH_SECONDS)


def _await(store: Store, is_met: Callable[[Tx], bool], seconds: float) -> bool:
    def ask() -> bool:
        with store.statements() as tx:
            return is_met(tx)

    with suppress(TimeoutError):
        return until(ask, seconds)
    return False
