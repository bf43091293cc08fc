"""Gives every driver a time limit, and turns what it raises into an answer."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import msgspec

from lifecycle.kube.errors import ApiError
from lifecycle.model.errors import NodelifeError
from lifecycle.model.provider import Answer, Outcome, ProviderRequest, Target
from lifecycle.model.text import printable
from lifecycle.providers.driver import Driver

T = TypeVar("T")

LIMIT_SECONDS = 10
_REFUSALS = (400, 403, 422)


class RefusedError(NodelifeError):
    """Asking again would not help. Any other NodelifeError from a driver means that it might."""


class Guarded:
    def __init__(self, driver: Driver[Any]) -> None:
        self._name = driver.name
        self._driver = driver

    def check(self, target: Target | None) -> str:
        try:
            self._in_time(lambda: self._driver.check(target))
        except NodelifeError as error:
            return self._line(error)
        return ""

    def call(self, request: ProviderRequest) -> Answer:
        try:
            return self._in_time(lambda: self._driver.call(request))
        except NodelifeError as error:
            is_final = isinstance(error, RefusedError) or (isinstance(error, ApiError) and error.code in _REFUSALS)
            return Answer(Outcome.FAILED if is_final else Outcome.RETRY, self._line(error))

    def _line(self, error: NodelifeError) -> str:
        return f"{self._name}: {printable(' '.join(str(error).split()))}"[:500]

    def _in_time(self, work: Callable[[], T]) -> T:
        """Socket timeouts cover neither name lookups, nor an answer that trickles in, nor several calls in a row.

        Work that is left behind ends at its own timeouts, and does nothing that a repeat would not.
        """
        result: Future[T] = Future()

        def run() -> None:
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)

        threading.Thread(target=run, name=f"provider-{self._name}", daemon=True).start()
        try:
            return result.result(LIMIT_SECONDS)
        except TimeoutError:
            raise NodelifeError(f"no answer within {LIMIT_SECONDS} s") from None
        except msgspec.DecodeError as error:
            raise NodelifeError(f"cannot read the answer: {error}") from error
