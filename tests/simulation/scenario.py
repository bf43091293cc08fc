"""What a seed stands for: a cluster with work to do, and the faults that will meet it."""

from random import Random
from typing import NamedTuple

from lifecycle.model.volumes import LocalVolume
from tests.simulation import automation
from tests.simulation.cluster import NEW_VERSION, OLD_VERSION
from tests.simulation.faults import FAULTS, victim
from tests.simulation.neighbours import ClusterApi, Karpenter
from tests.simulation.world import POOL, STALE

MOMENTS = ("start", "cordon", "cordon", "eviction", "drained", "drained", "call", "call", "join", "uncordon", "halt")
_NAMES, _WEIGHTS = list(FAULTS), [weight for _, weight in FAULTS.values()]


class Fault(NamedTuple):
    name: str
    moment: tuple  # as in ("cordon", 2)
    delay: float
    aim: str
    number: int

    def strike(self, world):
        if name := victim(world, self.aim, self.number):
            world.timeline.tell(f"FAULT {self.name.replace('_', ' ')} ({name})")
            FAULTS[self.name][0](world, name)


def draw_faults(seed):
    """Half of them follow the one before closely, as defects hide where faults meet."""
    random, faults = Random(f"faults {seed}"), []
    for name in random.choices(_NAMES, _WEIGHTS, k=random.choice([1, 2, 3, 3, 4, 5, 6])):
        moment, delay = (random.choice(MOMENTS), random.choice([1, 1, 1, 2, 3])), random.choice([0, 0, 0.3, 2, 9])
        if faults and random.random() < 0.5:
            moment, delay = faults[-1].moment, faults[-1].delay + random.choice([0, 1, 10, 30])
        elif name.startswith(("provider", "machine", "image")) or moment[0] == "start":
            moment = ("start", 1)
        faults.append(
            Fault(name, moment, delay, random.choice(["busy", "busy", "idle", "idle", "newest"]), random.randrange(12))
        )
    of_neighbour = (
        ["neighbour_strikes"] * 3
        + ["neighbour_overrules"] * 2
        + ["neighbour_forestalls", "machines_are_out_of_reach", "person_holds"]
    )
    for name in random.choices(of_neighbour, k=random.choice([1, 2, 3])) if _neighbour_of(seed) else ():
        moment = random.choice([("start", 1), (random.choice(MOMENTS), 1), faults[-1].moment])
        faults.append(
            Fault(name, moment, random.choice([0, 0.3, 2, 9]), random.choice(["busy", "idle"]), random.randrange(12))
        )
    of_automation = ["gate_closes", "gpu_fails", "node_hangs"] * 3 + ["person_approves", "spot_notice_comes"] * 2
    of_automation += ["every_gpu_fails", "person_holds_later"]
    for name in random.choices(of_automation, k=random.choice([1, 2, 3])) if automation.is_drawn(seed) else ():
        moment = random.choice([("start", 1), (random.choice(MOMENTS), 1), faults[-1].moment])
        faults.append(
            Fault(name, moment, random.choice([0, 0.3, 2, 9]), random.choice(["busy", "idle"]), random.randrange(12))
        )
    return faults


def _neighbour_of(seed):
    if automation.is_drawn(seed):
        return None
    return Random(f"neighbour {seed}").choice([None] * 6 + [Karpenter, ClusterApi])


