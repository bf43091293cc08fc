"""The commands that run or prepare the service's processes."""

import os
from typing import Annotated

from nodelife.cli.common import Context, Kubeconfig, cluster, database, say, settings
from nodelife.cli.parameters import Option


def migrate(
    service_role: Annotated[
        str | None,
        Option(help="Set up a role that cannot alter history, with the password in NODELIFE_SERVICE_PASSWORD."),
    ] = None,
    reader_role: Annotated[
        str | None, Option(help="Set up a read-only role, with the password in NODELIFE_READER_PASSWORD.")
    ] = None,
) -> None:
    """Bring the database to the current schema."""
    from lifecycle.store.migrate import migrate, revisions
    from lifecycle.store.roles import Role, grant_roles

    engine = database(check=False)
    migrate(engine)
    grant_roles(
        engine,
        service=Role(service_role, os.environ.get("NODELIFE_SERVICE_PASSWORD")) if service_role else None,
        reader=Role(reader_role, os.environ.get("NODELIFE_READER_PASSWORD")) if reader_role else None,
    )
    say(f"The schema is current ({revisions()[-1]}).")


def watch(kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Run a watcher: record what changes, and turn it into work. Any number may run."""
    from lifecycle.kube.cluster import KubeCluster
    from workers.logs import set_up_logs
    from workers.startup import connect_service
    from workers.watcher.process import run_watcher

    given = settings()
    set_up_logs(given.log_level)
    run_watcher(
        *connect_service(given, KubeCluster.connect(kubeconfig, context or given.context), connections=6), given
    )


def worker(kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Run a worker: carry out due work. Any number may run."""
    from lifecycle.kube.cluster import KubeCluster
    from workers.logs import set_up_logs
    from workers.shares import SPARE_THREADS
    from workers.startup import connect_service
    from workers.worker import run_worker

    given = settings()
    set_up_logs(given.log_level)
    api = KubeCluster.connect(kubeconfig, context or given.context)
    run_worker(*connect_service(given, api, connections=given.concurrency + SPARE_THREADS + 1), given)


def take_over(kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Make this database the one that acts on the cluster. Any other only records from then on."""
    from lifecycle.kube import lease
    from lifecycle.store.clusters import database_id
    from lifecycle.store.database import Store

    api = cluster(kubeconfig, context)
    with Store(database(), "").statements() as tx:
        holder = lease.claim(api, database_id(tx), take_over=True)
    say(f"The database {holder} now acts on {api.host}.")
