"""The code of release 0.1.0, from the git history."""

import compileall
import subprocess
from pathlib import Path

from lifecycle.model import names
from nodelife import manifests
from nodelife.sandbox.stage import Stage
from nodelife.waiting import until

FORMAT_1 = "d568361"


def unpack(folder):
    """The environment in which a command is that of the release. None if this checkout lacks its commit."""
    archive = subprocess.run(["git", "archive", FORMAT_1], cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        return None
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    compileall.compile_dir(folder, quiet=2)
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}


def installed(stage, released):
    """Puts the release's CRDs into this stage's cluster, and returns a stage with a database of its schema."""
    old = Stage(stage.box, stage.servers, "released", schema="0002")
    stage.box.kubectl("delete", "--ignore-not-found", "validatingadmissionpolicybinding", names.ADMISSION_POLICY)
    until(lambda: not manifests.refuses_forgeries(stage.box.api), what="the policy, which the release lacks, to go")
    old.nodelife("install", env=old.env | released | {"KUBECONFIG": str(stage.box.kubeconfig)}, check=True)
    return old
