"""The nodes and the holder that a command's arguments name."""

import os
from datetime import timedelta
from typing import Annotated

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.node_workloads import in_parallel
from lifecycle.kube.users import user_name
from lifecycle.model import text
from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.objects import Node
from lifecycle.model.selector import Selector, parse_selector
from lifecycle.model.settings import read_settings
from nodelife.cli.completion import node_names
from nodelife.cli.parameters import Argument, Option

NodeNames = Annotated[list[str] | None, Argument(metavar="NODE...", shell_complete=node_names)]
NodeSelector = Annotated[str, Option("--selector", "-l", help="Choose the nodes by label.")]
Holder = Annotated[str, Option(help="Who asks. By default NODELIFE_HOLDER, else your Kubernetes user name.")]
Reason = Annotated[str, Option(help="Why, for the status and the audit trail.")]
NoWait = Annotated[bool, Option("--no-wait", help="Leave the request, and do not follow it.")]


def object_name(given: str) -> str:
    """Kubernetes names are lower case, and `kubectl get -o name` puts the kind before them."""
    if not (name := given.strip().lower().rpartition("/")[2]):
        raise UsageError(f"{given!r} is not a name")
    return name


def read_selector(given: str) -> Selector:
    try:
        return parse_selector(given)
    except ValueError as error:
        raise UsageError(str(error)) from error


def read_duration(given: str, option: str) -> timedelta:
    try:
        return text.duration(given)
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from error


def all_nodes(api: Api, selector: Selector | None = None) -> list[Node]:
    query = {"labelSelector": str(selector)} if selector and not selector.is_empty else {}
    return api.items(paths.NODES, Node, query)


def find_nodes(api: Api, given: list[str] | None, selector: str = "") -> list[Node]:
    """All of them, in the order given, or an error before anything is written."""
    if bool(given) == bool(selector.strip()):
        raise UsageError("name the nodes, or choose them with -l, but not both")
    if not given:
        if not (selected := all_nodes(api, read_selector(selector))):
            raise NodelifeError(f"no node matches {selector}. See `kubectl get nodes --show-labels`")
        return selected
    wanted = list(dict.fromkeys(map(object_name, given)))
    found = in_parallel(lambda name: api.find(paths.of(paths.NODES, name), Node), wanted)
    if missing := [name for name, node in zip(wanted, found, strict=True) if node is None]:
        raise NodelifeError(f"no node named {text.join_truncated(missing, 10)} in {api.host}. See `kubectl get nodes`")
    return [node for node in found if node]


def holder_name(api: Api, given: str) -> str:
    if name := given.strip() or read_settings(os.environ).holder or user_name(api):
        return name
    raise NodelifeError("the cluster does not say who you are. Pass --holder NAME")
