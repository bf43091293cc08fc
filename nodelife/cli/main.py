"""The `nodelife` command."""

import gc
import importlib
import os
import re
import sys
from typing import Annotated

import typer

from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.text import printable
from nodelife.cli.commands import COMMANDS

_CLUSTER_OPTIONS = ("--context", "--kubeconfig")
_KUBECTL_SWITCHES = "force|ignore-daemonsets|delete-emptydir-data|disable-eviction|dry-run"


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"nodelife {version('nodelife')}")
        raise typer.Exit


def _about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Take Kubernetes nodes out of service and back, and remember what happened to them.

    --context and --kubeconfig may come before or after the command.
    """


def build(wanted: str | None) -> typer.Typer:
    """Load only the command that was asked for: start-up counts toward every drain."""
    app = typer.Typer(
        callback=_about,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog="Example: nodelife drain n1 --local",
    )
    is_known = any(wanted in commands for commands in COMMANDS.values())
    for section, commands in COMMANDS.items():
        for name, (module, example) in commands.items():
            if name == wanted or not is_known:
                function = getattr(importlib.import_module(f"nodelife.cli.{module}"), name.replace("-", "_"))
                app.command(name, rich_help_panel=section, epilog=f"Example: nodelife {name} {example}")(function)
    return app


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
        arguments = _with_command_first([_as_switch(argument) for argument in sys.argv[1:]])
        if "_NODELIFE_COMPLETE" in os.environ:
            from typer.completion import completion_init  # type: ignore[attr-defined]

            completion_init()
        gc.disable()  # imports leave little garbage, and looking for it slows both the start and the exit
        app = build(arguments[0] if arguments else None)
        gc.freeze()
        gc.enable()
        app(arguments, prog_name="nodelife")
    except NodelifeError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:  # while the command was still being imported
        sys.exit(130)
    except BrokenPipeError:  # as with `| head`; Python would report it again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
