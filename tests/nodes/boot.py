"""A machine's first process: `python boot.py ROOT NAME INIT-ARGUMENTS…` shuts itself into ROOT and becomes its init.

It uses only the standard library, because it starts at every boot.
"""

import os
import socket
import stat
import subprocess
import sys
import uuid
from pathlib import Path

NAMESPACES = ("pid", "mnt", "net", "uts", "ipc", "cgroup")
DROPPED_CAPABILITIES = "-sys_boot,-sys_module,-sys_rawio,-sys_time"
DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0)}
# The kubelet insists on these values, which belong to the whole kernel. It is shown files that have them.
KUBELET_SYSCTLS = {
    "kernel/keys/root_maxbytes": 25_000_000,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}


def shared_namespaces() -> list[str]:
    """/proc is still that of whoever started us, so its process 1 is theirs."""
    return [kind for kind in NAMESPACES if Path(f"/proc/self/ns/{kind}").samefile(f"/proc/1/ns/{kind}")]


def boot(root: Path, name: str, arguments: list[str]) -> None:
    if shared := shared_namespaces():
        sys.exit(f"error: a node boots only in namespaces of its own, and this one shares: {', '.join(shared)}")
    os.chdir(root)
    socket.sethostname(name)
    _mount("--make-rprivate", "/")
    _mount("-t", "proc", "proc", "proc")
    _mount("-t", "sysfs", "-o", "ro", "sysfs", "sys")
    for folder in ("run", "dev", "sys/fs/cgroup"):
        _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    _add_devices()
    _mount_cgroups()
    _shield_sysctls()
    subprocess.run(["pivot_root", ".", "mnt"], check=True)
    os.environ.clear()
    os.environ["PATH"] = "/usr/sbin:/usr/bin"
    subprocess.run(["umount", "--lazy", "/mnt"], check=True)
    _mount("--make-rshared", "/")
    os.execv("/usr/bin/setpriv", ["setpriv", f"--bounding-set={DROPPED_CAPABILITIES}", "/sbin/init", *arguments])


def _add_devices() -> None:
    """No disk and no console. The kubelet must be able to open the kernel's log, and finds it empty."""
    for name, numbers in DEVICES.items():
        os.mknod(f"dev/{name}", stat.S_IFCHR, os.makedev(*numbers))
        Path("dev", name).chmod(0o666)
    Path("dev/kmsg").symlink_to("null")
    Path("dev/shm").mkdir()


def _mount_cgroups() -> None:
    """In a cgroup namespace, each mount shows only the machine's own subtree."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        controllers = line.split(":")[1]
        name = controllers.removeprefix("name=")
        if name and Path("/sys/fs/cgroup", name).is_dir():
            (folder := Path("sys/fs/cgroup", name)).mkdir()
            _mount("-t", "cgroup", "-o", controllers if name == controllers else f"none,{controllers}", "none", folder)


def _shield_sysctls() -> None:
    """Only the network namespace's own stay writable."""
    Path("proc/sys/net/ipv4/ip_forward").write_text("1")
    for path in ("proc/sys", "proc/sysrq-trigger"):
        if Path(path).exists():
            _mount("-o", "bind,ro", path, path)
    _mount("--bind", "proc/sys/net", "proc/sys/net")
    _mount("-o", "remount,bind,rw", "proc/sys/net")
    for key, value in {**KUBELET_SYSCTLS, "kernel/random/boot_id": uuid.uuid4()}.items():
        stand_in = Path("run/sysctl", key)
        stand_in.parent.mkdir(parents=True, exist_ok=True)
        stand_in.write_text(f"{value}\n")
        _mount("--bind", stand_in, f"proc/sys/{key}")


def _mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-canonicalize", *arguments], check=True)


if __name__ == "__main__":
    boot(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
