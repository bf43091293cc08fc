"""The `nodelife` command."""

import gc
import importlib
import os
import re
import sys

import typer

from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.text import printable

# Help sections, then each command's module. Its function has the command's name, with underscores.
COMMANDS = {
    "Nodes": {
        "drain": "drain",
        "plan": "plan",
        "cordon": "holds",
        "uncordon": "holds",
        "release": "release",
        "terminate": "machines",
        "preserve": "machines",
        "status": "status",
    },
    "Groups": {
        "roll": "roll",
        "approve": "groups",
        "pause": "groups",
        "resume": "groups",
        "abort": "groups",
        "retry": "groups",
    },
    "History": {
        "audit": "audit",
        "who-cordoned": "questions",
        "why-evicted": "questions",
        "operation": "questions",
        "nodes-at": "questions",
        "report": "report",
        "prune": "prune",
    },
    "Service": {
        "demo": "demo",
        "up": "up",
        "install": "install",
        "uninstall": "install",
        "migrate": "service",
        "watch": "service",
        "worker": "service",
        "web": "web",
        "take-over": "service",
        "doctor": "doctor",
        "kubeconfig": "kubeconfig",
        "health": "health",
    },
}
_KUBECTL_SWITCHES = "force|ignore-daemonsets|delete-emptydir-data|disable-eviction|dry-run"


def _about() -> None:
    """Take Kubernetes nodes out of service and back, and remember what happened to them."""


def build(wanted: str | None) -> typer.Typer:
    """Load only the command that was asked for: start-up counts toward every drain."""
    app = typer.Typer(callback=_about, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    is_known = any(wanted in commands for commands in COMMANDS.values())
    for section, commands in COMMANDS.items():
        for name, module in commands.items():
            if name == wanted or not is_known:
                function = getattr(importlib.import_module(f"nodelife.cli.{module}"), name.replace("-", "_"))
                app.command(name, rich_help_panel=section)(function)
    return app


def _as_switch(argument: str) -> str:
    """kubectl also takes its switches as --force=true and --force=false."""
    if found := re.fullmatch(rf"--({_KUBECTL_SWITCHES})=(true|false)", argument, re.IGNORECASE):
        return f"--{found[1]}" if found[2].lower() == "true" else f"--no-{found[1]}"
    if found := re.fullmatch(r"--dry-run=(client|server|none)", argument, re.IGNORECASE):
        return "--no-dry-run" if found[1].lower() == "none" else "--dry-run"
    return argument


def run() -> None:
    arguments = [_as_switch(argument) for argument in sys.argv[1:]]
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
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
