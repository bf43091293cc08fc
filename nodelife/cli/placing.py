"""Placing a hold of either kind, and withdrawing one that no service will act on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.node_workloads import in_parallel
from lifecycle.kube.nodes import annotate, read_node
from lifecycle.kube.users import user_name
from lifecycle.model import limits
from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.holds import is_hold, read_hold, read_holds
from lifecycle.model.marks import marks_to_show
from lifecycle.model.objects import Node
from lifecycle.model.signatures import signed
from lifecycle.model.text import digest, join_truncated, slug
from nodelife.cli.common import say
from nodelife.cli.following import FailingError, NoServiceError
from nodelife.cli.serving import require_service
from nodelife.cli.shields import warn_of_neighbours


def request_value(api: Api, holder: str, reason: str, fields: Mapping[str, Any]) -> str:
    given = {"reason": reason.strip(), "holder": "" if slug(holder) == holder else holder}
    return signed(user_name(api), {name: value for name, value in given.items() if value} | dict(fields))


def place(api: Api, nodes: Sequence[Node], key: str, values: Sequence[str]) -> list[Node]:
    """Every request is checked before the first is written."""
    for node, value in zip(nodes, values, strict=True):
        if (hold := read_hold(key, value)).problem:
            raise UsageError(hold.problem.removesuffix(". Correct the annotation or remove it"))
        is_held = is_hold(key, node.annotations.get(key))
        if hold.at and is_held and read_hold(key, node.annotations[key]).has_begun(api.present()):
            raise NodelifeError(
                f"{hold.holder} holds {node.name} now, and this would end that hold. Use another --holder"
            )
        if not is_held and len(read_holds(node.annotations)) >= limits.HOLDERS:
            raise NodelifeError(f"{node.name} already has {limits.HOLDERS} holders, the limit. Release some first")
    warn_of_neighbours(nodes)
    return in_parallel(lambda one: annotate(api, paths.NODES, one[0], {key: one[1]}), zip(nodes, values, strict=True))


@contextmanager
def standing(
    api: Api, nodes: Sequence[Node], key: str, values: Sequence[str], *, is_local: bool
) -> Iterator[list[Node]]:
    """Places requests to follow. One that nobody is left to serve is withdrawn, or it would strike long afterwards."""
    require_service(api, is_local=is_local)
    requests = _Requests(api, nodes, key, values, is_local)
    try:
        yield place(api, nodes, key, values)
    except NodelifeError as error:
        if is_local or isinstance(error, NoServiceError):
            raise requests.withdraw_after(error) from None
        if isinstance(error, FailingError):
            raise NodelifeError(f"{error}. It stands until `nodelife uncordon` withdraws it") from None
        raise
    except KeyboardInterrupt:
        if (unserved := requests.unserved(placed := requests.placed())) != placed:  # a service is at work
            raise
        requests.withdraw_and_say_so(unserved)
        raise SystemExit(130) from None
    except BaseException:
        if is_local:
            requests.withdraw_and_say_so(requests.placed())
        raise


class _Requests:
    def __init__(self, api: Api, nodes: Sequence[Node], key: str, values: Sequence[str], is_local: bool) -> None:
        self._api, self._nodes, self._key, self._is_local = api, nodes, key, is_local
        self._values = {node.uid: value for node, value in zip(nodes, values, strict=True)}

    def placed(self) -> list[Node]:
        present = in_parallel(lambda node: read_node(self._api, node.name, node.uid), self._nodes)
        return [node for node in present if node and node.annotations.get(self._key) == self._values[node.uid]]

    def unserved(self, placed: list[Node]) -> list[Node]:
        """A private service ends with this command, whatever it has picked up."""
        return [node for node in placed if self._is_local or not is_picked_up(node, self._key, self._values[node.uid])]

    def _withdraw(self, nodes: list[Node]) -> None:
        """The holder's earlier request, if they had one, stands again."""
        earlier = {node.uid: node.annotations.get(self._key) for node in self._nodes}
        in_parallel(lambda node: annotate(self._api, paths.NODES, node, {self._key: earlier[node.uid]}), nodes)

    def withdraw_and_say_so(self, nodes: list[Node]) -> None:
        self._withdraw(nodes)
        say("The request is withdrawn, as no service would go on with it.", error=True)

    def withdraw_after(self, error: NodelifeError) -> NodelifeError:
        """Returns the error to report."""
        self._withdraw(unserved := self.unserved(placed := self.placed()))
        which = "" if unserved == placed else f" for {join_truncated(node.name for node in unserved)}"
        kind = NoServiceError if isinstance(error, NoServiceError) else NodelifeError
        return kind(f"{error}, so it is withdrawn{which}") if placed else error


def is_picked_up(node: Node, key: str, value: str) -> bool:
    return marks_to_show(node).holds.get(key) == digest(value)
