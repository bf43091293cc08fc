"""The cgroups of a run. Unlike mounts and links, they do not go with its namespaces."""

import time
from contextlib import suppress
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
REQUIRED = ("cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids")
EMPTYING_SECONDS = 10


def hierarchies() -> dict[str, Path]:
    """Our own cgroup in each version 1 hierarchy, by its controllers, such as `cpu,cpuacct` or `name=systemd`."""
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and (mount := ROOT / controllers.removeprefix("name=")).is_dir():
            own = mount / group.lstrip("/")
            found[controllers] = own if own.is_dir() else mount  # in a container, only its own cgroup is mounted
    return found


def missing() -> list[str]:
    present = ",".join(hierarchies()).split(",")
    return [controller for controller in REQUIRED if controller not in present]


def create(name: str) -> list[Path]:
    """Make `name` in each hierarchy. It goes below our own cgroup, so that our limits hold for it too."""
    groups = []
    for group in hierarchies().values():
        for part in Path(name).parts:
            group /= part
            group.mkdir(exist_ok=True)
            for setting in ("cpuset.cpus", "cpuset.mems"):  # a new cpuset has neither, and takes no process
                if (group / setting).exists():
                    (group / setting).write_text((group.parent / setting).read_text())
        groups.append(group)
    return groups


def remove(name: str) -> None:
    """Remove `name` with all that is below it, the deepest first. Its processes may still be dying."""
    parents = {ROOT, *ROOT.glob("*/"), *hierarchies().values()}  # version 2, version 1, and where `create` puts it
    deadline = time.monotonic() + EMPTYING_SECONDS
    while any((parent / name).is_dir() for parent in parents) and time.monotonic() < deadline:
        for parent in parents:
            with suppress(OSError):
                for group in sorted(parent.glob(f"{name}/**/"), reverse=True):
                    group.rmdir()
        time.sleep(0.05)
