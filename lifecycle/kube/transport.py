"""HTTP to one API server, through libcurl. It takes a third of urllib3's CPU, and its timeout covers a whole call."""

import itertools
import select
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pycurl

from lifecycle.kube import deadlines
from lifecycle.kube.connection_options import route_to
from lifecycle.kube.errors import UnreachableError
from lifecycle.kube.kubeconfig import Context
from lifecycle.kube.server_clock import ServerClock
from lifecycle.model.errors import NodelifeError

IDLE_CONNECTIONS = 64
LOOKUP_SECONDS = 8  # a dead name server costs 5 s
CONNECT_SECONDS = 5
READ_SECONDS = 15  # the server may spend 11 s retrying one eviction against its budget
_BAD_CREDENTIALS = (pycurl.E_SSL_CERTPROBLEM, pycurl.E_SSL_CACERT_BADFILE, pycurl.E_BAD_FUNCTION_ARGUMENT)
_GZIP = b"\x1f"  # its first byte, which no text begins with


class Response(NamedTuple):
    status: int
    body: bytes
    retry_after: int | None


class Transport:
    """Each callback from libcurl waits for the GIL, so a call sets only those that it needs."""

    def __init__(self, context: Context, certificate_and_key: bytes, clock: ServerClock) -> None:
        self._host, self._clock = context.host, clock
        self._route = route_to(context, certificate_and_key)
        self._idle: deque[pycurl.Curl] = deque(maxlen=IDLE_CONNECTIONS)  # each handle keeps one connection

    def _new_handle(self) -> pycurl.Curl:
        curl = pycurl.Curl()
        for option, value in self._route.options.items():
            curl.setopt(option, value)
        return curl

    def _aim(self, curl: pycurl.Curl, target: str, headers: list[str]) -> list[bytes]:
        """Returns the list that the body will go into."""
        chunks: list[bytes] = []
        if lookup := self._route.lookup:
            try:
                curl.setopt(pycurl.RESOLVE, [lookup.entry(LOOKUP_SECONDS)])
            except LookupError as error:
                raise UnreachableError(self._host, str(error)) from None
        curl.setopt(pycurl.URL, (self._route.url + target).encode())
        curl.setopt(pycurl.HTTPHEADER, [line.encode() for line in (*headers, *self._route.headers, "Expect:")])
        curl.setopt(pycurl.CONNECTTIMEOUT_MS, _milliseconds(CONNECT_SECONDS))
        curl.setopt(pycurl.WRITEFUNCTION, chunks.append)
        return chunks

    def call(self, method: str, target: str, headers: list[str], body: bytes | None) -> Response:
        try:
            curl = self._idle.pop()
        except IndexError:
            curl = self._new_handle()
        chunks, said, asked_at = self._aim(curl, target, headers), list[bytes](), time.monotonic()
        curl.setopt(*((pycurl.HTTPGET, True) if body is None else (pycurl.POSTFIELDS, body)))
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        curl.setopt(pycurl.TIMEOUT_MS, _milliseconds(READ_SECONDS))
        curl.setopt(pycurl.HEADERFUNCTION, said.append if self._clock.wants_a_look() else None)
        curl.setopt(pycurl.PREREQFUNCTION, None if method == "GET" else _OnlyOnce())
        # Python handles Ctrl-C only when it gets to run.
        curl.setopt(pycurl.XFERINFOFUNCTION, _go_on)
        curl.setopt(pycurl.NOPROGRESS, threading.current_thread() is not threading.main_thread())
        try:
            curl.perform()
        except pycurl.error as error:
            raise self._failure(*error.args) from error
        response = self._response(curl, chunks)
        chunks.clear()
        self._idle.append(curl)
        if response.status < 300:
            self._read_the_date(said, asked_at)
        return response

    def _read_the_date(self, headers: list[bytes], asked_at: float) -> None:
        if dates := [line[5:] for line in headers if line[:5].lower() == b"date:"]:
            self._clock.see(dates[-1].decode("latin-1"), asked_at)  # a proxy's come first

    def stream(self, target: str, headers: list[str], seconds: float) -> Response | Iterator[bytes]:
        """A refusal, or else the body as it arrives. It is cut off after this many seconds of silence."""
        curl = self._new_handle()
        chunks, said, asked_at = self._aim(curl, target, headers), list[bytes](), time.monotonic()
        curl.setopt(pycurl.HEADERFUNCTION, said.append)
        steps = self._steps(curl, seconds)
        for _ in steps:
            if curl.getinfo(pycurl.RESPONSE_CODE) == 200:
                self._read_the_date(said, asked_at)
                return self._unpacked(_arrivals(steps, chunks))
        return self._response(curl, chunks)

    def _steps(self, curl: pycurl.Curl, seconds: float) -> Iterator[None]:
        """Reads only when it is asked to, so a slow reader holds the server back."""
        multi, sockets, received, heard_at = pycurl.CurlMulti(), _Sockets(), 0, time.monotonic()
        multi.setopt(pycurl.M_SOCKETFUNCTION, sockets.change)
        multi.add_handle(curl)
        try:
            while True:
                ready = sockets.wait(min(1000, due) if (due := multi.timeout()) >= 0 else 1000)
                is_running = [multi.socket_action(one, 0)[1] for one in ready or [pycurl.SOCKET_TIMEOUT]][-1]
                has_news = received != (received := curl.getinfo(pycurl.SIZE_DOWNLOAD_T))
                yield
                if not is_running:
                    break
                heard_at = time.monotonic() if has_news else heard_at
                if time.monotonic() - heard_at > seconds or deadlines.has_passed():
                    raise UnreachableError(self._host, "timed out")
            for _, code, message in multi.info_read()[2]:
                raise self._failure(code, message)
        finally:
            multi.remove_handle(curl)
            multi.close()

    def _response(self, curl: pycurl.Curl, chunks: list[bytes]) -> Response:
        body = b"".join(self._unpacked(iter([b"".join(chunks)])))
        return Response(curl.getinfo(pycurl.RESPONSE_CODE), body, curl.getinfo(pycurl.RETRY_AFTER) or None)

    def _unpacked(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """libcurl would do this 16 kB at a time, with a callback for each."""
        first = next(chunks, b"")
        whole = itertools.chain([first], chunks)
        if not first.startswith(_GZIP):
            yield from whole
            return
        unpacker = zlib.decompressobj(wbits=31)
        with suppress(zlib.error):
            yield from map(unpacker.decompress, whole)
        if not unpacker.eof:
            raise UnreachableError(self._host, "its answer is damaged")

    def _failure(self, code: int, message: str) -> NodelifeError:
        if code in _BAD_CREDENTIALS:
            return NodelifeError(f"cannot use the credentials for {self._host}: {message}. Check the kubeconfig")
        is_repeat = code == pycurl.E_ABORTED_BY_CALLBACK
        return UnreachableError(self._host, "the connection broke" if is_repeat else message.rstrip("."))


class _Sockets:
    """pycurl's own way to wait is select(), which cannot see a descriptor above 1023."""

    def __init__(self) -> None:
        self._poll = select.poll()

    def change(self, what: int, socket: int, *_: object) -> None:
        self._poll.register(
            socket, select.POLLIN * (what & pycurl.POLL_IN) | select.POLLOUT * bool(what & pycurl.POLL_OUT)
        )
        if what == pycurl.POLL_REMOVE:
            self._poll.unregister(socket)

    def wait(self, milliseconds: int) -> list[int]:
        return [socket for socket, _ in self._poll.poll(milliseconds)]


class _OnlyOnce:
    """libcurl repeats a request if a kept connection dies without an answer. The write may have happened by then."""

    def __init__(self) -> None:
        self._was_sent = False

    def __call__(self, *_: object) -> int:
        was_sent, self._was_sent = self._was_sent, True
        return pycurl.PREREQFUNC_ABORT if was_sent else pycurl.PREREQFUNC_OK


def _go_on(*_: object) -> None:
    pass


def _milliseconds(seconds: float) -> int:
    return int(deadlines.at_most(seconds) * 1000) + 2  # rounded up, so that the deadline has passed by then


def _arrivals(steps: Iterator[None], chunks: list[bytes]) -> Iterator[bytes]:
    while True:
        if chunks:
            yield b"".join(chunks)
            chunks.clear()
        if next(steps, StopIteration) is StopIteration:
            return
