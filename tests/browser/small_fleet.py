"""A small fleet under the real service: a rollout under way, a drain that is stuck, a hold and a dead node."""

from contextlib import contextmanager

from lifecycle.model import names
from nodelife.local.processes import free_port
from nodelife.sandbox.machines import Machines
from nodelife.waiting import until

ZONES = ("eu-west-1a", "eu-west-1b", "eu-west-1c")
POOLS = {"web": 9, "db": 3, "batch": 6}
QUICK_NODES, SLOW_NODES = 4, 2  # the slow ones stay down, so that the rollout is still under way when someone looks


def run(stage, *arguments):
    done = stage.nodelife(*arguments, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def small_fleet(stage):
    """Yields the running service, with its web page."""
    with Machines(stage.box, reboot_seconds=1.5) as machines:
        _add_nodes_and_pods(stage.box)
        with stage.service(workers=1, web_port=free_port()) as service:
            _add_groups(stage, machines)
            run(stage, "drain", "db-2", "--reason", "Replace the failing disk", "--no-wait")
            run(stage, "cordon", "batch-4", "--reason", "Investigating packet loss")
            stage.box.kill_node("batch-3")
            _roll(stage, machines)
            until(lambda: stage.query("SELECT FROM operations WHERE is_stuck"), 60, "the drain to be stuck")
            yield service


def _add_nodes_and_pods(box):
    for pool, size in POOLS.items():
        for number in range(size):
            labels = {"pool": pool, names.ZONE: ZONES[number % len(ZONES)]}
            box.add_node(f"{pool}-{number + 1}", labels=labels, kernel_version="6.12.1")
    box.add_namespace("shop")
    box.add_deployment("shop", "cart", 18, start=0.6, stop=0.3, node_selector={"pool": "web"})
    box.add_budget("shop", "cart", max_unavailable=3)
    box.add_statefulset("shop", "postgres", 1, node_selector={"kubernetes.io/hostname": "db-2"})
    box.add_budget("shop", "postgres", max_unavailable=0)
    box.wait_ready("shop")


def _add_groups(stage, machines):
    update = {
        "upToDate": {"kernelVersion": "6.12.9"},
        "rollout": {"maxUnavailable": SLOW_NODES},
        "provider": {"webhook": {"url": machines.url}},
    }
    for pool in POOLS:
        stage.add_group(pool, update if pool == "web" else None)
    stage.wait_for("web-1", names.UP_TO_DATE, "False")


def _roll(stage, machines):
    machines.node_info = {"kernel_version": "6.12.9"}
    machines.never_return = {f"web-{number + 1}" for number in range(QUICK_NODES, POOLS["web"])}
    run(stage, "roll", "web", "--no-wait")
    sql = "SELECT FROM operations WHERE phase = 'Returning' AND node_name = ANY(%s)"
    until(lambda: len(stage.query(sql, list(machines.never_return))) == SLOW_NODES, 90, "the slow nodes")
    stage.wait_idle()
