"""A real Prometheus whose one alert fires while a test says so, and an endpoint that answers as it is told."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import urllib3
import yaml

from nodelife.local.processes import LOOPBACK, Process, free_port, listening
from nodelife.waiting import until

FIRING = 'ALERTS{alertstate="firing",severity="critical"}'


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(dict(self.headers))
        self.server.is_answering.wait(30)
        self.send_response(self.server.code)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(self.server.body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def endpoint(code=200, body=""):
    with ThreadingHTTPServer((LOOPBACK, 0), _Handler) as server:
        server.code, server.body, server.requests, server.is_answering = code, body, [], threading.Event()
        server.url = f"http://{LOOPBACK}:{server.server_port}"
        server.is_answering.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.is_answering.set()
            server.shutdown()


@contextmanager
def prometheus(folder):
    folder.mkdir()
    port = free_port()
    url = f"http://{LOOPBACK}:{port}"

    def is_firing():
        return bool(urllib3.request("GET", f"{url}/api/v1/query", fields={"query": FIRING}).json()["data"]["result"])

    def set_alert(wanted):
        exporter.body = f"disk_failing {int(wanted)}\n"
        until(lambda: is_firing() == wanted, 60, "the alert to change")

    with endpoint(body="disk_failing 0\n") as exporter:
        rule = {"alert": "DiskFailing", "expr": "disk_failing > 0", "labels": {"severity": "critical"}}
        (folder / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "disks", "rules": [rule]}]}))
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [
                {"job_name": "disks", "static_configs": [{"targets": [exporter.url.partition("//")[2]]}]}
            ],
        }
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        flags = [f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"]
        command = ["prometheus", *flags, f"--web.listen-address={LOOPBACK}:{port}"]

        def is_ready():
            return listening(port) and urllib3.request("GET", f"{url}/-/ready").status == 200

        with Process("prometheus", command, log=folder / "log", ready=is_ready):
            yield SimpleNamespace(url=url, set_alert=set_alert)
