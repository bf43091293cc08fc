"""A sandbox with nodelife installed and running on it: what the demo, the tests and the benchmarks all stand on."""

import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names, work
from lifecycle.store.connections import connect
from lifecycle.store.migrate import migrate
from nodelife import manifests, roles
from nodelife.local.servers import PrivateServers
from nodelife.local.service import COMMAND, LocalService, isolated_environment
from nodelife.sandbox.cluster import Sandbox
from nodelife.waiting import until

SERVICE_USER = f"system:serviceaccount:{roles.NAMESPACE}:{roles.SERVICE_ACCOUNT}"


class Stage:
    """The service runs as the shipped service account, and commands as the user alice."""

    def __init__(self, box: Sandbox, servers: PrivateServers, database: str = "nodelife", schema: str = "head") -> None:
        self.box, self.servers = box, servers
        self.database_url = servers.create_database(database)
        self.engine = connect(self.database_url)
        self.env = isolated_environment(box.kubeconfig_for("alice"), self.database_url, servers.broker_url)
        self.env["TMPDIR"] = str(box.folder)  # so that whatever a killed process leaves goes with the sandbox
        self.logs = servers.folder.parent / f"logs-{database}"
        migrate(self.engine, schema)

    def service(self, env: Mapping[str, str] | None = None, **counts: Any) -> LocalService:
        own = {"KUBECONFIG": str(self.box.kubeconfig_for(SERVICE_USER))}
        return LocalService(self.logs, self.env | own | dict(env or {}), **counts)

    def nodelife(self, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
        options = {"env": self.env, "capture_output": True, "text": True, "stdin": subprocess.DEVNULL, **options}
        return subprocess.run([*COMMAND, *arguments], **options)

    def query(self, sql: str, *values: object) -> list[Any]:
        with self.engine.begin() as connection:
            result = connection.exec_driver_sql(sql, values)
            return list(result) if result.returns_rows else []

    def add_group(self, name: str, spec: Json | None = None) -> Json:
        """By default, of the nodes labelled pool=<name>."""
        body = {"apiVersion": names.API_VERSION, "kind": work.NODE_GROUP, "metadata": {"name": name}}
        spec = {"selector": {"matchLabels": {"pool": name}}, **(spec or {})}
        return self.box.api.create(paths.NODE_GROUPS, body | {"spec": spec}, Json)

    def condition(self, node: str, kind: str) -> Json:
        """Empty if the node or the condition is missing."""
        found = (self.box.node(node) or {}).get("status", {}).get("conditions", [])
        return next((one for one in found if one["type"] == kind), {})

    def wait_for(self, node: str, kind: str, status: str = "True", seconds: float = 20) -> Json:
        def reached() -> Json | None:
            return found if (found := self.condition(node, kind)).get("status") == status else None

        return until(reached, seconds, f"{kind}={status} on {node}")

    def wait_idle(self, seconds: float = 20) -> None:
        """Until the nodes are being followed and no work is due."""
        sql = """SELECT EXISTS (SELECT FROM streams WHERE name = 'nodes' AND seeing_since IS NOT NULL)
                 AND NOT EXISTS (SELECT FROM work WHERE due_at <= now() OR lease IS NOT NULL)"""
        until(lambda: self.query(sql)[0][0], seconds, "the service to be idle")


@contextmanager
def staged(*, durable: bool = False, folder: Path | None = None) -> Iterator[Stage]:
    """A new sandbox and database. Without a folder, they are kept in one that is removed afterwards."""
    with TemporaryDirectory(prefix="nodelife-") as temporary:
        root = folder or Path(temporary)
        with Sandbox(root / "cluster") as box, PrivateServers(root / "servers", durable=durable) as servers:
            manifests.install(box.api)
            stage = Stage(box, servers)
            try:
                yield stage
            finally:
                stage.engine.dispose()
