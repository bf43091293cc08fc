"""Raw JSON calls to the API server."""

import threading
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Self
from urllib.parse import urlencode

import msgspec

from lifecycle.kube.credentials import Credentials, credentials_of
from lifecycle.kube.errors import ApiError
from lifecycle.kube.kubeconfig import Context, load_context
from lifecycle.kube.server_clock import ServerClock
from lifecycle.kube.transport import READ_SECONDS, Response, Transport
from lifecycle.model.clocks import CLOCKS_AGREE_WITHIN
from lifecycle.model.decoding import decode
from lifecycle.model.errors import NodelifeError
from lifecycle.model.names import FIELD_MANAGER

Json = dict[str, Any]
Query = Mapping[str, str | int]

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"

PAGE_SIZE = 500
_COMPRESSED = "Accept-Encoding: gzip"


class ListMeta(msgspec.Struct, rename={"version": "resourceVersion", "next_page": "continue"}):
    version: str = ""
    next_page: str = ""


class Page[T](msgspec.Struct):
    metadata: ListMeta
    items: list[T] | None = None


class Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Api:
    """One cluster. Safe to share between threads. Every call has a timeout, and no write is retried unseen."""

    def __init__(self, context: Context, *, manager: str = FIELD_MANAGER, source: tuple[Any, Any] | None = None):
        self.host, self.context = context.host, context
        self._manager = manager
        self._source = source
        self._login_lock = threading.Lock()
        self._clock = ServerClock()
        self._credentials: Credentials | None = None
        self._log_in(context)

    @classmethod
    def connect(
        cls, kubeconfig: str | None = None, context: str | None = None, *, manager: str = FIELD_MANAGER
    ) -> Self:
        return cls(load_context(kubeconfig, context), manager=manager, source=(kubeconfig, context))

    def _log_in(self, context: Context) -> Credentials:
        try:
            new, old = credentials_of(context), self._credentials
            if not (new.authorization.isascii() and new.authorization.isprintable()):
                raise ValueError("the token has a line break or another odd character in it")
            if old is None or (context.cluster, new.certificate_and_key) != (
                self.context.cluster,
                old.certificate_and_key,
            ):
                self._transport = Transport(context, new.certificate_and_key, self._clock)
        except (OSError, ValueError) as error:
            raise NodelifeError(f"cannot use the credentials for {self.host}: {error}. Check the kubeconfig") from error
        self.context, self._credentials = context, new
        return new

    def now(self) -> datetime | None:
        """By the server's clock, and up to a second behind it. None until it has answered."""
        return self._clock.now()

    def present(self) -> datetime:
        """The time to write on an object: ours, which is exact, unless the server's differs."""
        ours, theirs = datetime.now(UTC), self.now()
        return theirs if theirs and abs(theirs - ours) >= CLOCKS_AGREE_WITHIN else ours

    def _renew_credentials(self) -> None:
        """After a 401. A file that now names another server is not followed."""
        if self._source and (context := load_context(*self._source)).host == self.host:
            with self._login_lock:
                self._log_in(context)

    def _headers(self, accept: str = "application/json") -> list[str]:
        with self._login_lock:  # one plugin runs at a time
            if (credentials := self._credentials) is None or credentials.are_expiring:
                credentials = self._log_in(self.context)
        login = [f"Authorization: {credentials.authorization}"] if credentials.authorization else []
        return [f"Accept: {accept}", f"User-Agent: {self._manager}", *login]

    def _refusal(self, method: str, path: str, response: Response) -> ApiError:
        if response.status == 401:
            self._renew_credentials()
        return ApiError(method, path, *response)

    def call(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: object = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> bytes:
        """Return the body of a 2xx answer; raise ApiError for any other, and UnreachableError for none."""
        headers = [*self._headers(accept), f"Content-Type: {content_type}"]
        if "fieldSelector" not in (query or {}):  # the server compresses only what is large, such as a list of all pods
            headers.append(_COMPRESSED)
        target = f"{path}?{urlencode(query)}" if query else path
        response = self._transport.call(method, target, headers, None if body is None else msgspec.json.encode(body))
        if response.status >= 300:
            raise self._refusal(method, path, response)
        return response.body

    def get[T](self, path: str, kind: type[T], query: Query | None = None) -> T:
        return decode(self.call("GET", path, query=query), kind)

    def find[T](self, path: str, kind: type[T]) -> T | None:
        try:
            return self.get(path, kind)
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    def pages[T](self, path: str, kind: type[T], query: Query | None = None) -> Iterator[Page[T]]:
        """A consistent list, a page at a time."""
        paged: dict[str, str | int] = {"limit": PAGE_SIZE, **(query or {})}
        while True:
            page = self.get(path, Page[kind], paged)  # type: ignore[valid-type]
            yield page
            if not page.metadata.next_page:
                return
            paged = {key: value for key, value in paged.items() if not key.startswith("resourceVersion")}
            paged["continue"] = page.metadata.next_page

    def items[T](self, path: str, kind: type[T], query: Query | None = None) -> list[T]:
        return [item for page in self.pages(path, kind, query) for item in page.items or ()]

    def cached_items[T](self, path: str, kind: type[T], query: Query | None = None, *, since: str = "") -> list[T]:
        """A list from the server's watch cache, which spares etcd, and is at least as new as version `since`."""
        freshness = {"resourceVersion": since or "0", "resourceVersionMatch": "NotOlderThan"}
        try:
            return self.get(path, Page[kind], {**(query or {}), **freshness}).items or []  # type: ignore[valid-type]
        except ApiError as error:
            if error.code != 504:  # the cache is behind that version, as after an etcd restore
                raise
        return self.items(path, kind, query)

    def create[T](self, path: str, body: object, kind: type[T]) -> T:
        return decode(self.call("POST", path, query={"fieldManager": self._manager}, body=body), kind)

    def patch[T](self, path: str, body: object, kind: type[T], *, content_type: str = MERGE, force: bool = False) -> T:
        query = {"fieldManager": self._manager} | ({"force": "true"} if force else {})
        answer = self.call("PATCH", path, query=query, body=body, content_type=content_type)
        return decode(answer, kind)

    def delete(
        self, path: str, *, uid: str | None, version: str | None = None, grace_seconds: int | None = None
    ) -> bool:
        """Delete the object with this UID. False if it was gone, its name is another's, or it has left `version`."""
        options = {
            "preconditions": {"uid": uid, "resourceVersion": version},
            "gracePeriodSeconds": grace_seconds,
            "propagationPolicy": "Background",
        }
        try:
            self.call("DELETE", path, body=options)
        except ApiError as error:
            if error.code in (404, 409):
                return False
            raise
        return True

    def try_deleting(self, path: str) -> None:
        """Raises if RBAC or admission would refuse."""
        self.call("DELETE", path, body={"dryRun": ["All"]})

    def watch(self, path: str, version: str, query: Query | None = None, *, seconds: int = 30) -> Iterator[Event]:
        """Events after `version`, bookmarks included, until the server ends the watch. A 410 means: list again.

        The connection is made before this returns, so a refusal is raised here and not at the first event.
        """
        watching: Query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        return _events(path, self.stream(path, {**(query or {}), **watching}, seconds=seconds + 5))

    def stream(
        self, path: str, query: Query, *, seconds: float = READ_SECONDS, is_large: bool = False
    ) -> Iterator[bytes]:
        """An answer as it arrives, unless it falls silent for this long."""
        headers = self._headers() + [_COMPRESSED] * is_large
        if isinstance(answer := self._transport.stream(f"{path}?{urlencode(query)}", headers, seconds), Response):
            raise self._refusal("GET", path, answer)
        return answer


def _events(path: str, chunks: Iterator[bytes]) -> Iterator[Event]:
    unfinished = b""
    for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for event in (decode(line, Event) for line in lines):
            if event.type == "ERROR":
                raise ApiError("WATCH", path, None, bytes(event.object), None)
            yield event
