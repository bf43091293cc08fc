"""Celery on Redis. A message is only the key of an object to look at, so losing one costs seconds and no work."""

import queue
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import structlog
from celery import Celery
from kombu.exceptions import KombuError
from redis import RedisError, ResponseError

from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.text import digest
from lifecycle.model.work import Due
from workers.broker_url import read_broker_url

TASK = "nodelife.reconcile"
URGENT, ROUTINE = 0, 9  # Redis serves the lowest number first
SOCKET_SECONDS = 3
BROKER_ERRORS = (KombuError, RedisError, OSError)
_OTHER_MODES = {
    "cluster": "Celery cannot use Redis Cluster; use a single Redis, or Sentinel",
    "sentinel": "Write NODELIFE_BROKER_URL as sentinel://:password@host:26379/0?master_name=NAME",
}

log = structlog.get_logger()


class Broker:
    def __init__(self, url: str, database_id: str, cluster: str) -> None:
        given = read_broker_url(url)
        self._address = given.address
        # Services that share a Redis must not take each other's messages.
        self.queue = f"nodelife-{digest(database_id + cluster)}"
        self.app: Any = Celery("nodelife", broker=given.url, set_as_current=False, fixups=[])
        self.app.conf.update(
            task_default_queue=self.queue,
            task_ignore_result=True,
            result_backend_thread_safe=True,  # else each thread searches the installed packages at its first task
            task_protocol=2,
            # A worker takes a message only when it has a free thread, so that urgent ones do not wait in its buffer.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            worker_redirect_stdouts=False,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            broker_channel_error_retry=True,  # as when Redis has become a replica
            task_publish_retry_policy={"max_retries": 0},  # without a policy, a dead Redis takes 6 s to report
            broker_transport_options={
                "ack_emulation": False,  # Postgres knows what is unfinished; Redis need not
                "priority_steps": [URGENT, ROUTINE],
                "sep": ":",
                "socket_timeout": SOCKET_SECONDS,
                "socket_connect_timeout": SOCKET_SECONDS,
                "socket_keepalive": True,
                "health_check_interval": 5,
                **given.transport_options,
            },
        )
        self._outbox: queue.SimpleQueue[Due] = queue.SimpleQueue()
        threading.Thread(target=self._send_forever, name="publisher", daemon=True).start()

    def publish(self, dues: Iterable[Due]) -> None:
        """Never blocks. What cannot be sent is dropped, and the sweeper sends it again."""
        for due in dues:
            self._outbox.put(due)

    def _send_forever(self) -> None:
        while True:
            due = self._outbox.get()
            try:
                self.send(due)
            except Exception as error:
                log.warning("cannot publish", broker=self._address, error=str(error))
                while not self._outbox.empty():
                    self._outbox.get()

    def send(self, due: Due) -> None:
        self.app.send_task(TASK, tuple(due.key), priority=URGENT if due.is_urgent else ROUTINE, ignore_result=True)

    def waiting(self) -> int:
        """How many messages no worker has taken yet."""
        with self._client() as client:
            client.delete(f"{self.queue}:writable")  # a replica would answer the rest
            return int(client.llen(self.queue) + client.llen(f"{self.queue}:{ROUTINE}"))

    def refuse_other_modes(self) -> None:
        about: dict[str, Any] = {}
        with self._client() as client, suppress(ResponseError):  # a managed Redis may hide this
            about = client.info("server")
        if fix := _OTHER_MODES.get(mode := about.get("redis_mode") or about.get("server_mode", "")):
            raise UsageError(f"the broker {self._address} runs in {mode} mode. {fix}")

    @contextmanager
    def _client(self) -> Iterator[Any]:
        try:
            with self.app.pool.acquire(block=True) as connection:
                try:
                    connection.ensure_connection(max_retries=0)
                    yield connection.default_channel.client
                except BROKER_ERRORS:
                    connection.collect()  # the primary may be another server by now
                    raise
        except BROKER_ERRORS as error:
            cause = str(error).rstrip(".")
            raise NodelifeError(f"cannot use the broker {self._address}: {cause}. Check NODELIFE_BROKER_URL") from error
