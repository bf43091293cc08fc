"""A server's baseboard management controller, through sushy."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from lifecycle.kube import deadlines
from lifecycle.model.errors import NodelifeError
from lifecycle.providers import watchdog
from lifecycle.providers.guard import RefusedError

CONNECT_SECONDS, READ_SECONDS = 3, 8


class Login(NamedTuple):
    username: bytes
    password: bytes
    authorities: bytes  # PEM. If empty, the public ones


class Server:
    def __init__(self, system: Any) -> None:
        self._system = system
        self.power: str = system.power_state.value if system.power_state else "unknown"

    def allows(self, reset_type: str) -> bool:
        return any(one.value == reset_type for one in self._system.get_allowed_reset_system_values())

    def reset(self, reset_type: str) -> None:
        from sushy import ResetType

        self._system.reset_system(ResetType(reset_type))


class TurnedAwayError(NodelifeError):
    """The request has certainly done nothing. After any other error, it may have."""


@contextmanager
def connected(url: str, login: Login) -> Iterator[Server]:
    """With basic authentication, as a BMC has room for few sessions, and a worker that dies would leave one open."""
    if find_spec("sushy") is None:
        raise NodelifeError("sushy is missing; install nodelife[redfish] where the workers run")
    from sushy import connector, exceptions
    from sushy.resources.system.system import System

    address = urlsplit(url)
    with tempfile.NamedTemporaryFile() as authorities:  # requests takes them only from a file
        authorities.write(login.authorities)
        authorities.flush()
        connection = connector.Connector(
            f"https://{address.netloc}",
            verify=authorities.name if login.authorities else True,
            server_side_retries=1,  # 0 means three tries, with sleeps between
            default_request_timeout=deadlines.at_most(READ_SECONDS),
            connect_timeout=CONNECT_SECONDS,
        )
        connection.set_http_basic_auth(login.username, login.password)
        watchdog.enforced(connection._session.get_adapter(url).poolmanager)
        try:
            with closing(connection):
                yield Server(System(connection, address.path))
        except exceptions.HTTPError as error:
            raise _kind_of(error.status_code)(
                f"the BMC {address.netloc} answered {error.status_code}{_hint(error)}"
            ) from None
        except exceptions.ConnectionError as error:
            if "certificate" in str(error).lower() or "PEM" in str(error):
                remedy = "put its authority into the Secret's ca.crt, and use a name that it is for"
                raise RefusedError(f"the certificate of the BMC {address.netloc} is not trusted; {remedy}") from None
            kind = TurnedAwayError if _never_connected(error) else NodelifeError
            raise kind(f"no answer from the BMC {address.netloc}") from None
        except exceptions.SushyError, ValueError, TypeError, AttributeError:
            raise RefusedError(f"{url} is not a Redfish system that can be reset") from None


def _kind_of(status: int) -> type[NodelifeError]:
    if status in (401, 403, 404, 405):
        return RefusedError
    return TurnedAwayError if status < 500 or status == 503 else NodelifeError


def _never_connected(error: BaseException | None) -> bool:
    """sushy wraps the error of requests, which wraps that of urllib3."""
    from urllib3.exceptions import ConnectTimeoutError

    return error is not None and (isinstance(error, ConnectTimeoutError) or _never_connected(error.__context__))


def _hint(error: Any) -> str:
    if error.status_code in (401, 403):
        return "; check the username and the password"
    return f" ({str(error.detail)[:200]})" if error.detail else ""
