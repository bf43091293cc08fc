"""The faults. Each returns once it is over. The service has an API server of its own, which no one else uses."""

import functools
import time
from contextlib import ExitStack

import redis

from lifecycle.model import names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.work import Due, Key
from nodelife.local.processes import free_port
from nodelife.sandbox import audit_log, components
from nodelife.sandbox.proxy import Proxy
from nodelife.sandbox.stage import SERVICE_USER
from nodelife.waiting import until
from tests.faults import odd_objects
from tests.faults.dripping import Dripping
from tests.servers.postgres import Pair, read_only
from tests.world import World
from workers.broker import Broker

LATENCY_SECONDS = 0.01  # makes passes long enough for faults to land inside them
PAST_A_LEASE_SECONDS, RESTART_SECONDS = 9, 120


class Target:
    """The service, with everything around it that can fail."""

    def __init__(self, stage, random, env):
        self.stage, self.random, self._env = stage, random, env
        self.round = None
        self._folder = stage.box.folder / "second-apiserver"
        self._folder.mkdir()

    def __enter__(self):
        box, port = self.stage.box, free_port()
        with ExitStack() as stack:
            self.apiserver = components.apiserver(self._folder, box.credentials, port, box.etcd_port).start()
            stack.callback(self.apiserver.kill)
            self.databases = stack.enter_context(Pair(self.stage))
            self.proxy = stack.enter_context(Proxy(box, LATENCY_SECONDS, server_port=port))
            env = {"KUBECONFIG": str(self.proxy.kubeconfig_for(SERVICE_USER)), **self._env}
            self.service = stack.enter_context(self.stage.service(env, workers=2, watchers=2))
            database, cluster = self.stage.query("SELECT id::text, cluster FROM identity, clusters")[0]
            self.aside = stack.enter_context(ExitStack())
            self.broker = Broker(self.stage.servers.broker_url, database, cluster)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def requests(self, offset):
        return audit_log.read(self._folder / "audit.log", offset)

    def requests_offset(self):
        return (self._folder / "audit.log").stat().st_size

    def crash(self, *processes):
        for process in processes:
            process.kill()
        for process in processes:
            until(functools.partial(_has_started, process), RESTART_SECONDS, "a process to start again")

    def suspend(self, process):
        process.freeze()
        time.sleep(PAST_A_LEASE_SECONDS if self.random.random() < 0.2 else self.random.uniform(0.2, 2))
        process.thaw()

    def some(self, processes):
        return processes if self.random.random() < 0.3 else [self.random.choice(processes)]


def _has_started(process):
    """A process refuses to start while another fault keeps its servers away, and Docker would try again."""
    try:
        return process.start()
    except NodelifeError:
        return None


def kill_workers(target):
    target.crash(*target.some(target.service.workers))


def kill_watchers(target):
    target.crash(*target.some(target.service.watchers))


def freeze_worker(target):
    target.suspend(target.random.choice(target.service.workers))


def freeze_watcher(target):
    target.suspend(target.random.choice(target.service.watchers))


def flush_redis(target):
    with redis.Redis.from_url(target.stage.servers.broker_url) as client:
        for _ in range(100):  # messages wait for only a moment, so one flush would rarely meet any
            client.flushall()
            time.sleep(0.005)


def restart_redis(target):
    target.crash(target.stage.servers.redis)


def restart_postgres(target):
    target.crash(target.stage.servers.postgres)
    target.stage.engine.dispose()


def fail_postgres_over(target):
    target.databases.fail_over()


def make_postgres_read_only(target):
    with read_only(target.stage):
        time.sleep(target.random.uniform(1, PAST_A_LEASE_SECONDS))


def poison_objects(target):
    """They stay until the round ends, beside its own."""
    world = target.aside.enter_context(World(target.stage))
    world.hold(odd_objects.add_loaded_node(world, target.random), holder="odd", force=True, gracePeriodSeconds=0)


def hang_a_provider(target):
    """Another group's, for more nodes than the workers have threads, and until calls have been cut off."""
    world, dripping = target.aside.enter_context(World(target.stage)), target.aside.enter_context(Dripping())
    spec = {"provider": {"webhook": {"url": dripping.url}}, "rollout": {"maxUnavailable": 18}}
    target.stage.add_group(world.name, spec)
    world.wait_group("Idle", RESTART_SECONDS)
    world.nodes(18, annotations={names.TERMINATE: names.SCALE_DOWN})
    until(lambda: dripping.given_up >= 4, RESTART_SECONDS, "calls to be cut off")
    dripping.is_mended = True
    target.aside.callback(until, lambda: not world.members(), RESTART_SECONDS, "the hung terminations to end")


def restart_apiserver(target):
    target.crash(target.apiserver)


def delay_requests(target):
    target.proxy.delay(target.random.uniform(0.3, 2))
    time.sleep(1.5)
    target.proxy.delay(LATENCY_SECONDS)


def delay_replies(target):
    """Whatever is on its way stalls, watches too."""
    target.suspend(target.proxy.process)


def deliver_twice(target):
    """Tasks for current work, and late ones for work that is over."""
    sql = "SELECT kind, name, uid FROM work UNION SELECT 'Node', name, uid FROM nodes"
    for _ in range(5):
        target.broker.publish(Due(Key(*row), True) for row in target.stage.query(sql) * 2)
        time.sleep(0.1)


def kill_node(target):
    target.round.lose_a_node(target.random)


# Each with what it touches. Faults overlap, unless they share some of that.
FAULTS = {
    kill_workers: {"workers"},
    kill_watchers: {"watchers"},
    freeze_worker: {"workers"},
    freeze_watcher: {"watchers"},
    flush_redis: {"redis"},
    restart_redis: {"redis"},
    restart_postgres: {"postgres"},
    fail_postgres_over: {"postgres"},
    make_postgres_read_only: {"postgres"},
    poison_objects: set(),
    hang_a_provider: set(),
    restart_apiserver: {"apiserver"},
    delay_requests: {"proxy"},
    delay_replies: {"proxy"},
    deliver_twice: {"redis", "postgres"},
    kill_node: {"nodes"},
}
