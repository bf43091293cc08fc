"""`nodelife web`."""

import secrets
import signal
import socket
import sys
from typing import Annotated

from lifecycle.model.errors import NodelifeError
from nodelife.cli.common import Context, Kubeconfig, database, say, settings
from nodelife.cli.parameters import Option


def web(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on; 0 picks a free one.")] = 8080,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Serve the read-only web page, its JSON API and the metrics. Needs only the database."""
    import uvicorn

    from lifecycle.store.connections import SERVICE_LIMITS, connect
    from nodelife.web.app import create_app
    from workers.logs import set_up_logs

    given = settings()
    set_up_logs(given.log_level)
    database().dispose()
    # Without JIT, because compiling a page's queries would take longer than running them.
    options = SERVICE_LIMITS | {"default_transaction_read_only": "on", "jit": "off"}
    engine = connect(given.database_url, connections=4, settings=options)
    token = given.web_token or secrets.token_urlsafe(24)
    app = create_app(engine, token, given.metrics_token)
    with _listen(host, port) as listener:
        query = "" if given.web_token else f"?token={token}"  # a lasting token must not reach a container's log
        say(f"The web page is at http://{_reachable(host)}:{listener.getsockname()[1]}/{query}")
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises it again once it has shut down
        # No access log: the first request has the token in its URL.
        config = uvicorn.Config(
            app, log_config=None, access_log=False, server_header=False, timeout_graceful_shutdown=2
        )
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise NodelifeError(f"cannot listen on {host}:{port}: {error}. Choose another --host or --port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _reachable(host: str) -> str:
    if host in ("", "0.0.0.0", "::"):
        return "localhost"
    return f"[{host}]" if ":" in host else host
