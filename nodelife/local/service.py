"""The service's own processes on this machine, for `up`, the demo, the tests and the benchmarks."""

import os
import re
import secrets
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from lifecycle.kube.api import Api
from nodelife.local.processes import LOOPBACK, Process

COMMAND = (sys.executable, "-m", "nodelife")
_KEPT = ("NODELIFE_CACHE_DIR", "NODELIFE_BIN_DIR")
_READY = {"watch": "watcher ready", "worker": "worker ready", "web": "http://"}


def isolated_environment(kubeconfig: Path, database_url: str, broker_url: str) -> dict[str, str]:
    """Ours, without any setting that could point at the user's own cluster, database or chat."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("NODELIFE_") or key in _KEPT}
    return inherited | {
        "KUBECONFIG": str(kubeconfig),
        "NODELIFE_DATABASE_URL": database_url,
        "NODELIFE_BROKER_URL": broker_url,
    }


def environment_for(
    api: Api, kubeconfig: str | None, database_url: str, broker_url: str, *, observe_only: bool
) -> dict[str, str]:
    """A process that restarts after `kubectl config use-context` must come back to the cluster that was named."""
    own = {
        "KUBECONFIG": kubeconfig,
        "NODELIFE_CONTEXT": api.context.name,
        "NODELIFE_DATABASE_URL": database_url,
        "NODELIFE_BROKER_URL": broker_url,
        "NODELIFE_OBSERVE_ONLY": str(observe_only).lower(),
    }
    return os.environ | {name: value for name, value in own.items() if value}


class LocalService:
    """Runs for the length of a `with` block, on a database that is already migrated."""

    def __init__(
        self, logs: Path, env: Mapping[str, str], *, workers: int = 2, watchers: int = 1, web_port: int | None = None
    ) -> None:
        self.logs, self.env = logs, dict(env)
        self.watchers = [self.process("watch", f"watcher-{number + 1}") for number in range(watchers)]
        self.workers = [self.process("worker", f"worker-{number + 1}") for number in range(workers)]
        # Made here, so that a restart of the web process ends nobody's link or session.
        self._web_token = "" if env.get("NODELIFE_WEB_TOKEN", "").strip() else secrets.token_urlsafe(24)
        self.web = None
        if web_port is not None:
            self.web = self.process("web", "web", "--host", LOOPBACK, "--port", str(web_port))

    @property
    def processes(self) -> list[Process]:
        return [*self.watchers, *self.workers, *filter(None, [self.web])]

    @property
    def link(self) -> str:
        found = re.search(r"http://\S+", self.web.output()) if self.web else None
        query = f"?token={self._web_token}" if self._web_token else ""  # a chosen token is never printed
        return found[0] + query if found else ""

    def process(self, command: str, name: str, *arguments: str) -> Process:
        env: dict[str, str | None] = {**dict.fromkeys(os.environ), **self.env}
        if command != "web":
            env["NODELIFE_LOG_LEVEL"] = "debug" if self.env.get("NODELIFE_LOG_LEVEL") == "debug" else "info"
        elif self._web_token:
            env["NODELIFE_WEB_TOKEN"] = self._web_token

        def is_ready() -> bool:
            return _READY[command] in process.output()

        process = Process(name, [*COMMAND, command, *arguments], log=self.logs / f"{name}.log", env=env, ready=is_ready)
        return process

    def __enter__(self) -> Self:
        self.logs.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.callback(self.stop)
            self.start()
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start whatever is not running."""
        stopped = [process for process in self.processes if not process.running]
        for process in stopped:
            process.start(wait=False)
        for process in stopped:
            process.wait_ready()

    def stop(self) -> None:
        with ExitStack() as stack:
            for process in self.processes:
                stack.callback(process.stop)
                process.ask_to_stop()
