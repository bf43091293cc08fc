"""An HTTP endpoint that sends a byte of its answer now and then, and finishes it only once `is_mended`."""

import select
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from nodelife.local.processes import LOOPBACK


class Dripping(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self):
        super().__init__((LOOPBACK, 0), _Handler)
        self.host = f"{LOOPBACK}:{self.server_address[1]}"
        self.url = f"http://{self.host}/"
        self.calls = self.given_up = 0
        self.lock, self.is_mended = threading.Lock(), False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_mended = True
        self.shutdown()
        self.server_close()


class _Handler(BaseRequestHandler):
    def handle(self):
        with self.server.lock:
            self.server.calls += 1
        with suppress(OSError):
            self.request.sendall(b"HTTP/1.1 200 OK\r\nX-Wait: ")
            while not self.server.is_mended:
                if select.select([self.request], [], [], 0.1)[0] and not self.request.recv(1 << 16):
                    break
                self.request.sendall(b".")
            self.request.sendall(b"\r\nContent-Length: 0\r\n\r\n")
            while self.request.recv(1 << 16):
                pass
        with self.server.lock:
            self.server.given_up += 1
