"""What the benchmarks share: measuring processes, and printing figures beside their goals."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from nodelife.local.processes import Process


def progress(text: str) -> None:
    print(f"  {text}", file=sys.stderr, flush=True)


def seconds_of(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    done = action()
    if isinstance(done, subprocess.CompletedProcess) and done.returncode:
        raise RuntimeError(f"{done.args} failed: {done.stdout}{done.stderr}")
    return time.perf_counter() - began


def in_turns[T](runs: int, contenders: Sequence[Callable[..., T]], *arguments: object) -> list[Sequence[T]]:
    """Each contender's results. They take turns, as the speed of a shared machine drifts by more than they differ."""
    return list(zip(*([run(*arguments) for run in contenders] for _ in range(runs)), strict=True))


def cpu_seconds(processes: Sequence[Process]) -> float:
    stats = (Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split() for process in processes)
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(process: Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


class Goals:
    """Marks each figure that misses its goal, and remembers whether any did."""

    def __init__(self) -> None:
        self.are_met = True

    def judge(self, figure: str, is_met: bool) -> str:
        self.are_met &= is_met
        return figure if is_met else f"{figure} MISSED"
