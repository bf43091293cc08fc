"""Starts and stops the sandbox's processes, and hands out ways to talk to them."""

import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from lifecycle.kube.api import Api, Json
from lifecycle.model.errors import NodelifeError
from nodelife.local.binaries import programs
from nodelife.local.files import private_folder
from nodelife.local.processes import LOOPBACK, Process, free_port
from nodelife.sandbox import audit_log, components
from nodelife.sandbox.credentials import CONTROLLER_MANAGER, KUBELET, SCHEDULER, Credentials
from nodelife.waiting import until

SERVICE_ACCOUNT = "system:serviceaccount:"
KUBECTL_SECONDS = 120


class ControlPlane:
    """An empty cluster for the length of a `with` block. Its keys and logs go in `folder`."""

    api: Api
    url: str
    kubeconfig: Path
    credentials: Credentials
    etcd_port: int
    etcd: Process
    apiserver: Process
    controller_manager: Process
    scheduler: Process
    kubelet: Process

    def __init__(self, folder: Path, controllers: bool = True) -> None:
        self.folder = folder.absolute()
        self.controllers = controllers
        # The state of the machines (`Hosts`). Unlike a watch event, a file cannot reach the kubelet too late.
        self._down = self.folder / "down-nodes"
        self._audit_log = self.folder / "audit.log"

    def __enter__(self) -> Self:
        private_folder(self.folder)
        with ExitStack() as stack:
            self._claim_folder(stack)
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def kubeconfig_for(self, user: str, server: str | None = None) -> Path:
        """A kubeconfig for admin, alice, bob, nobody, or an existing `system:serviceaccount:NAMESPACE:NAME`."""
        server = server or self.url
        tag = hashlib.sha256(f"{user} {server}".encode()).hexdigest()[:8]
        path = self.folder / f"{user.rpartition(':')[2]}-{tag}.kubeconfig"
        return self.credentials.write_kubeconfig(path, server=server, user=user, token=self._token(user))

    def kubectl(
        self, *args: str, user: str = "admin", check: bool = True, input: str | None = None
    ) -> subprocess.CompletedProcess[str]:
        env = {"KUBECONFIG": str(self.kubeconfig_for(user)), "KUBECACHEDIR": str(self.folder / "kubectl-cache")}
        done = subprocess.run(
            [programs("kubectl")["kubectl"], *args],
            env={**os.environ, **env, "KUBERC": "off"},
            input=input or "",
            capture_output=True,
            text=True,
            timeout=KUBECTL_SECONDS,
        )
        if check and done.returncode:
            error = subprocess.CalledProcessError(done.returncode, done.args, done.stdout, done.stderr)
            error.add_note(done.stderr)
            raise error
        return done

    def requests(self, since: int = 0) -> list[audit_log.Request]:
        """The requests answered after `requests_offset()` returned `since`, except the cluster's own."""
        return audit_log.read(self._audit_log, since)

    def requests_offset(self) -> int:
        return self._audit_log.stat().st_size

    def _token(self, user: str) -> str:
        if user in self.credentials.tokens:
            return self.credentials.tokens[user]
        namespace, _, name = user.removeprefix(SERVICE_ACCOUNT).partition(":")
        if not (user.startswith(SERVICE_ACCOUNT) and name):
            raise NodelifeError(
                f"the sandbox has no user {user}. Use admin, alice, bob, nobody or {SERVICE_ACCOUNT}NAMESPACE:NAME"
            )
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        return str(self.api.create(path, {"spec": {"expirationSeconds": 7 * 86400}}, Json)["status"]["token"])

    def _claim_folder(self, stack: ExitStack) -> None:
        lock = stack.enter_context((self.folder / "sandbox.lock").open("a"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NodelifeError(f"another sandbox is running in {self.folder}. Choose another folder") from None
        for state in (self.folder / "etcd", self._down):
            shutil.rmtree(state, ignore_errors=True)
            stack.callback(shutil.rmtree, state, ignore_errors=True)
        self._down.mkdir()
        self._audit_log.write_bytes(b"")

    def _start(self, stack: ExitStack) -> None:
        self.credentials = self._new_credentials()
        port, self.etcd_port = free_port(), free_port()
        self.url = f"https://{LOOPBACK}:{port}"
        self.kubeconfig = self.kubeconfig_for("admin")
        self.api = Api.connect(str(self.kubeconfig), manager="sandbox")

        self.etcd = components.etcd(self.folder, self.etcd_port)
        self.apiserver = components.apiserver(
            self.folder, self.credentials, port, self.etcd_port, self._apiserver_flags()
        )
        self.controller_manager = components.controller_manager(
            self.folder, self.credentials, self.kubeconfig_for(CONTROLLER_MANAGER), self._controller_manager_flags()
        )
        self.scheduler = components.scheduler(self.folder, self.credentials, self.kubeconfig_for(SCHEDULER))
        controllers = [self.controller_manager, self.scheduler]
        kubelets = self._simulated_kubelets()
        for process in (self.etcd, self.apiserver, *controllers, *kubelets):
            stack.callback(process.stop)

        self.etcd.start()
        self.apiserver.start()
        wanted = [*controllers, *kubelets] if self.controllers else kubelets
        for process in wanted:
            process.start(wait=False)
        for process in wanted:
            process.start()
        for name in ("default", "kube-system"):
            self._await_namespace(name)

    # A cluster with real nodes overrides these four.

    def _new_credentials(self) -> Credentials:
        return Credentials(self.folder)

    def _apiserver_flags(self) -> components.Flags:
        return {}

    def _controller_manager_flags(self) -> components.Flags:
        return {}

    def _simulated_kubelets(self) -> list[Process]:
        self.kubelet = Process(
            "the simulated kubelet",
            [sys.executable, "-Pm", "nodelife.sandbox.kubelet", self.kubeconfig_for(KUBELET), self._down],
            log=self.folder / "kubelet.log",
            env={"TMPDIR": str(self.folder)},  # it is killed, so its client cannot remove its copy of the certificate
            ready=lambda: "watching pods" in self.kubelet.output(),
            stop_signal=signal.SIGKILL,
        )
        return [self.kubelet]

    def _await_namespace(self, name: str) -> None:
        until(lambda: self.api.find(f"/api/v1/namespaces/{name}", Json), what=f"the {name} namespace")
