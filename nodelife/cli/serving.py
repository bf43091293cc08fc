"""Who serves a request: the cluster's service, or with --local one that this command runs."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import click

from lifecycle.kube import lease
from lifecycle.kube.api import Api
from lifecycle.kube.errors import ApiError
from lifecycle.model.errors import NodelifeError, UsageError
from lifecycle.model.objects import Node
from nodelife.cli.common import say
from nodelife.cli.following import NoServiceError
from nodelife.cli.parameters import Option

Local = Annotated[bool, Option("--local", help="Run a private service for as long as this command lasts.")]

_DEPLOYED = (
    "A service has claimed this cluster, so `nodelife doctor` tells what is wrong with it. If it was `nodelife up` "
    "on this machine, add --local. If it is gone for good, `nodelife up --take-over` takes its place"
)
_BORROWED = (
    "another command with --local is serving this cluster. Try again when it has ended, "
    f"or {lease.BORROWED_SECONDS} s after it was killed"
)
_NONE = "Add --local to run one for as long as this command lasts, or start one with `nodelife up`"


def _lease(api: Api) -> lease.LeaseSpec | None:
    """None if the user may not know."""
    try:
        found = api.find(lease.PATH, lease.Lease)
    except ApiError as error:
        if error.code != 403:
            raise
        return None
    return found.spec if found and found.spec.holder_at(api.present()) else lease.LeaseSpec()


def require_service(api: Api, *, is_local: bool) -> None:
    """Every service that acts has the Lease, so without one there is no need to wait and see."""
    if (spec := _lease(api)) and not spec.holder_identity:
        raise NoServiceError("no nodelife service acts on this cluster")
    if spec and spec.is_borrowed and not is_local:
        raise NodelifeError(_BORROWED)


def refuse_later(local: bool, **options: object) -> None:
    if local and (given := [f"--{name.strip('_').replace('_', '-')}" for name, value in options.items() if value]):
        raise UsageError(f"--local ends with this command, so it cannot be used with {given[0]}")


def served[T](
    request: Callable[[bool], T],
    api: Api,
    nodes: Sequence[Node],
    kubeconfig: str | None,
    *,
    local: bool,
    lasts: bool = False,
) -> T:
    """`request` is told whether the service is this command's own. If it `lasts`, that would not do."""
    if not local:
        try:
            return request(False)
        except NoServiceError as error:
            is_claimed = bool((spec := _lease(api)) and spec.holder_identity)
            if lasts or is_claimed or not (sys.stdin.isatty() and sys.stderr.isatty()):
                advice = _DEPLOYED if is_claimed else "Start one with `nodelife up`" if lasts else _NONE
                raise NodelifeError(f"{error}. {advice}") from None
            say(f"{str(error)[0].upper()}{str(error)[1:]}.", error=True)
            click.confirm("Run one here for as long as this command lasts (--local)?", abort=True, err=True)
    return _locally(request, api, nodes, kubeconfig)


def _locally[T](request: Callable[[bool], T], api: Api, nodes: Sequence[Node], kubeconfig: str | None) -> T:
    from nodelife.cli.up import until_interrupted
    from nodelife.local.discovery import has_history, running_urls
    from nodelife.local.one_command import serving

    spec = _lease(api) or lease.LeaseSpec()
    if spec.is_borrowed:
        raise NodelifeError(_BORROWED)
    # The Lease may be that of a `nodelife up` that has stopped here, and only its database knows.
    if not spec.holder_identity or (has_history() and not running_urls()):
        with until_interrupted(), serving(api, kubeconfig, [node.name for node in nodes]) as is_own:
            if is_own:
                say("Running a private service. `nodelife audit` shows its history, also afterwards.", error=True)
                return request(True)
    say("Another service has claimed this cluster, so that one gets the request.", error=True)
    return served(request, api, nodes, kubeconfig, local=False)
