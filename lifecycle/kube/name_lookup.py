"""The addresses of one host, for libcurl, which is never left to look a name up.

It asks for IPv4 and IPv6 apart, so a name from /etc/hosts still goes to the name server. And closing a handle waits for
that answer, past any timeout.
"""

import threading
import time

from lifecycle.kube import deadlines
from lifecycle.kube.kubeconfig import bracketed

FRESH_SECONDS = 5
PATIENCE_SECONDS = 0.5  # for a new answer, when there is an old one to go by


class NameLookup:
    """One lookup runs at a time, in a thread of its own, as nothing can interrupt it."""

    def __init__(self, name: str, port: int) -> None:
        self._name, self._port = name, port
        self._changed = threading.Condition()
        self._addresses: list[str] = []
        self._problem = ""
        self._asked_at: float | None = None  # of the lookup under way
        self._fresh_until = 0.0

    def entry(self, seconds: float) -> bytes:
        """For CURLOPT_RESOLVE. Raises LookupError if the name has never had an address, after at most this long."""
        with self._changed:
            now = time.monotonic()
            if self._asked_at is None and (now > self._fresh_until or not self._addresses):
                threading.Thread(target=self._look_up, name="name lookup", daemon=True).start()
                self._asked_at = now  # only now, as a thread may fail to start
            if self._asked_at is not None:
                left = self._asked_at + PATIENCE_SECONDS - now if self._addresses else seconds
                self._changed.wait_for(lambda: self._asked_at is None, deadlines.at_most(left))
            if not self._addresses:
                raise LookupError(f"cannot look up {self._name}: {self._problem or 'timed out'}")
            return f"{self._name}:{self._port}:{','.join(self._addresses)}".encode()

    def _look_up(self) -> None:
        import socket  # a command that is given an address starts sooner without it

        try:
            found, problem = socket.getaddrinfo(self._name, self._port, type=socket.SOCK_STREAM), ""
        except (OSError, ValueError) as error:  # the second is for what cannot be a name
            found, problem = [], str(error)
        with self._changed:
            self._addresses = [bracketed(str(address[0])) for *_, address in found] or self._addresses
            self._problem, self._asked_at, self._fresh_until = problem, None, time.monotonic() + FRESH_SECONDS
            self._changed.notify_all()
