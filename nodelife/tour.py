"""The demo. Every step runs the real command against a real control plane, and fails if the outcome is wrong."""

import shlex
import sys

from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from nodelife.cli.common import say
from nodelife.cli.up import supervise
from nodelife.local.binaries import programs
from nodelife.local.files import write_private
from nodelife.local.processes import free_port
from nodelife.sandbox.machines import Machines
from nodelife.sandbox.readiness import Readiness
from nodelife.sandbox.stage import Stage, staged
from nodelife.waiting import until

GROUP = "workers"
NODES = [f"n{number}" for number in range(1, 7)]
FEWEST_READY = {"checkout": 1, "db": 2, "web": 7}


def _heading(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n== {text}", flush=True)


def _run(stage: Stage, *arguments: str, expect: int = 0) -> None:
    command = shlex.join(["nodelife", *arguments])
    say(f"\n$ {command}")
    if (code := stage.nodelife(*arguments, capture_output=False).returncode) != expect:
        raise NodelifeError(f"the demo expected exit code {expect} from `{command}`, and got {code}")


def _run_and_watch(stage: Stage, *arguments: str) -> None:
    with Readiness(stage.box.api, "shop") as seen:
        _run(stage, *arguments)
    say(f"\nThe fewest Ready pods at any moment: {', '.join(f'{app} {seen.fewest[app]}' for app in FEWEST_READY)}.")
    if any(seen.fewest[app] < fewest for app, fewest in FEWEST_READY.items()):
        raise NodelifeError("the demo saw a service go below its limit")


def run_tour(*, keep: bool) -> None:
    say("Starting etcd, the Kubernetes control plane, Postgres and Redis. Only kubelets and machines are simulated.")
    with staged() as stage, Machines(stage.box, reboot_seconds=1) as machines:
        box = stage.box
        box.add_nodes(NODES[:2], labels={"pool": GROUP, names.ZONE: "zone-a"}, kernel_version="6.12.1")
        box.add_namespace("shop")
        box.add_deployment("shop", "web", 8, start=0.6, stop=0.3)
        box.add_budget("shop", "web", max_unavailable=1)
        on_n1 = {
            "weight": 100,
            "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]},
        }
        placement = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [on_n1]}}}
        box.add_deployment("shop", "checkout", 1, start=0.6, stop=0.3, pod_spec=placement)
        box.add_statefulset("shop", "db", 3, start=0.6, stop=0.3, pod_spec=placement)
        with stage.service(web_port=free_port() if keep else None) as service:
            box.wait_ready("shop")
            box.add_nodes(NODES[2:], labels={"pool": GROUP, names.ZONE: "zone-b"}, kernel_version="6.12.1")
            try:
                _drain(stage)
                _blocked_drain(stage)
                _preservation_and_termination(stage, machines)
                _rollout(stage, machines)
            except TimeoutError as error:
                raise NodelifeError(f"the demo {error}") from error
            if keep:
                _explain_how_to_join(stage, service.link)
                supervise(service)
    say("\nThe demo is over, and its cluster is gone. `nodelife up` runs the same service on your own.")


def _drain(stage: Stage) -> None:
    _heading("A drain keeps every service up, though checkout has one replica, and neither it nor db has a budget")
    _run(stage, "plan", "n1")
    _run_and_watch(stage, "drain", "n1", "--reason", "disk swap")
    _run(stage, "status")
    _run(stage, "uncordon", "n1")
    _run(stage, "audit", "--node", "n1")


def _blocked_drain(stage: Stage) -> None:
    _heading("A blocked drain says why, before it evicts anything")
    stage.box.add_pod("shop", "debug-shell", "n2")
    stage.box.wait_ready("shop")
    _run(stage, "plan", "n2", expect=1)
    _run(stage, "drain", "n2", expect=1)
    _run(stage, "drain", "n2", "--force")
    _run(stage, "uncordon", "n2")


def _preservation_and_termination(stage: Stage, machines: Machines) -> None:
    _heading("A node fails, is preserved for diagnosis, and recovers")
    spec = {
        "health": {"timeout": "1s", "repair": True},
        "preservation": {"autoPreserveMax": 1},
        "rollout": {"maxUnavailable": 2},
        "provider": {"webhook": {"url": machines.url}},
    }
    stage.add_group(GROUP, spec)
    stage.wait_for("n3", names.UP_TO_DATE)
    say("The nodes are now a NodeGroup. The disk of n3 turns read-only.")
    stage.box.set_condition("n3", "ReadonlyFilesystem", True, "FilesystemIsReadOnly")
    stage.wait_for("n3", names.PRESERVED)
    stage.wait_for("n3", names.DRAINED)
    _run(stage, "status", "n3")
    say("\nThe disk is repaired.")
    stage.box.set_condition("n3", "ReadonlyFilesystem", False)
    until(lambda: not (stage.box.node("n3") or {})["spec"].get("unschedulable"), what="n3 to be uncordoned")
    _run(stage, "audit", "--node", "n3", "--action", "health")

    _heading("A node is terminated")
    _run(stage, "terminate", "n6", "--yes")
    until(lambda: stage.box.node("n6") is None, what="n6 to go")
    stage.wait_idle()
    _run(stage, "audit", "--node", "n6", "--action", "phase")


def _rollout(stage: Stage, machines: Machines) -> None:
    _heading("A rolling update to a new kernel")
    machines.node_info = {"kernel_version": "6.12.9"}
    stage.box.kubectl(
        "patch", "nodegroup", GROUP, "--type=merge", "-p", '{"spec":{"upToDate":{"kernelVersion":"6.12.9"}}}'
    )
    stage.box.wait_ready("shop")
    _run(stage, "plan", "--group", GROUP)
    _run_and_watch(stage, "roll", GROUP)
    _run(stage, "status")


def _explain_how_to_join(stage: Stage, link: str) -> None:
    wanted = ("KUBECONFIG", "NODELIFE_DATABASE_URL", "NODELIFE_BROKER_URL")
    folders = f"{programs('kubectl')['kubectl'].parent}:{sys.prefix}/bin"
    lines = [
        *(f"export {name}={shlex.quote(stage.env[name])}" for name in wanted),
        f"export PATH={shlex.quote(folders)}:$PATH",
    ]
    script = write_private(stage.servers.folder.parent / "env", "\n".join(lines) + "\n")
    _heading("The sandbox stays up until Ctrl-C")
    say(f"Web page: {link}\nTo point kubectl and nodelife at it, in another terminal:\n  source {script}")
