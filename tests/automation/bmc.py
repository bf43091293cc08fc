"""sushy-tools' emulator on loopback, with TLS and a password, and with its power wired to a test's machines."""

import json
import sys
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import bcrypt

from nodelife.local.processes import LOOPBACK, Process, free_port, listening
from nodelife.sandbox.credentials import Credentials

USERNAME, PASSWORD = "admin", "hush-hush"
# It takes 1 to 11 s over each change, at random.
EMULATOR = "import random; random.randint = lambda *_: {seconds}; from sushy_tools.emulator.main import main; main()"


class _Wire(BaseHTTPRequestHandler):
    """The emulator reports each change here before it shows it."""

    def do_PUT(self):
        system = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.on_change(system)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def emulated(folder, nodes, switch=lambda node, is_on: None, seconds=1):
    folder.mkdir()
    credentials, port, ids = Credentials(folder), free_port(), {node: str(uuid.uuid4()) for node in nodes}
    bmc = SimpleNamespace(
        systems={node: f"https://{LOOPBACK}:{port}/redfish/v1/Systems/{ids[node]}" for node in nodes},
        login={"username": USERNAME, "password": PASSWORD + "\n", "ca.crt": credentials.certificate.read_text()},
        commands=[],  # as node and power state
        power=dict.fromkeys(nodes, "On"),
    )

    def on_change(system):
        node, pending = system["name"], system.get("pending_power")
        bmc.commands += [(node, pending["power_state"])] if pending else []
        if bmc.power[node] != system["power_state"]:
            switch(node, system["power_state"] == "On")
            bmc.power[node] = system["power_state"]

    with ThreadingHTTPServer((LOOPBACK, 0), _Wire) as wire:
        wire.on_change = on_change
        threading.Thread(target=wire.serve_forever, args=(0.01,), daemon=True).start()
        (folder / "users").write_bytes(
            b"%s:%s\n" % (USERNAME.encode(), bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)))
        )
        systems = [
            {"uuid": ids[node], "name": node, "power_state": "On", "external_notifier": True, "nics": []}
            for node in nodes
        ]
        settings = {
            "SUSHY_EMULATOR_FAKE_SYSTEMS": systems,
            "SUSHY_EMULATOR_STATE_DIR": str(folder),
            "SUSHY_EMULATOR_AUTH_FILE": str(folder / "users"),
            "EXTERNAL_NOTIFICATION_URL": f"http://{LOOPBACK}:{wire.server_port}",
        }
        (folder / "config").write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))
        command = [sys.executable, "-c", EMULATOR.format(seconds=seconds), "--fake", f"--config={folder}/config"]
        command += [f"--interface={LOOPBACK}", f"--port={port}"]
        command += [f"--ssl-certificate={credentials.certificate}", f"--ssl-key={credentials.key}"]
        try:
            with Process("bmc", command, log=folder / "log", ready=lambda: listening(port)) as bmc.process:
                yield bmc
        finally:
            wire.shutdown()
