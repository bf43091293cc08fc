"""Child processes that log to a file and never outlive us."""

import os
import random
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from lifecycle.model.errors import NodelifeError

LOOPBACK = "127.0.0.1"
START_SECONDS = 90
POLL_SECONDS = 0.02

# Leads the child's process group and reads a pipe that closes when we die, however we die. PR_SET_PDEATHSIG would
# not do: it fires when the spawning thread ends, is cleared by setuid, misses grandchildren and needs Linux.
# The last line we wrote names the child, then any of its descendants that are frozen.
GUARD = """
trap '' HUP INT QUIT TERM
while read -r line; do pids=$line; done
child=${pids%% *}
kill -s CONT $pids
kill -s "$1" 0
tries=0
while [ $((tries += 1)) -le 50 ] && kill -0 $child; do sleep 0.1; done
kill -s KILL 0
"""

_COMPLAINT = re.compile(r"fatal|panic|error|fail|cannot|could not", re.IGNORECASE)
_ports_given: set[int] = set()


def free_port() -> int:
    """A loopback port below the range of outgoing connections, so none takes it while its server restarts."""
    # Not the shared generator: processes that were seeded alike would pick the same ports.
    for port in random.SystemRandom().sample(range(12000, 30000), 200):
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port
    raise NodelifeError(f"cannot find a free port on {LOOPBACK}. Check that the loopback interface is up")


def listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


class Process:
    """A program that can be started again and again with the same arguments. As a context manager: start, stop.

    `env` is added to our own environment, where None removes a variable. `ready` is polled after each start.
    `hold` names file descriptors, such as a lock, to keep open until the program is gone. `options` go to Popen.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        log: Path,
        env: Mapping[str, str | None] | None = None,
        ready: Callable[[], bool] = lambda: True,
        stop_signal: signal.Signals = signal.SIGTERM,
        hold: Sequence[int] = (),
        **options: Any,
    ) -> None:
        self.name = name
        self.command = [str(part) for part in command]
        self.log = log
        self._env = {key: value for key, value in {**os.environ, **(env or {})}.items() if value is not None}
        self._ready = ready
        self._stop_signal = stop_signal
        self._hold = hold
        self._options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, **options}
        self._child: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        self._was_asked = False

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._started().pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self, *, wait: bool = True) -> Self:
        """Start the program unless it is running, and wait until it is ready."""
        try:
            if not self.running:
                self.kill()  # whatever an earlier run left
                self._spawn()
            if wait:
                self.wait_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def wait(self, seconds: float | None = None) -> int:
        """Wait for the program to end by itself, and return its exit status."""
        return self._started().wait(seconds)

    def stop(self, seconds: float = 10) -> None:
        """Ask the program to end, and kill it if it has not in time."""
        try:
            if self.running:
                self.ask_to_stop()
                with suppress(subprocess.TimeoutExpired):
                    self.wait(seconds)
        finally:
            self.kill()

    def ask_to_stop(self) -> None:
        """Only once: Celery takes a second signal for an order to drop its work."""
        if self.running and not self._was_asked:
            self._was_asked = True
            self.thaw()
            self.send(self._stop_signal)

    def kill(self) -> None:
        """SIGKILL the program and its descendants, as a crash of the machine would."""
        if self._guard is None:
            return
        family = self.freeze()  # so that none forks or cleans up while the others die
        _signal_all(family, signal.SIGKILL)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, signal.SIGKILL)
        self._guard.communicate()
        self._guard = None
        if self._child:
            self._child.wait()
        deadline = time.monotonic() + 5
        while family and _parents().keys() & family and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)  # Postgres does not start while an old backend holds its shared memory

    def restart(self) -> None:
        self.stop()
        self.start()

    def freeze(self) -> list[int]:
        """Suspend the program and its descendants, and return their ids. Connections stay open and get no answer."""
        self.send(signal.SIGSTOP)
        family = self._family()
        self._tell_guard(family)
        _signal_all(family, signal.SIGSTOP)
        return family

    def thaw(self) -> None:
        family = self._family()
        _signal_all(family, signal.SIGCONT)
        self._tell_guard(family[:1])

    def send(self, number: signal.Signals) -> None:
        if self._child:
            self._child.send_signal(number)

    def output(self) -> str:
        """What the program has logged since its last start."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def failure(self, what: str) -> NodelifeError:
        """One line, with the log's last complaint as the cause."""
        lines = [" ".join(line.split()) for line in self.output().splitlines() if line.strip()]
        complaints = [line for line in lines if _COMPLAINT.search(line)] or lines or ["it logged nothing"]
        return NodelifeError(f"{self.name} {what}: {complaints[-1][:300].rstrip('.')}. See {self.log}")

    def _started(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise RuntimeError(f"{self.name} has not been started")
        return self._child

    def _spawn(self) -> None:
        # The guard goes first, so the child is never unguarded. Their own group also keeps Ctrl-C from reaching the
        # child, which lets us stop things in order.
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, "nodelife-guard", self._stop_signal.name.removeprefix("SIG")],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            pass_fds=self._hold,
            process_group=0,
        )
        try:
            with self.log.open("ab") as log:
                self._log_start = log.tell()
                self._child = subprocess.Popen(
                    self.command, stdout=log, env=self._env, process_group=self._guard.pid, **self._options
                )
        except OSError as error:
            raise NodelifeError(f"cannot start {self.name}: {error}") from error
        self._was_asked = False
        self._tell_guard([self.pid])

    def wait_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self._ready():
            if not self.running:
                raise self.failure(f"exited with status {self.wait()} as it started")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {START_SECONDS} s")
            time.sleep(POLL_SECONDS)

    def _tell_guard(self, pids: Sequence[int]) -> None:
        if pids and self._guard and self._guard.stdin:
            with suppress(BrokenPipeError):
                self._guard.stdin.write(" ".join(map(str, pids)).encode() + b"\n")

    def _family(self) -> list[int]:
        """The child, then its descendants. Its process group is not enough: each Postgres backend starts its own."""
        if not self.running:
            return []
        parents, family = _parents(), [self.pid]
        for member in family:
            family.extend(pid for pid, parent in parents.items() if parent == member)
        return family


def _parents() -> dict[int, int]:
    """The parent of each living process. Empty where there is no /proc."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, parent = (path / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                parents[int(path.name)] = int(parent)
    return parents


def _signal_all(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
