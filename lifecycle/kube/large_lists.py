"""Decoding a list while the server is still sending it. For all the pods of a large cluster, each takes seconds."""

from collections.abc import Iterable, Iterator

import msgspec

from lifecycle.kube import deadlines
from lifecycle.kube.api import Api, Page
from lifecycle.model.decoding import decode

LIMIT_SECONDS = 120
PIECE_BYTES = 1 << 20
_BETWEEN_ITEMS = b'},{"metadata":{'  # its quotes would be escaped inside a string
_OPENING = b'{"metadata":{},"items":['


def cached_items[T](api: Api, path: str, kind: type[T]) -> list[T]:
    with deadlines.within(LIMIT_SECONDS):
        return list(items_in(api.stream(path, {"resourceVersion": "0"}, is_large=True), kind))


def items_in[T](chunks: Iterable[bytes], kind: type[T]) -> Iterator[T]:
    page, unread, cut_at = Page[kind], bytearray(), PIECE_BYTES  # type: ignore[valid-type]
    for chunk in chunks:
        unread += chunk
        if len(unread) < cut_at:
            continue
        end = unread.rfind(_BETWEEN_ITEMS) + 1
        try:
            items = msgspec.json.decode(unread[:end] + b"]}", type=page).items
        except msgspec.DecodeError, RecursionError:  # the cut is inside an item, or one needs taming
            cut_at = 2 * len(unread)
            continue
        yield from items or ()
        unread[: end + 1], cut_at = _OPENING, PIECE_BYTES
    yield from decode(bytes(unread), page).items or ()
