"""`nodelife up`: the whole service on this machine."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Annotated

from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.settings import read_settings
from nodelife.cli.common import Context, Kubeconfig, cluster, say
from nodelife.cli.parameters import Option

if TYPE_CHECKING:
    from nodelife.local.service import LocalService

RESTART_SECONDS = 2


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Ctrl-C, SIGTERM and a closed terminal all unwind the block. A second one does not cut the clean-up short."""

    def interrupt(*_: object) -> None:
        for number in endings:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    endings = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for number in endings:
        signal.signal(number, interrupt)
    yield


def supervise(service: LocalService) -> None:
    """Restart what dies, until interrupted."""
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(RESTART_SECONDS)
            if stopped := [process for process in service.processes if not process.running]:
                say(f"Restarting: {stopped[0].failure('ended')}", error=True)
                with suppress(NodelifeError):
                    service.start()
    say("Stopping.")


def up(
    observe_only: Annotated[bool, Option("--observe-only", help="Record, and write nothing to the cluster.")] = False,
    take_over: Annotated[bool, Option("--take-over", help="Act, although another database does so far.")] = False,
    workers: Annotated[int, Option(min=1, max=64, help="How many worker processes to run.")] = 2,
    port: Annotated[int, Option(min=0, max=65535, help="The web page's loopback port; 0 picks a free one.")] = 0,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run watcher, workers and web page here, with a private Postgres and Redis unless you name your own."""
    from lifecycle.kube import lease
    from lifecycle.kube.nodes import cluster_id
    from lifecycle.store.clusters import database_id
    from lifecycle.store.connections import connect
    from lifecycle.store.database import Store
    from lifecycle.store.migrate import migrate
    from nodelife.local.discovery import data_dir
    from nodelife.local.files import private_folder
    from nodelife.local.processes import free_port
    from nodelife.local.servers import PrivateServers
    from nodelife.local.service import LocalService, environment_for

    given = read_settings(os.environ)
    observe_only = observe_only or given.observe_only
    if bool(given.database_url) != bool(given.broker_url):
        raise UsageError("set both NODELIFE_DATABASE_URL and NODELIFE_BROKER_URL, or neither for private servers")
    if observe_only and take_over:
        raise UsageError("--observe-only and --take-over cannot be used together")
    api = cluster(kubeconfig, context)
    say(f"Cluster: {api.host} ({cluster_id(api)})")
    with until_interrupted(), ExitStack() as stack:
        database_url, broker_url = given.database_url, given.broker_url
        private_folder(data_dir())
        if not database_url:
            servers = stack.enter_context(PrivateServers(data_dir()))
            database_url, broker_url = servers.database_url, servers.broker_url
            say(f"History: a private Postgres in {servers.folder}")
        migrate(engine := connect(database_url))
        with Store(engine, "").statements() as tx:
            own_id = database_id(tx)
        engine.dispose()
        if observe_only:
            say("Only recording: nothing is written to the cluster.")
        elif (holder := lease.claim(api, own_id, take_over=take_over)) != own_id:
            say(f"Only recording: the database {holder} acts on this cluster. `nodelife take-over` changes that.")
        env = environment_for(api, kubeconfig, database_url, broker_url, observe_only=observe_only)
        service = LocalService(data_dir() / "logs", env, workers=workers, web_port=port or free_port())
        stack.enter_context(service)
        say(f"Web page: {service.link}\nLogs: {service.logs}\nRunning. Ctrl-C stops it.")
        supervise(service)
