"""Hard deadlines for urllib3. A socket's timeout starts anew with each byte, so an answer that drips never ends."""

import functools
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from lifecycle.kube import deadlines

if TYPE_CHECKING:
    from urllib3 import PoolManager

CHECK_SECONDS = 0.1


class _Watchdog:
    """Shutting a socket down is the one way to wake a thread that is reading from it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._due: dict[socket.socket, float] = {}
        threading.Thread(target=self._run, name="deadlines", daemon=True).start()

    @contextmanager
    def watching(self, connection: socket.socket, deadline: float) -> Iterator[None]:
        with self._lock:
            self._due[connection] = deadline
        try:
            yield
        finally:
            with self._lock:
                was_cut_off = self._due.pop(connection, None) is None
            if was_cut_off:  # half an answer can look like a whole one
                raise TimeoutError("timed out")

    def _run(self) -> None:
        while True:
            time.sleep(CHECK_SECONDS)
            with self._lock:
                for connection in [one for one, deadline in self._due.items() if deadline <= time.monotonic()]:
                    del self._due[connection]
                    with suppress(OSError):  # not its own method, which would drop its TLS state under the reader
                        socket.socket.shutdown(connection, socket.SHUT_RDWR)


_watchdog = functools.cache(_Watchdog)


@functools.cache
def _with_deadline(pool: Any) -> Any:
    class Connection(pool.ConnectionCls):  # type: ignore[misc]
        def getresponse(self) -> Any:
            """This also reads the body, unless that is streamed."""
            deadline = min(deadlines.present(), time.monotonic() + self.timeout)
            bare: Any = getattr(self.sock, "socket", self.sock)  # TLS through a TLS proxy wraps one
            with _watchdog().watching(bare, deadline):
                return super().getresponse()

    Connection.__name__ = pool.ConnectionCls.__name__  # for error messages
    return type(pool.__name__, (pool,), {"ConnectionCls": Connection})


def enforced[Manager: PoolManager](manager: Manager) -> Manager:
    """Makes its read timeout, and any limit set by `deadlines.within`, hold for the whole of each answer."""
    classes = manager.pool_classes_by_scheme
    manager.pool_classes_by_scheme = {scheme: _with_deadline(pool) for scheme, pool in classes.items()}
    return manager
