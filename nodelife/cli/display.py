"""Live progress: a bar on a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from lifecycle.model.text import printable, printable_lines
from nodelife.cli.common import say


class Lines:
    """Prints each state once."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._said: dict[str, str] = {}

    def show(self, subject: str, text: str, done: int = 0, total: int = 0) -> None:
        self.tell(subject, text)

    def tell(self, subject: str, text: str) -> None:
        """Something that stays on the screen."""
        if self._said.get(subject) != text:
            self._said[subject] = text
            self._print(f"{subject}: {text}".replace("\n", "\n  "))

    def _print(self, text: str) -> None:
        say(text, error=self._quiet)


class Bars(Lines):
    def __init__(self) -> None:
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
        from rich.table import Column

        super().__init__()
        self.progress = Progress(
            TextColumn("{task.description}", markup=False, style="bold"),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[text]}", markup=False, table_column=Column(no_wrap=False, overflow="fold")),
            transient=True,
        )
        self._tasks: dict[str, TaskID] = {}

    def show(self, subject: str, text: str, done: int = 0, total: int = 0) -> None:
        if subject not in self._tasks:
            self._tasks[subject] = self.progress.add_task(printable(subject), text="", total=None)
        self.progress.update(self._tasks[subject], completed=done, total=total or None, text=printable_lines(text))

    def tell(self, subject: str, text: str) -> None:
        if subject in self._tasks:
            self.progress.remove_task(self._tasks.pop(subject))
        super().tell(subject, text)

    def _print(self, text: str) -> None:
        self.progress.console.print(printable_lines(text), markup=False, highlight=False, emoji=False)


@contextmanager
def display(*, quiet: bool = False) -> Iterator[Lines]:
    """With `quiet`, stdout is kept for the result."""
    if quiet or not sys.stdout.isatty():
        yield Lines(quiet=quiet)
        return
    bars = Bars()
    with bars.progress:
        yield bars
