"""`nodelife completion`, and the names that it completes."""

from contextlib import suppress
from enum import StrEnum
from typing import Annotated

import click

from lifecycle.model.errors import NodelifeError
from nodelife.cli.common import cluster
from nodelife.cli.parameters import Argument

VARIABLE = "_NODELIFE_COMPLETE"
LOOK_UP_SECONDS = 2


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"
    POWERSHELL = "powershell"


def completion(shell: Annotated[Shell, Argument()]) -> None:
    """Print a script that completes commands, options and nodes. Load it with: source <(nodelife completion bash)"""
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None, "click knows each of these shells"
    print(script(click.get_current_context().find_root().command, {}, "nodelife", VARIABLE).source())


def node_names(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    from lifecycle.kube import deadlines, paths
    from lifecycle.model.objects import Object

    with suppress(NodelifeError), deadlines.within(LOOK_UP_SECONDS):
        nodes = cluster(ctx.params.get("kubeconfig"), ctx.params.get("context")).cached_items(paths.NODES, Object)
        return [node.name for node in nodes if node.name.startswith(incomplete)]
    return []
