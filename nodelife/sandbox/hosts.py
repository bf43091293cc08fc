"""What the simulated kubelet must know and no Kubernetes object says, as files that it shares with the sandbox.

Unlike a watch event, a file cannot reach the kubelet too late.
"""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Host:
    is_up: bool = True
    is_missed: bool = False  # it is down, and has been for long enough that its pods are marked unready
    boot: str = ""  # the empty string until its first reboot
    can_pull: bool = True


class Hosts:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def of(self, node: str, namespace: str) -> Host:
        down, boot, no_pulls = map(self._read, (f"down:{node}", f"boot:{node}", f"no-pulls:{namespace}"))
        return Host(down is None, down == "missed", boot or "", no_pulls is None)

    def set_up(self, node: str) -> bool:
        """Returns whether it was down."""
        was_down = self._read(f"down:{node}") is not None
        self._write(f"down:{node}", None)
        return was_down

    def set_down(self, node: str, *, is_missed: bool) -> None:
        self._write(f"down:{node}", "missed" if is_missed else "unnoticed")

    def set_boot(self, node: str, boot: str) -> None:
        self._write(f"boot:{node}", boot)

    def set_pulls(self, namespace: str, *, work: bool) -> None:
        self._write(f"no-pulls:{namespace}", None if work else "")

    def _path(self, name: str) -> Path:
        return self._folder / name[:240]

    def _read(self, name: str) -> str | None:
        try:
            return self._path(name).read_text()
        except FileNotFoundError:
            return None

    def _write(self, name: str, text: str | None) -> None:
        if text is None:
            self._path(name).unlink(missing_ok=True)
        else:
            (draft := self._path(f".{name}")).write_text(text)
            draft.replace(self._path(name))
