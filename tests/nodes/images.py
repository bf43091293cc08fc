"""The nodes can pull nothing, so they import one image, made of Debian's static busybox, under two names."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
from pathlib import Path

BUSYBOX = "docker.io/library/busybox:1.37"  # what deploy/examples/reboot-group.yaml runs
PAUSE = "localhost/pause:1"  # as in files/containerd.toml
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def write_archive(path: Path, busybox: Path) -> None:
    """In the format of `docker save`."""
    layer = _layer(busybox)
    config = {
        "os": "linux",
        "architecture": ARCHITECTURES[platform.machine()],
        "config": {"Env": ["PATH=/bin:/usr/bin"], "Cmd": ["sleep", "inf"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [BUSYBOX, PAUSE]}]
    with tarfile.open(path, "w") as archive:
        _add_file(archive, "layer.tar", layer)
        _add_file(archive, "config.json", json.dumps(config).encode())
        _add_file(archive, "manifest.json", json.dumps(manifest).encode())


def _layer(busybox: Path) -> bytes:
    applets = set(subprocess.check_output([busybox, "--list"], text=True).split())
    with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as archive:
        _add_file(archive, "bin/busybox", busybox.read_bytes())
        for applet in sorted(applets - {"busybox"}):
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
    return layer.getvalue()


def _add_file(archive: tarfile.TarFile, name: str, data: bytes) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(data), 0o755
    archive.addfile(entry, io.BytesIO(data))
