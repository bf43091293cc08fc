"""Whether each part of a process is doing its job. One that has died or hangs ends the process."""

import os
import threading
import time
from pathlib import Path
from typing import NoReturn

import structlog

CHECK_SECONDS = 2
# In checks, so that a process that was suspended finds nothing amiss when it goes on.
FAILING_AFTER, HANGING_AFTER = 10, 60

log = structlog.get_logger()


class Part:
    """It says how each attempt at its job has ended."""

    def __init__(self) -> None:
        self.since_attempt = self.since_success = 0
        self.problem = ""

    def succeeded(self) -> None:
        self.since_attempt, self.since_success, self.problem = 0, 0, ""

    def failed(self, error: Exception) -> None:
        self.since_attempt, self.problem = 0, str(error) or repr(error)


class Vitals:
    def __init__(self, heartbeat_file: str) -> None:
        self._file = Path(heartbeat_file) if heartbeat_file else None
        self._parts: dict[str, Part] = {}
        self._healthy_at = time.time()

    def part(self, name: str) -> Part:
        return self._parts.setdefault(name, Part())

    def drop(self, name: str) -> None:
        self._parts.pop(name, None)

    def start(self) -> None:
        threading.excepthook = _thread_has_died
        self.check()
        threading.Thread(target=self._run, name="vitals", daemon=True).start()

    def _run(self) -> None:
        while True:
            time.sleep(CHECK_SECONDS)
            self.check()

    def check(self) -> None:
        problems = []
        for name, part in list(self._parts.items()):
            part.since_attempt += 1
            part.since_success += 1
            if part.since_attempt > HANGING_AFTER:
                _exit("a part of this process hangs", part=name)
            if part.since_success > FAILING_AFTER:
                problems.append(f"{name}: {part.problem or 'it is not moving'}")
        self._show(problems)

    def _show(self, problems: list[str]) -> None:
        """The file's time is that of the last good check, and after its first line it says what is wrong."""
        if not problems:
            self._healthy_at = time.time()
        if self._file:
            self._file.write_text("\n".join([f"{self._healthy_at:.0f}", *problems, ""]))
            os.utime(self._file, (self._healthy_at, self._healthy_at))


def _thread_has_died(death: threading.ExceptHookArgs) -> None:
    _exit("a thread has died", thread=death.thread and death.thread.name, exc_info=death.exc_value)


def _exit(why: str, **more: object) -> NoReturn:
    """At once, as other threads may hang too. Like a crash, that loses nothing."""
    log.error(why, **more)
    os._exit(1)
