"""The `nodelife` command."""

import gc
import importlib
import os
import re
import sys

import click

from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.text import printable
from nodelife.cli.commands import COMMANDS
from nodelife.cli.parameters import command_of

_CLUSTER_OPTIONS = ("--context", "--kubeconfig")
_KUBECTL_SWITCHES = "force|ignore-daemonsets|delete-emptydir-data|disable-eviction|dry-run"


class Commands(click.Group):
    """Loads only the command that was asked for: start-up counts toward every drain."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1
            sys.exit(130)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module, example in (section[cmd_name] for section in COMMANDS.values() if cmd_name in section):
            gc.disable()  # imports leave little garbage, and looking for it slows both the start and the exit
            function = getattr(importlib.import_module(f"nodelife.cli.{module}"), cmd_name.replace("-", "_"))
            gc.freeze()
            gc.enable()
            return command_of(function, cmd_name, f"Example: nodelife {cmd_name} {example}")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in section))
            with formatter.section(title):
                formatter.write_dl([(str(one.name), one.get_short_help_str(200)) for one in commands])


@click.group(
    cls=Commands,
    commands={name: click.Command(name) for section in COMMANDS.values() for name in section},  # for "Did you mean"
    epilog="Example: nodelife drain n1 --local",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="nodelife", message="%(prog)s %(version)s")
def nodelife() -> None:
    """Take Kubernetes nodes out of service and back, and remember what happened to them.

    --context and --kubeconfig may come before or after the command.
    """


def _with_command_first(arguments: list[str]) -> list[str]:
    """As kubectl's users write it: `--context prod drain n1`."""
    at = 0
    while at < len(arguments) and (option := arguments[at]).partition("=")[0] in _CLUSTER_OPTIONS:
        at += 1 if "=" in option else 2
    if at and at >= len(arguments):
        raise UsageError(f"name a command, as in `nodelife {arguments[0].partition('=')[0]} NAME status`")
    return [*arguments[at : at + 1], *arguments[:at], *arguments[at + 1 :]]


def _as_switch(argument: str) -> str:
    """kubectl also takes its switches as --force=true and --force=false."""
    if found := re.fullmatch(rf"--({_KUBECTL_SWITCHES})=(true|false)", argument, re.IGNORECASE):
        return f"--{found[1]}" if found[2].lower() == "true" else f"--no-{found[1]}"
    if found := re.fullmatch(r"--dry-run=(client|server|none)", argument, re.IGNORECASE):
        return "--no-dry-run" if found[1].lower() == "none" else "--dry-run"
    return argument


def run() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        nodelife(_with_command_first([_as_switch(argument) for argument in sys.argv[1:]]), prog_name="nodelife")
    except NodelifeError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except BrokenPipeError:  # as with `| head`; Python would report it again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