def set_up(world, seed):
    random = Random(f"cluster {seed}")
    tell, chance = world.timeline.tell, lambda share: random.random() < share
    provider = random.choice(["reboot"] * 4 + ["replace"] * 3 + ["job", "job", "clusterAPI", "aws", "aws", None])
    if automation.is_drawn(seed):
        provider = random.choice(["redfish"] * 3 + ["reboot"] * 3 + ["job", "in-place", "replace", None])
    control_plane = random.choice([None] * 7 + [POOL, POOL, "control"])
    if neighbour := _neighbour_of(seed):
        own = "karpenter" if neighbour is Karpenter else "clusterAPI"
        provider = provider if provider in ("reboot", "job", None) else own
        control_plane = None if neighbour is Karpenter else control_plane
    is_upgrade = chance(0.25)
    version = OLD_VERSION if is_upgrade and not control_plane else NEW_VERSION
    workers = random.choice([0, 0, 1] if control_plane == POOL else [1, 1] if control_plane else [1, 2, 2, 2, 3, 3, 4])
    members = [
        world.node(f"cp{number}", pool=control_plane, is_control_plane=True) for number in (1, 2, 3) if control_plane
    ]
    members += [world.node(f"n{number + 1}", zone=random.choice("ab"), version=version) for number in range(workers)]
    if chance(0.7):
        world.node("spare", pool="none")
    if neighbour:
        tell(f"{neighbour(world).name} runs beside it")
    stale = random.sample(members, min(len(members), random.choice([0, 1, 1, 1, 2, 2, 3])))
    for name in stale:
        world.cluster.annotate_node(name, STALE)
    tell(f"nodes {list(world.cluster.nodes)} at {version}; to be updated: {stale}")
    if members and chance(0.03):
        world.local_volumes[members[-1]] = (LocalVolume("disk", "shop/data"),)
        tell(f"{members[-1]} has a local volume")
    for name in ("web", "db")[: random.choice([0, 0, 1, 1, 1, 2])]:
        app = (
            name,
            random.choice(["Deployment", "Deployment", "StatefulSet"]),
            random.randint(1, 3),
            random.choice([None, None, 1]),
        )
        tell("app {}: a {} of {}, with a budget of {}".format(*app))
        world.app(*app)
    if chance(0.1):
        tell("a critical DaemonSet runs everywhere")
        world.app("agent", "DaemonSet")
    world.has_load_balancers, world.hook_seconds = chance(0.05), random.choice([5, 20])
    if chance(0.02):
        world.machines.problem = "broken from the start"
        world.timeline.after(45, setattr, world.machines, "problem", "")
    if chance(0.08):
        world.cluster.edit(None, maxUnavailable=1)
        tell("the fleet allows 1 unavailable")
    has_updates = bool(stale or is_upgrade)
    for name in dict.fromkeys([POOL, control_plane or POOL]):
        spec = _draw_spec(random, provider, is_upgrade, repair_share=0.4 if has_updates else 0.9)
        if automation.is_drawn(seed):
            automation.add_to(spec, random, provider)
        tell(f"group {name} with {provider}: {spec}")
        world.group(provider, name, **spec)
        if spec["rollout"]["start"] == "Manual":
            world.timeline.after(3, world.roll, name)
    if not has_updates:
        work = random.choice(["person_terminates", "person_holds", "node_dies", "rack_dies"])
        tell(f"the work: {work.replace('_', ' ')} ({members[0]})")
        world.timeline.after(3, lambda: world.get(members[0]) and FAULTS[work][0](world, members[0]))


def _draw_spec(random, provider, is_upgrade, repair_share):
    def some(share, **fields):
        return fields if random.random() < share else {}

    surge = random.choice([0, 0, 1, 1, 2]) if provider in ("reboot", "replace", "aws") else 0
    rollout = {"start": random.choice(["Manual", "Automatic"]), "returnTimeout": "90s", "maxSurge": surge}
    rollout |= {"maxUnavailable": random.choice([0, 0, 1] if surge else [1, 1, 2, 3])}
    rollout |= some(0.25, minReadySeconds=20) | some(0.15, oneZoneAtATime=True)
    health = {"timeout": "50s"} | some(repair_share, repair=True) | some(0.5, maxUnhealthy=3)
    hooks = some(0.2, preDrain=["a"]) | some(0.4, preAction=["b"]) | some(0.15, postAction=["c"])
    drain = {"timeout": "5m"} | some(0.1, onTimeout="Abort", timeout="20s") | some(0.1, surge=False)
    spec = {"rollout": rollout, "health": health, "hooks": hooks, "drain": drain} | some(0.3, drainOnDelete=True)
    spec |= some(0.1, preservation={"autoPreserveMax": 1, "timeout": "5m"})
    return spec | ({"upToDate": {"kubeletVersion": NEW_VERSION}} if is_upgrade else {})
