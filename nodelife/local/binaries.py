"""Finds server and tool binaries, and downloads them from conda-forge the first time they are asked for."""

import asyncio
import fcntl
import os
import shutil
import stat
import sys
from dataclasses import dataclass
from pathlib import Path

from lifecycle.model.errors import NodelifeError

CHANNEL = "conda-forge"
OFFLINE_FIX = "set NODELIFE_BIN_DIR to a folder that holds the binaries"


@dataclass(frozen=True)
class Package:
    """Each is installed in a folder of its own, so nobody downloads what they do not run."""

    name: str
    version: str = ""

    @property
    def spec(self) -> str:
        return f"{self.name} {self.version}.*" if self.version else self.name

    @property
    def folder(self) -> str:
        return f"{self.name}-{self.version}" if self.version else self.name


KUBERNETES = Package("kubernetes-server", "1.34")
POSTGRES = Package("postgresql", "18")  # stored data opens only with the major version that wrote it

PACKAGES = {
    "etcd": Package("etcd"),  # not pinned: the versions on offer differ between platforms
    "kube-apiserver": KUBERNETES,
    "kube-controller-manager": KUBERNETES,
    "kube-scheduler": KUBERNETES,
    "kubelet": KUBERNETES,
    "kube-proxy": KUBERNETES,
    "kubectl": Package("kubernetes-client", KUBERNETES.version),
    "postgres": POSTGRES,
    "initdb": POSTGRES,
    "psql": POSTGRES,
    "pg_dump": POSTGRES,
    "redis-server": Package("redis-server", "8"),
    "helm": Package("kubernetes-helm"),
    "actionlint": Package("actionlint"),
    "docker-compose": Package("docker-compose"),
}
# conda-forge's Prometheus comes without this one, so it is looked for on PATH.
NOT_PACKAGED = ("promtool",)


def programs(*names: str) -> dict[str, Path]:
    """The path of each named program. Uses the network only for one that is not in the cache yet."""
    known = [*PACKAGES, *NOT_PACKAGED]
    if unknown := [name for name in names if name not in known]:
        raise NodelifeError(f"unknown program {unknown[0]}. Choose from {', '.join(known)}")
    if folder := os.environ.get("NODELIFE_BIN_DIR"):
        fix = "Put it there, or unset NODELIFE_BIN_DIR to download it"
        return {name: _executable(Path(folder).expanduser().absolute(), name, fix) for name in names}
    return {name: program_of(PACKAGES[name], name) if name in PACKAGES else _on_path(name) for name in names}


def cache_dir() -> Path:
    if folder := os.environ.get("NODELIFE_CACHE_DIR"):
        return Path(folder).expanduser().absolute()
    if os.geteuid() == 0:
        # Root runs Postgres as an unprivileged user, who cannot enter root's home.
        return Path("/var/cache/nodelife")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nodelife"


def _executable(folder: Path, name: str, fix: str) -> Path:
    path = folder / name
    if not (os.access(path, os.X_OK) and path.is_file()):
        raise NodelifeError(f"there is no executable {name} in {folder}. {fix}")
    return path


def _on_path(name: str) -> Path:
    if not (found := shutil.which(name)):
        raise NodelifeError(f"there is no {name} on PATH. Install it with the system's package manager")
    return Path(found)


def program_of(package: Package, name: str) -> Path:
    cache = cache_dir()
    prefix = cache / package.folder
    complete = prefix / ".complete"
    try:
        if not complete.exists():
            _install(cache, package, complete)
        _refuse_if_shared(cache)
    except OSError as error:
        raise NodelifeError(f"cannot use the cache {cache}: {error.strerror}. Set NODELIFE_CACHE_DIR") from error
    return _executable(prefix / "bin", name, f"Delete {prefix} to download it again")


def _refuse_if_shared(cache: Path) -> None:
    """Whoever can write to the cache chooses what we run."""
    found = cache.stat()
    if found.st_uid not in (0, os.geteuid()) or found.st_mode & stat.S_IWOTH:
        raise NodelifeError(f"another user can write to the cache {cache}. Set NODELIFE_CACHE_DIR to a folder of yours")


def _install(cache: Path, package: Package, complete: Path) -> None:
    previous = os.umask(0o022)  # the user that runs Postgres must be able to read it, and nobody else to write it
    try:
        cache.mkdir(parents=True, exist_ok=True)
        _refuse_if_shared(cache)
        with (cache / f"{package.folder}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():  # whoever held the lock may have done the work
                asyncio.run(_download(cache, package))
                complete.touch()
    finally:
        os.umask(previous)


async def _download(cache: Path, package: Package) -> None:
    try:
        import rattler
    except ImportError as error:
        raise NodelifeError(
            f"downloading {package.name} needs the `local` extra. Run pip install 'nodelife[local]', or {OFFLINE_FIX}"
        ) from error
    print(f"Downloading {package.spec} into {cache} (first use only)", file=sys.stderr, flush=True)
    try:
        records = await rattler.solve(
            [CHANNEL],
            [package.spec],
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, cache / package.folder, cache_dir=cache / "packages", show_progress=sys.stderr.isatty()
        )
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise NodelifeError(
            f"cannot download {package.spec} from {CHANNEL}: {cause}. Check the network, or {OFFLINE_FIX}"
        ) from error
