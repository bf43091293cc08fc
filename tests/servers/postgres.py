"""Postgres as people run it: with a standby, behind PgBouncer, or read-only for a while."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import psycopg
import pytest
from sqlalchemy import make_url

from lifecycle.store.connections import connect
from nodelife.local import postgres
from nodelife.local.binaries import programs
from nodelife.local.processes import LOOPBACK, Process, free_port, listening
from nodelife.waiting import until

_AS_OWNER = {"user": postgres.UNPRIVILEGED} if os.geteuid() == 0 else {}


def _ask(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        result = connection.execute(sql)
        return result.fetchone()[0] if result.description else None


class Pair(ExitStack):
    """Gives a stage a URL with two hosts. They take turns at being the primary."""

    def __init__(self, stage):
        super().__init__()
        self._stage, self._first_url, self._count = stage, stage.database_url, 0
        self._ports = [make_url(stage.database_url).port, free_port()]
        self._lock = self.enter_context((stage.servers.folder / "standby.lock").open("w")).fileno()
        hosts = ",".join(f"{LOOPBACK}:{port}" for port in self._ports)
        stage.database_url = stage.env["NODELIFE_DATABASE_URL"] = self._at(hosts)
        stage.engine.dispose()
        stage.engine = connect(stage.database_url)

    def _at(self, hosts):
        return f"{self._first_url.rpartition('@')[0]}@{hosts}/{self._first_url.rpartition('/')[2]}"

    def fail_over(self, meanwhile=None):
        """To a new streaming standby. It gets nothing of what happens during `meanwhile`."""
        servers, (old, new) = self._stage.servers, (self._at(f"{LOOPBACK}:{port}") for port in self._ports)
        data = servers.folder / f"standby-{self._count % 2}"
        self._count += 1
        shutil.rmtree(data, ignore_errors=True)
        backup = programs("postgres")["postgres"].resolve().with_name("pg_basebackup")
        subprocess.run([backup, "-d", old, "-D", data, "-R", "-c", "fast", "--no-sync"], check=True)
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", postgres.UNPRIVILEGED, data], check=True)
        standby = self.enter_context(postgres.server(data, self._ports[1], new, durable=True, lock=self._lock))
        until(lambda: _ask(old, "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"), 60, "streaming")
        if meanwhile:
            _ask(new, "ALTER SYSTEM SET primary_conninfo = ''")
            _ask(new, "SELECT pg_reload_conf()")
            until(lambda: not _ask(old, "SELECT count(*) FROM pg_stat_replication"), what="the standby to let go")
            meanwhile()
        servers.postgres.kill()
        # A query that waited for the promotion would hold a snapshot, and be cancelled if the last WAL has a vacuum.
        subprocess.run(
            [backup.with_name("pg_ctl"), "promote", "-D", postgres.OWN_CWD], cwd=data, check=True, **_AS_OWNER
        )
        servers.postgres = standby
        self._ports.reverse()
        self._stage.engine.dispose()


@contextmanager
def read_only(stage):
    """As a managed Postgres is when its disk is full."""
    with psycopg.connect(stage.database_url + "?target_session_attrs=any", autocommit=True) as connection:
        connection.execute("SET default_transaction_read_only = off")
        try:
            connection.execute("ALTER SYSTEM SET default_transaction_read_only = on")
            connection.execute("SELECT pg_reload_conf()")
            yield
        finally:
            connection.execute("ALTER SYSTEM RESET default_transaction_read_only")
            connection.execute("SELECT pg_reload_conf()")


@contextmanager
def pgbouncer(url, folder):
    """In transaction mode, with so few connections that they keep changing hands. Yields its URL."""
    server, port = make_url(url), free_port()
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("pgbouncer is not on PATH")
    (folder / "users.txt").write_text(f'"{server.username}" "{server.password}"\n')
    settings = {"listen_addr": LOOPBACK, "listen_port": port, "unix_socket_dir": "", "pool_mode": "transaction"}
    settings |= {"auth_type": "scram-sha-256", "auth_file": "users.txt", "default_pool_size": 5}
    settings |= {"server_round_robin": 1}
    lines = ["[databases]", f"* = host={LOOPBACK} port={server.port}", "[pgbouncer]"]
    (folder / "pgbouncer.ini").write_text("\n".join([*lines, *(f"{key} = {value}" for key, value in settings.items())]))
    folder.chmod(0o755)
    command = [program, *(["-u", postgres.UNPRIVILEGED] * (os.geteuid() == 0)), "pgbouncer.ini"]
    log = folder / "pgbouncer.log"
    with Process("pgbouncer", command, log=log, ready=lambda: listening(port), cwd=folder, stop_signal=signal.SIGKILL):
        yield server.set(port=port).render_as_string(hide_password=False)
