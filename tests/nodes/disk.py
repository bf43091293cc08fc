"""A machine's disk: a small Debian without systemd, made once, under a layer in memory that survives reboots."""

import fcntl
import hashlib
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nodelife.local.binaries import Package, cache_dir, programs
from tests.nodes import images, network

FILES = Path(__file__).parent / "files"
SUITE = "bookworm"
PACKAGES = "busybox-static,containerd,containernetworking-plugins,iproute2,iptables,mount,runc"
NEW_KUBELET = "opt/kubelet"  # on a disk that has an old one
OLD_KUBELET = Package("kubernetes-node", "1.33")
INSTALLED = {
    "init": "sbin/init",
    "systemctl": "usr/bin/systemctl",
    "share-boot-id": "usr/bin/share-boot-id",
    "containerd.toml": "etc/containerd/config.toml",
    "kubelet.yaml": "etc/kubernetes/kubelet.yaml",
}


def debian() -> Path:
    """Its name follows its contents, so a change to the packages makes a new one."""
    tree = cache_dir() / f"node-{SUITE}-{hashlib.sha256(PACKAGES.encode()).hexdigest()[:8]}"
    tree.parent.mkdir(parents=True, exist_ok=True)
    with tree.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not tree.exists():
            print(f"Installing Debian into {tree} (first use only)", file=sys.stderr, flush=True)
            draft = tree.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            options = ["--quiet", "--variant=essential", f"--include={PACKAGES}", "--dpkgopt=force-unsafe-io"]
            # Its mounts of /dev and /proc stay in a namespace, so an interrupted draft is safe to delete.
            subprocess.run(["unshare", "--mount", "mmdebstrap", *options, SUITE, draft], check=True)
            draft.replace(tree)
    return tree


def mount_overlay(base: Path, folder: Path) -> Path:
    for part in ("changes", "work", "root"):
        (folder / part).mkdir(parents=True)
    layers = f"lowerdir={base},upperdir={folder}/changes,workdir={folder}/work"
    subprocess.run(["mount", "-t", "overlay", "-o", layers, "overlay", folder / "root"], check=True)
    return folder / "root"


@contextmanager
def mounted(folder: Path, logs: Path, number: int, old_kubelet: Path | None = None) -> Iterator[Path]:
    """Yields the root of a new disk, whose /var/log is `logs`."""
    with ExitStack() as stack:
        root = mount_overlay(debian(), folder)
        stack.callback(shutil.rmtree, folder)
        stack.callback(subprocess.run, ["umount", "--recursive", root], check=True)
        (folder / "state").mkdir()
        _bind(folder / "state", root / "var/lib")  # containerd's overlays cannot lie on another
        _bind(logs, root / "var/log")
        binaries = {root / "usr/bin" / name: program for name, program in programs("kubelet", "kube-proxy").items()}
        if old_kubelet:
            binaries |= {root / NEW_KUBELET: binaries[root / "usr/bin/kubelet"], root / "usr/bin/kubelet": old_kubelet}
        for target, program in binaries.items():
            target.touch()
            _bind(program, target, "ro")
        for name, target in INSTALLED.items():
            (root / target).parent.mkdir(exist_ok=True)
            shutil.copy(FILES / name, root / target)
        _configure(root, number)
        images.write_archive(root / "images.tar", busybox=root / "bin/busybox")
        yield root


def _bind(source: Path, target: Path, mode: str = "rw") -> None:
    subprocess.run(["mount", "-o", f"bind,{mode}", source, target], check=True)


def _configure(root: Path, number: int) -> None:
    addresses = {
        "type": "host-local",
        "subnet": network.pod_range(number),
        "routes": [{"dst": "0.0.0.0/0"}],
        "dataDir": "/run/pod-addresses",
    }
    bridge = {"type": "bridge", "isGateway": True, "ipam": addresses}
    container = json.loads(subprocess.check_output(["chroot", root, "/usr/bin/ctr", "oci", "spec"]))
    container["hooks"] = {"createContainer": [{"path": "/usr/bin/share-boot-id"}]}
    container["process"].pop("rlimits", None)
    files = {
        "cni/net.d/pods.conflist": json.dumps({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}),
        "containerd/container.json": json.dumps(container),
        "hosts": "127.0.0.1 localhost\n",
        "machine-id": f"{number:032x}\n",
        "resolv.conf": "",
    }
    for name, text in files.items():
        path = root / "etc" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # a link would lead out of the disk
        path.write_text(text)
