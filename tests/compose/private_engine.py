"""A throwaway Docker engine, in namespaces of its own so that the machine's network and firewall stay as they are."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from lifecycle.model.errors import NodelifeError
from nodelife.local.binaries import programs
from nodelife.local.processes import Process
from tests.compose import stand_ins
from tests.nodes import namespaces

NEEDED = ("docker", "dockerd", "containerd", "runc", "iptables", "ip", "mmdebstrap")
PACKAGES = "docker.io containerd runc iptables iproute2 mmdebstrap"
# The engine's namespace has no network, so what the tests run is downloaded before.
PROGRAMS = ("docker-compose", "etcd", "kube-apiserver", "kubectl")


def run(command: list[str]) -> int:
    """Run the command beside a private engine that has the stand-in images, and return its exit status.

    With no command, only find out whether an engine starts.
    """
    if obstacle := namespaces.obstacle(NEEDED, PACKAGES):
        return _cannot_start(obstacle)
    with tempfile.TemporaryDirectory(prefix="nodelife-engine-") as folder:
        if command:
            programs(*PROGRAMS)
            stand_ins.gather(Path(folder, "stand-ins"))
        return namespaces.run(__name__, Path(folder), command)


def _cannot_start(why: str) -> int:
    print(f"error: a private Docker engine cannot start here: {why}. Name an engine in DOCKER_HOST", file=sys.stderr)
    return namespaces.CANNOT_START


def _run_inside(folder: Path, command: list[str]) -> int:
    # Hides the sockets of the machine's own engine, and takes the few files that dockerd writes outside its data.
    namespaces.prepare(hidden=["/run", "/etc/docker"])
    host = f"unix://{folder}/docker.sock"
    os.environ.pop("DOCKER_CONTEXT", None)
    os.environ.update(DOCKER_HOST=host, DOCKER_CONFIG=str(folder), DOCKER_BUILDKIT="0")
    dockerd = ["dockerd", f"--host={host}", f"--data-root={folder}/data"]
    dockerd += [f"--cgroup-parent=/{folder.name}", "--exec-opt=native.cgroupdriver=cgroupfs"]
    engine = Process("dockerd", dockerd, log=folder / "dockerd.log", ready=_answers)
    try:
        engine.start()
    except NodelifeError as error:
        return _cannot_start(str(error).partition(". See ")[0])  # the log goes with the folder
    with engine:
        if not command:
            return 0
        stand_ins.build(folder / "stand-ins")
        return subprocess.run(command).returncode


def _answers() -> bool:
    return subprocess.run(["docker", "version"], capture_output=True).returncode == 0


if __name__ == "__main__":
    sys.exit(_run_inside(Path(sys.argv[1]), sys.argv[2:]))
