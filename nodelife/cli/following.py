"""Following objects until the service has dealt with a request."""

import queue
import threading
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lifecycle.kube.api import Api, Page, Query
from lifecycle.kube.errors import ApiError, UnreachableError, seconds_to_wait
from lifecycle.model import names
from lifecycle.model.decoding import decode
from lifecycle.model.errors import NodelifeError
from lifecycle.model.objects import Object
from nodelife.cli.common import say

TICK_SECONDS = 0.25
OUTAGE_SECONDS = 60
WARN_SECONDS = 4
PICK_UP_SECONDS = 10  # longer than a dead worker's lease
GIVE_UP_SECONDS = 15
NO_SERVICE = "Is nodelife running on this cluster, and not observe-only? `nodelife doctor` tells"


class Seen[T: Object](NamedTuple):
    object: T
    is_gone: bool = False


class Feed:
    """Changes to objects of any kinds, in the order of their arrival."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._inbox: queue.SimpleQueue[Seen[Object] | Exception] = queue.SimpleQueue()
        self._is_closed = False

    def __enter__(self) -> Feed:
        return self

    def __exit__(self, *_: object) -> None:
        """Each watch ends at its next event. A command that is about to exit need not bother."""
        self._is_closed = True

    def add[T: Object](self, collection: str, known: Sequence[T], query: Query | None = None) -> Feed:
        """Follow from where these were read. Others that match the query are reported too."""
        if query is None:
            query = {"fieldSelector": f"metadata.name={known[0].name}"} if len(known) == 1 else {}
        for one in known:
            self._inbox.put(Seen(one))
        threading.Thread(target=self._run, args=(collection, known, query), daemon=True).start()
        return self

    def __iter__(self) -> Iterator[Seen[Object] | None]:
        """None when nothing has come for a moment, so that the reader can look at the clock."""
        while True:
            try:
                item = self._inbox.get(timeout=TICK_SECONDS)
            except queue.Empty:
                yield None
                continue
            if isinstance(item, Exception):
                raise item
            yield item

    def _run[T: Object](self, collection: str, known: Sequence[T], query: Query) -> None:
        latest, kind = {one.uid: one for one in known}, type(known[0])
        version, worked_at = str(min(one.version for one in known)), time.monotonic()
        while not self._is_closed:
            try:
                version = version or self._catch_up(collection, kind, query, latest)
                for event in self._api.watch(collection, version, query):
                    if self._is_closed:
                        return
                    one = decode(event.object, kind)
                    version = one.metadata.resource_version
                    if event.type != "BOOKMARK" and (one.uid not in latest or latest[one.uid].version < one.version):
                        latest[one.uid] = one
                        self._inbox.put(Seen(one, event.type == "DELETED"))
                worked_at = time.monotonic()
            except (ApiError, UnreachableError) as error:
                is_lasting = isinstance(error, ApiError) and error.code in (403, 404)
                if is_lasting or time.monotonic() - worked_at > OUTAGE_SECONDS:
                    self._inbox.put(error)
                    return
                version = ""
                time.sleep(0 if isinstance(error, ApiError) and error.code == 410 else seconds_to_wait(error, 1))
            except Exception as error:  # as when the credentials cannot be renewed
                self._inbox.put(error)
                return

    def _catch_up[T: Object](self, collection: str, kind: type[T], query: Query, latest: dict[str, T]) -> str:
        pages: list[Page[T]] = list(self._api.pages(collection, kind, query))
        present = {one.uid: one for page in pages for one in page.items or ()}
        for uid, one in (latest | present).items():
            self._inbox.put(Seen(one, uid not in present))
        latest.clear()
        latest.update(present)
        return pages[-1].metadata.version


class NoServiceError(NodelifeError):
    pass


class FailingError(NodelifeError):
    pass


class Patience:
    """Says so when no service picks a request up."""

    def __init__(self, advice: str = "") -> None:
        self._advice, self._since, self._has_warned = advice, time.monotonic(), False

    def renew(self) -> None:
        self._since = time.monotonic()

    def check(self) -> None:
        waited = time.monotonic() - self._since
        if waited > PICK_UP_SECONDS:
            raise NoServiceError(f"no service has picked the request up{self._advice and '. '}{self._advice}")
        if waited > WARN_SECONDS and not self._has_warned:
            self._has_warned = True
            say("No service has picked the request up yet; still waiting.", error=True)


class Failures:
    """Says why the service cannot serve a node, and gives up if that lasts."""

    def __init__(self) -> None:
        self._causes: dict[str, tuple[str, float]] = {}

    def __bool__(self) -> bool:
        return bool(self._causes)

    def see(self, node: Object, *, is_awaited: bool) -> None:
        if not (is_awaited and (cause := node.annotations.get(names.FAILING))):
            self._causes.pop(node.name, None)
        elif node.name not in self._causes:
            self._causes[node.name] = cause, time.monotonic()
            say(f"{node.name}: {cause}", error=True)

    def check(self, awaited: int) -> None:
        """Not while other nodes are getting on."""
        lasting = {name: cause for name, (cause, at) in self._causes.items() if at + GIVE_UP_SECONDS < time.monotonic()}
        if lasting and len(lasting) >= awaited:
            raise FailingError(f"{min(lasting)}: {lasting[min(lasting)].rstrip('.')}")
