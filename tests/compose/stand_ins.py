"""Stand-ins for the Python, Postgres and Redis images, for an engine that can pull nothing."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from nodelife.local.binaries import Package, cache_dir, program_of, programs

ROOT = Path(__file__).parents[2]
PYTHON = Package("python", "3.15")
IMAGES = {"python": f"python:{PYTHON.version}-slim", "postgres": "postgres:18", "redis": "redis:8"}


def gather(context: Path) -> None:
    """Fill a build context. This is the only step that needs the network."""
    shutil.copytree(Path(__file__).parent / "stand-ins", context)
    shutil.copytree(_prefix("postgres"), context / "postgres", symlinks=True)
    shutil.copytree(_prefix("redis-server"), context / "redis", symlinks=True)
    shutil.copytree(_python_prefix(), context / "python", symlinks=True)
    _debian()
    # Without their markers, which pip would judge by this Python and not by the image's.
    pins = re.findall(r"^\S+==\S+", (ROOT / "deploy/requirements.txt").read_text(), re.MULTILINE)
    backend = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", context / "wheels"]
    for wanted in (["--no-deps", *pins], backend):
        subprocess.run([*download, f"--python-version={PYTHON.version}", "--only-binary=:all:", *wanted], check=True)


def build(context: Path) -> None:
    path = "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin"
    _docker("import", "--change", path, _debian(), "stand-in-base")
    for stage, tag in IMAGES.items():
        options = ["--target", stage, "--tag", tag, "--build-arg", f"POSTGRES_PREFIX={_prefix('postgres')}"]
        _docker("build", *options, "--build-arg", f"PYTHON_PREFIX={_python_prefix()}", context)


def _docker(*arguments: str | Path) -> None:
    done = subprocess.run(["docker", *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"error: cannot make the stand-in images:\n{done.stdout}{done.stderr}")


def _prefix(program: str) -> Path:
    return programs(program)[program].resolve().parents[1]


def _python_prefix() -> Path:
    return program_of(PYTHON, "python").parents[1]


def _debian() -> Path:
    """A small Debian, made once."""
    tree = cache_dir() / "bookworm.tar"
    if not tree.exists():
        draft = tree.with_name("bookworm-draft.tar")
        options = ["--quiet", "--variant=essential", "--include=ca-certificates,passwd"]
        subprocess.run(["mmdebstrap", *options, "bookworm", draft], check=True)
        draft.replace(tree)
    return tree
