"""The namespaces that hold a whole run: control plane, service, nodes and traffic. They have no route out."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lifecycle.model.errors import NodelifeError
from nodelife.local.binaries import program_of, programs
from tests.nodes import cgroups, disk, namespaces, network

MODULE = "tests.nodes.enclosure"
NEEDED = ("ip", "mmdebstrap", "mount", "nsenter", "pivot_root")
PACKAGES = "iproute2 mmdebstrap mount util-linux"
# Downloaded beforehand, one from each package.
PROGRAMS = ("etcd", "kubelet", "kubectl", "postgres", "redis-server")


def run(command: list[str]) -> int:
    """Run the command inside, and return its exit status. With no command, only find out whether that can work."""
    if obstacle := namespaces.obstacle(NEEDED, PACKAGES):
        return _cannot_start(obstacle)
    if missing := cgroups.missing():
        return _cannot_start(f"they need cgroup version 1, with the controllers {', '.join(missing)}")
    if command:
        programs(*PROGRAMS)
        program_of(disk.OLD_KUBELET, "kubelet")
        disk.debian()
    with tempfile.TemporaryDirectory(prefix="nodelife-nodes-") as folder:
        return namespaces.run(MODULE, Path(folder), command)


def scratch() -> Path:
    """The run's folder in memory, whose name is also that of its cgroups. Refuses outside the enclosure."""
    first = Path("/proc/1/cmdline").read_text().split("\0")
    if first[1:3] != ["-m", MODULE]:
        raise NodelifeError("real nodes start only in namespaces of their own. Run `make test-nodes`")
    return Path(first[3])


def _cannot_start(why: str) -> int:
    print(f"error: real nodes cannot start here: {why}", file=sys.stderr)
    return namespaces.CANNOT_START


def _run_inside(folder: Path, command: list[str]) -> int:
    try:
        namespaces.prepare(hidden=["/run", str(folder)])
        network.add_bridge()
        _try_the_kernel(folder)
    except (OSError, subprocess.CalledProcessError) as error:
        return _cannot_start(str(error))
    env = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    return subprocess.run(command, env=env).returncode if command else 0


def _try_the_kernel(folder: Path) -> None:
    cgroups.create(folder.name)
    network.plug_in("probe", network.CLIENT)
    network.unplug("probe")
    (empty := folder / "empty").mkdir()
    subprocess.run(["umount", disk.mount_overlay(empty, folder / "probe")], check=True)


if __name__ == "__main__":
    sys.exit(_run_inside(Path(sys.argv[1]), sys.argv[2:]))
