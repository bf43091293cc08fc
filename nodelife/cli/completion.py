"""`nodelife completion`, and the names that it completes."""

from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import typer

from lifecycle.model.errors import NodelifeError
from nodelife.cli.common import cluster

VARIABLE = "_NODELIFE_COMPLETE"
LOOK_UP_SECONDS = 2


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"
    POWERSHELL = "powershell"


def completion(shell: Annotated[Shell, typer.Argument(case_sensitive=False, show_default=False)]) -> None:
    """Print a script that completes commands, options and nodes. Load it with: source <(nodelife completion bash)"""
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    print(get_completion_script(prog_name="nodelife", complete_var=VARIABLE, shell=shell))


def node_names(ctx: typer.Context, incomplete: str) -> list[str]:
    from lifecycle.kube import deadlines, paths
    from lifecycle.model.objects import Object

    with suppress(NodelifeError), deadlines.within(LOOK_UP_SECONDS):
        nodes = cluster(ctx.params.get("kubeconfig"), ctx.params.get("context")).cached_items(paths.NODES, Object)
        return [node.name for node in nodes if node.name.startswith(incomplete)]
    return []
