"""Runs a module in network, mount and PID namespaces of its own, and leaves nothing behind on the machine."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tests.nodes import cgroups

# When the first process of a PID namespace ends, the kernel ends the others: no container outlives the run.
UNSHARE = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
CANNOT_START = 69  # EX_UNAVAILABLE. pytest has no such status, so a failed test is never taken for this


def obstacle(programs: Sequence[str], packages: str) -> str:
    """Why this machine cannot run those programs in new namespaces, or "" if it can."""
    if os.geteuid() != 0 or not all(map(shutil.which, ["unshare", *programs])):
        return f"it needs root, and Debian's {packages}"
    return subprocess.run([*UNSHARE, "true"], capture_output=True, text=True).stderr.strip()


def run(module: str, folder: Path, command: Sequence[str]) -> int:
    """Run `python -m MODULE FOLDER COMMAND…` as the first process. Then remove the cgroups named after the folder."""
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C ends the namespace, and we clean up once it is empty
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        return subprocess.run([*UNSHARE, sys.executable, "-m", module, folder, *command]).returncode
    finally:
        cgroups.remove(folder.name)


def prepare(hidden: Sequence[str]) -> None:
    """What the first process does first. Each of the `hidden` folders is covered with an empty one."""
    if os.getpid() != 1:
        sys.exit("error: this runs only as the first process of new namespaces")
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for folder in filter(os.path.isdir, hidden):
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)
