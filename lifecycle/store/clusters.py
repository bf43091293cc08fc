"""Which database this is, and which clusters it has seen."""

from lifecycle.store.database import Tx


def database_id(tx: Tx) -> str:
    return str(tx.run("SELECT id FROM identity").scalar())


def register(tx: Tx, server: str) -> None:
    tx.run(
        """INSERT INTO clusters (cluster, server) VALUES (:cluster, :server)
           ON CONFLICT (cluster) DO UPDATE SET server = excluded.server""",
        server=server,
    )
