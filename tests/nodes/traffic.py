"""`python -m tests.nodes.traffic PORT NAME=ADDRESS…` sends requests until its input ends, then prints what was lost.

It runs in the client machine's network namespace. Each request is a new connection, and none is tried again.
"""

import json
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

RATE = 10  # a second, to each Service
CONNECT_SECONDS = 0.9  # the kernel would send a lost SYN again after 1 s, and hide the loss
ANSWER_SECONDS = 5


def request(address: str, port: int) -> str:
    """When and why the request failed, or "" if it did not."""
    began = datetime.now(UTC)
    try:
        with socket.create_connection((address, port), CONNECT_SECONDS) as connection:
            connection.settimeout(ANSWER_SECONDS)
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            with connection.makefile("rb") as stream:
                head, _, body = stream.read().partition(b"\r\n\r\n")
        if head.split()[1:2] == [b"200"] and body:
            return ""
        cause = f"answered {head[:40]!r}"
    except OSError as error:
        cause = str(error)
    return f"{began:%T.%f} {cause}"


def send(services: dict[str, str], port: int, stop: threading.Event) -> dict[str, list[str]]:
    """Keeps to the clock whatever the answers do, so that an outage costs as many requests as it lasts."""
    sent = {name: [] for name in services}
    with ThreadPoolExecutor(len(services) * RATE * (ANSWER_SECONDS + 1)) as pool:
        due = time.monotonic()
        while not stop.wait(due - time.monotonic()):
            for name, address in services.items():
                sent[name].append(pool.submit(request, address, port))
            due += 1 / RATE
    return {name: [one.result() for one in requests] for name, requests in sent.items()}


def main(port: int, services: dict[str, str]) -> None:
    stop = threading.Event()
    threading.Thread(target=lambda: (sys.stdin.read(), stop.set()), daemon=True).start()
    deadline = time.monotonic() + 30
    while failures := [failure for address in services.values() if (failure := request(address, port))]:
        if time.monotonic() > deadline:
            sys.exit(f"error: a Service never answered: {failures[0]}")
        time.sleep(1 / RATE)
    print("started", flush=True)
    print(json.dumps(send(services, port, stop)))


if __name__ == "__main__":
    main(int(sys.argv[1]), dict(pair.split("=") for pair in sys.argv[2:]))
