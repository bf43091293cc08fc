"""Gives every driver a time limit, and turns what it raises into an answer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from lifecycle.kube import deadlines
from lifecycle.kube.deadlines import OverdueError
from lifecycle.kube.errors import ApiError, UnreachableError
from lifecycle.model.errors import NodelifeError
from lifecycle.model.provider import Answer, Intent, MachineState, Outcome, ProviderRequest, Target
from lifecycle.model.text import printable
from lifecycle.providers.driver import Driver

LIMIT_SECONDS = 10
SHIELD_TRIES = 5
_REFUSALS = (400, 403, 422)


class RefusedError(NodelifeError):
    """Asking again would not help. Any other NodelifeError from a driver means that it might."""


class NoAnswerError(NodelifeError):
    def __init__(self, message: str, *, never_connected: bool) -> None:
        super().__init__(message)
        self.never_connected = never_connected


class UnaskedError(Exception):
    """The call failed before it had changed anything."""

    def __init__(self, cause: NodelifeError) -> None:
        self.cause = cause


@contextmanager
def only_reading() -> Iterator[None]:
    try:
        yield
    except NodelifeError as error:
        raise UnaskedError(error) from error


class Guarded:
    def __init__(self, name: str, driver: Callable[[], Driver[Any]]) -> None:
        self._name = name
        self._driver = driver

    def check(self, intent: Intent | None) -> str:
        try:
            self._in_time(lambda: self._driver().check(intent))
        except NodelifeError as error:
            return self._line(error)
        return ""

    def call(self, request: ProviderRequest) -> Answer:
        try:
            return self._in_time(lambda: self._driver().call(request))
        except UnaskedError as unasked:
            return self._failure(unasked.cause, was_turned_away=True)
        except NodelifeError as error:
            return self._failure(error, was_turned_away=False)

    def _failure(self, error: NodelifeError, *, was_turned_away: bool) -> Answer:
        is_final = isinstance(error, RefusedError) or (isinstance(error, ApiError) and error.code in _REFUSALS)
        return Answer(Outcome.FAILED if is_final else Outcome.RETRY, self._line(error), was_turned_away=was_turned_away)

    def describe(self, target: Target) -> MachineState:
        return self._state(lambda: self._driver().describe(target))

    def shield(self, target: Target, *, is_wanted: bool) -> MachineState:
        def shield_and_describe() -> MachineState:
            for tries_left in reversed(range(SHIELD_TRIES)):
                try:
                    self._driver().shield(target, is_wanted=is_wanted)
                    break
                except ApiError as error:
                    if error.code != 409 or not tries_left:  # its own controller writes to it too
                        raise
            return self._driver().describe(target)

        return self._state(shield_and_describe)

    def _state(self, work: Callable[[], MachineState]) -> MachineState:
        try:
            return self._in_time(work)
        except NodelifeError as error:
            is_busy = isinstance(error, ApiError) and error.is_busy
            may_mend = is_busy or isinstance(error, OverdueError | UnreachableError)
            return MachineState(problem=self._line(error), may_mend=may_mend)

    def _line(self, error: NodelifeError) -> str:
        return f"{self._name}: {printable(' '.join(str(error).split()))}"[:500]

    def _in_time[T](self, work: Callable[[], T]) -> T:
        with deadlines.within(LIMIT_SECONDS):
            try:
                return work()
            except msgspec.DecodeError as error:
                raise NodelifeError(f"cannot read the answer: {error}") from error
            except NodelifeError:
                if deadlines.has_passed():
                    raise OverdueError(f"no answer within {LIMIT_SECONDS} s") from None
                raise
