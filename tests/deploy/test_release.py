"""The release workflow, and what it builds."""

import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

from nodelife.local.binaries import programs

ROOT = Path(__file__).parents[2]


def test_the_workflow_passes_actionlint():
    command = [programs("actionlint")["actionlint"], ".github/workflows/release.yaml"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_wheel_has_every_file_of_the_packages(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True
    )
    files = (file for package in ("nodelife", "lifecycle", "workers") for file in (ROOT / package).rglob("*.*"))
    wanted = {str(file.relative_to(ROOT)) for file in files if file.suffix != ".pyc"}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert wanted | {"lifecycle/store/migrations/env.py"} <= set(wheel.namelist())


def test_the_packaged_chart_has_the_alerts(tmp_path):
    command = [programs("helm")["helm"], "package", ROOT / "deploy/helm/nodelife", "--destination", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    with tarfile.open(next(tmp_path.glob("*.tgz"))) as chart:
        assert (
            chart.extractfile("nodelife/files/alerts.yaml").read()
            == (ROOT / "deploy/prometheus/alerts.yaml").read_bytes()
        )
