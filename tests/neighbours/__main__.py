"""`python -m tests.neighbours [PYTEST OPTIONS]` runs these tests beside the real programs, with no route out."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from nodelife.local.binaries import programs
from tests.neighbours.programs import SETTINGS
from tests.nodes import namespaces

if os.getpid() == 1:
    namespaces.prepare(hidden=[])
    env = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    sys.exit(subprocess.run([sys.executable, "-m", "pytest", "tests/neighbours", *sys.argv[2:]], env=env).returncode)
if missing := [name for name in SETTINGS if not os.environ.get(name)]:
    sys.exit(f"error: set {', '.join(missing)}; docs/neighbours.md says to what")
if obstacle := namespaces.obstacle(["ip"], "iproute2 util-linux"):
    sys.exit(f"error: no network namespace can be made here: {obstacle}")
programs("etcd", "kube-apiserver", "kubectl", "postgres", "redis-server")
with tempfile.TemporaryDirectory(prefix="nodelife-neighbours-") as folder:
    sys.exit(namespaces.run("tests.neighbours", Path(folder), sys.argv[1:]))
