"""deploy/prepare, in a copy of its own so that the checkout's .env is left alone."""

import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def prepare(tmp_path):
    (tmp_path / "deploy").mkdir()
    script = shutil.copy(ROOT / "deploy/prepare", tmp_path / "deploy")

    def run(*args, input=""):
        return subprocess.run([script, *args], input=input, env={"PATH": os.defpath}, capture_output=True, text=True)

    return run


def kubeconfig(**user):
    return json.dumps({"clusters": [{"cluster": {"server": "https://example.com"}}], "users": [{"user": user}]})


def variables(folder):
    return dict(line.split("=", 1) for line in (folder / ".env").read_text().splitlines())


def test_each_secret_is_long_different_and_private(prepare, tmp_path):
    done = prepare("-", input=kubeconfig(token="t0ken"))
    secrets = list(variables(tmp_path).values())
    assert len(set(secrets)) == 6
    assert all(len(secret) == 48 and secret not in done.stdout + done.stderr for secret in secrets)
    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in (".env", ".secrets", ".secrets/kubeconfig")]
    assert modes == [0o600, 0o700, 0o644]


def test_a_second_run_changes_only_the_kubeconfig(prepare, tmp_path):
    (tmp_path / ".env").write_text("OWNER_PASSWORD=mine\nWEB_PORT=9000")
    prepare("-", input=kubeconfig(token="first"))
    before = variables(tmp_path)
    (tmp_path / "second").write_text(kubeconfig(token="second"))
    assert prepare(str(tmp_path / "second")).returncode == 0
    assert variables(tmp_path) == before
    assert (before["OWNER_PASSWORD"], before["WEB_PORT"]) == ("mine", "9000")
    assert "second" in (tmp_path / ".secrets/kubeconfig").read_text()


@pytest.mark.parametrize(
    ("args", "given", "complaint"),
    [
        pytest.param(["-"], kubeconfig(exec={"command": "aws"}), "calls a plugin", id="plugin"),
        pytest.param(["-"], "server: x\n    client-key: /home/me/key\n", "refers to other files", id="files"),
        pytest.param(["-"], "", "names no server", id="empty"),
        pytest.param(["missing"], "", "cannot read missing", id="missing"),
        pytest.param([], "", "nodelife is not on PATH", id="not-installed"),
    ],
)
def test_what_cannot_work_in_a_container_is_refused_in_one_line(prepare, tmp_path, args, given, complaint):
    done = prepare(*args, input=given)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert complaint in line
    assert [path.name for path in tmp_path.iterdir()] == ["deploy"]
