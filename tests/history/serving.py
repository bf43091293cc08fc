"""Serves the web application from a thread of the test."""

import socket
import threading
from contextlib import contextmanager

import urllib3
import uvicorn

from nodelife.web.app import create_app

TOKEN = "the-token"


@contextmanager
def serving(engine, metrics_token=""):
    server = uvicorn.Server(uvicorn.Config(create_app(engine, TOKEN, metrics_token), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def fetch(url, *, token=TOKEN, method="GET", **headers):
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    return urllib3.request(method, url, headers={"Connection": "close", **headers}, redirect=False, timeout=20)
