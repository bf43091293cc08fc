"""How other commands find the servers of a running `nodelife up`. Standard library only, to import quickly."""

import fcntl
import json
import os
from pathlib import Path

LOCK_FILE = "lock"
URLS_FILE = "urls.json"


def data_dir() -> Path:
    if folder := os.environ.get("NODELIFE_DATA_DIR"):
        return Path(folder).expanduser().absolute()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "nodelife"


def has_history() -> bool:
    """Whether `nodelife up` or --local has ever run here."""
    return (data_dir() / "postgres").exists()


def running_urls(folder: Path | None = None) -> tuple[str, str] | None:
    """The database and broker URLs of the private servers in `folder` (by default `data_dir()`), if they are up."""
    folder = folder or data_dir()
    try:
        if not _locked(folder / LOCK_FILE):  # the URLs outlive a killed owner; its lock does not
            return None
        urls = json.loads((folder / URLS_FILE).read_text())
    except OSError:
        return None
    return urls["database"], urls["broker"]


def _locked(path: Path) -> bool:
    with path.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
