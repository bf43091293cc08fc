"""A machine that stays powered for the length of a `with` block, and boots again whenever it reboots itself."""

import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from nodelife.local.processes import Process
from tests.nodes import boot, cgroups, disk, enclosure, network

UNSHARE = ["unshare", "--pid", "--mount", "--uts", "--ipc", "--cgroup", "--kill-child"]
# Before the cgroup namespace is made, since its root is wherever its maker is.
JOIN_CGROUPS = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'
REBOOT_STATUS = 133  # see files/init
OFF_SECONDS = 3


class Machine:
    """`kubeconfigs` has one for kube-proxy and, unless the machine is only a client of Services, for the kubelet."""

    def __init__(
        self, name: str, number: int, logs: Path, kubeconfigs: Mapping[str, Path], old_kubelet: Path | None = None
    ) -> None:
        scratch = enclosure.scratch()
        self.name, self.number, self.logs = name, number, logs
        self.boots = 0
        self._console = logs / "console.log"
        self._kubeconfigs = kubeconfigs
        self._folder, self._cgroup = scratch / name, f"{scratch.name}/{name}"
        self._old_kubelet, self._unplugged = old_kubelet, threading.Event()

    def __enter__(self) -> Self:
        self.logs.mkdir(parents=True)
        self._console.touch()
        with ExitStack() as stack:
            self.root = stack.enter_context(disk.mounted(self._folder, self.logs, self.number, self._old_kubelet))
            for program, kubeconfig in self._kubeconfigs.items():
                shutil.copy(kubeconfig, self.root / f"etc/kubernetes/{program}.conf")
            self.switch_on()
            stack.callback(self.switch_off)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def switch_on(self) -> None:
        self._unplugged.clear()
        self._power = threading.Thread(target=self._stay_powered, daemon=True)
        self._power.start()

    def switch_off(self) -> None:
        self._unplugged.set()
        self._power.join()

    def run(self, *command: str) -> str:
        """Run a command on the machine, as over SSH, and return its output."""
        launcher = self._process.pid
        (init,) = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
        enter = ["nsenter", f"--target={init}", "--all", "env", "--ignore-environment", "PATH=/usr/sbin:/usr/bin"]
        return subprocess.check_output([*enter, *command], text=True, timeout=60)

    def console(self) -> str:
        return self._console.read_text()

    def _stay_powered(self) -> None:
        while self._run_one_boot() == REBOOT_STATUS and not self._unplugged.wait(OFF_SECONDS):
            pass

    def _run_one_boot(self) -> int | None:
        """The exit status of its init, or None if we cut the power."""
        with ExitStack() as stack:
            network.plug_in(self.name, self.number)
            stack.callback(network.unplug, self.name)
            stack.callback(cgroups.remove, self._cgroup)
            command = ["sh", "-ec", JOIN_CGROUPS, "sh", *cgroups.create(self._cgroup), "--"]
            command += ["nsenter", f"--net={network.namespace_of(self.name)}", *UNSHARE]
            command += [sys.executable, "-I", boot.__file__, self.root, self.name]
            command += [network.address(self.number), network.ALL_PODS]
            self._process = Process(self.name, command, log=self._console)
            self._process.start()
            stack.callback(self._process.kill)
            self.boots += 1
            while self._process.running:
                if self._unplugged.wait(0.1):
                    return None
            return self._process.wait()
