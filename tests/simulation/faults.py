"""What happens to a cluster. Each takes the world and a node's name, and may schedule its own end."""

from datetime import timedelta

from lifecycle.model import names
from tests.simulation.cluster import NEW_VERSION, TOO_NEW_VERSION
from tests.simulation.machines import PROVIDERS
from tests.simulation.truth import marked, pool

FAULTS = {}


def fault(weight=1):
    def register(function):
        FAULTS[function.__name__] = function, weight
        return function

    return register


def _later(world, line, action, *arguments, after=(4, 30, 30, 400, None), **options):
    """Most troubles end by themselves, some after every timeout has passed, and some never."""

    def end():
        world.timeline.tell(line)
        action(*arguments, **options)

    if seconds := world.timeline.random.choice(after):
        world.timeline.after(seconds, end)


def _group(world, name):
    return pool(world.get(name))


# Nodes and pods.


@fault(5)
def node_dies(world, name):
    world.cluster.power_off(name, world.timeline.random.choice([0, 0, 40]))
    _later(world, f"{name} is switched on", world.machines.boot, name)


@fault(3)
def rack_dies(world, name):
    """Two nodes of a group, by choice those that nothing is being done to."""
    members = [node for node in world.cluster.nodes.values() if pool(node) == _group(world, name)]
    for node in sorted(members, key=lambda node: bool(marked(node)))[:2]:
        world.cluster.power_off(node.name)
        _later(world, f"{node.name} is switched on", world.machines.boot, node.name, after=(30, 400, 400, None))


@fault(2)
def node_reboots(world, name):
    world.cluster.power_off(name, world.timeline.random.choice([0, 40]))
    world.timeline.after(5, world.machines.boot, name)


@fault(3)
def node_is_deleted(world, name):
    world.invariants.smallest[_group(world, name)] -= 1
    world.cluster.delete_node(name)


@fault(2)
def node_is_lost(world, name):
    """As a cloud controller reports a lost machine."""
    world.invariants.smallest[_group(world, name)] -= 1
    world.machines.lost.add(name)
    world.cluster.power_off(name)
    world.timeline.after(8, world.cluster.delete_node, name)


@fault()
def node_joins(world, name):
    node = world.get(name)
    world.invariants.largest[pool(node)] += 1
    info = node.status.node_info
    world.machines.join(node.labels, {"kubelet_version": info.kubelet_version, "kernel_version": info.kernel_version})


@fault()
def node_is_cloned(world, name):
    """Its marks are copied to another node, as a restore would."""
    marks = world.get(name).annotations.get(names.MARKS)
    for other in list(world.cluster.nodes.values()):
        if marks and names.MARKS not in other.annotations and pool(other) != "none":
            world.cluster.annotate_node(other.name, {names.MARKS: marks})
            return


@fault(2)
def pods_cannot_start(world, name):
    for app in list(world.cluster.apps.by_name.values())[:1]:
        app.can_start = False
        _later(world, f"the pods of {app.name} can start", world.cluster.apps.allow_starts, app)


@fault()
def another_tool_evicts(world, name):
    for pod in [pod for pod in world.cluster.apps.pods_on(name) if pod.is_serving][:1]:
        world.invariants.on_eviction_by_another(name)
        world.story.on_eviction(pod, is_ours=False)
        world.cluster.apps.evict(pod)


# Providers.


@fault(3)
def provider_answers_202(world, name):
    world.machines.answers += [202, world.timeline.random.choice([202, 200, 400])]


@fault(2)
def provider_answers_503(world, name):
    world.machines.answers += [503] * world.timeline.random.choice([1, 4, 12])


@fault(2)
def provider_answers_422(world, name):
    world.machines.answers.append(422)
    _later(world, "a person retries", person_retries, world, name)


@fault()
def provider_answers_late(world, name):
    world.machines.answers.append("late")


@fault()
def machine_never_returns(world, name):
    world.machines.lose_next += 1
    _later(world, "a person retries", person_retries, world, name)


@fault()
def machine_takes_over_its_node(world, name):
    """As on bare metal, where the replacement has the old host name."""
    world.machines.keeps_names = True
    if names.TERMINATE not in world.get(name).annotations:
        world.terminate(name, names.UNHEALTHY)


@fault()
def image_is_bad(world, name):
    world.machines.is_image_bad = True
    _later(world, "the image is mended", setattr, world.machines, "is_image_bad", False)


# People.


@fault(2)
def person_pauses(world, name):
    group = world.timeline.random.choice([_group(world, name)] * 3 + [None])
    world.pause(group)
    _later(world, "a person resumes", world.resume, group)


@fault(2)
def person_aborts(world, name):
    def resume():
        world.resume(group)
        world.roll(group)

    world.abort(group := _group(world, name))
    _later(world, "a person resumes, and rolls", resume)


@fault(2)
def person_retries(world, name):
    halts = (key for group in list(world.cluster.groups.values()) for key in group.annotations)
    for one in [key.removeprefix(names.HALT_PREFIX) for key in halts if key.startswith(names.HALT_PREFIX)] or [name]:
        world.retry(one)


@fault(2)
def person_uncordons(world, name):
    world.cluster.cordon(name, False)


@fault()
def person_cordons(world, name):
    world.cluster.cordon(name)
    _later(world, f"a person uncordons {name}", world.cluster.cordon, name, False)


@fault(2)
def person_holds(world, name):
    """alice with kubectl, and now and then bob too, with the command."""
    requests = {"alice": "testing", "bob": '{"user":"bob@example.com","reason":"testing"}'}
    for holder, value in list(requests.items())[: world.timeline.random.choice([1, 1, 2])]:
        world.hold(name, value, holder)
        _later(world, f"{holder} lets go of {name}", world.hold, name, None, holder)


@fault(3)
def person_terminates(world, name):
    if names.TERMINATE not in world.get(name).annotations:
        reason = world.timeline.random.choice([names.SCALE_DOWN, names.UNHEALTHY])
        world.invariants.smallest[_group(world, name)] -= reason == names.SCALE_DOWN
        world.terminate(name, reason)


@fault()
def person_nominates(world, name):
    world.cluster.annotate_node(name, {names.NEEDS_UPDATE: ""})


@fault(2)
def window_closes(world, name):
    group, now = _group(world, name), world.timeline.now()
    freeze = {"from": now.isoformat(), "until": (now + timedelta(minutes=5)).isoformat()}
    closings = [{"freezes": [freeze]}, {"windows": [{"start": "02:00", "end": "03:00"}]}]
    world.cluster.edit(group, rollout=world.timeline.random.choice(closings))


@fault(2)
def spec_is_broken(world, name):
    group = _group(world, name)
    world.cluster.edit(group, rollout={"windows": [{"start": "00:00", "end": "24:00", "timeZone": "Nowhere"}]})
    if world.timeline.random.random() < 0.5:  # a bad spec withdraws every other request by itself
        person_terminates(world, name)
    _later(world, "the spec is mended", world.cluster.edit, group, rollout={"windows": None})


@fault()
def version_is_raised(world, name):
    """For every group in one apply."""
    version = world.timeline.random.choice([NEW_VERSION, TOO_NEW_VERSION])
    for group in sorted(world.cluster.groups, reverse=True):
        world.cluster.edit(group, upToDate={"kubeletVersion": version})


@fault()
def budget_is_lowered(world, name):
    if world.timeline.random.random() < 0.5:
        world.cluster.edit(_group(world, name), rollout={"maxUnavailable": 1})
    else:
        world.cluster.edit(None, maxUnavailable=0)
        _later(world, "the fleet has no cap", world.cluster.edit, None, maxUnavailable=None)


@fault()
def webhook_is_changed(world, name):
    if (group := world.cluster.groups.get(_group(world, name))) and "webhook" in group.spec.get("provider", {}):
        world.cluster.edit(group.name, provider=PROVIDERS["replace"])


@fault()
def group_is_deleted(world, name):
    world.cluster.delete_group(_group(world, name))


# Neighbours. Only a cluster that has one draws these.


@fault(0)
def neighbour_strikes(world, name):
    world.neighbour.strike(name)


@fault(0)
def neighbour_overrules(world, name):
    world.neighbour.overrule(name)


@fault(0)
def neighbour_forestalls(world, name):
    """It removes a node whose termination has just begun."""
    person_terminates(world, name)
    world.timeline.after(0.1, world.neighbour.delete, name)


@fault(0)
def machines_are_out_of_reach(world, name):
    world.neighbour.problem = "no answer"
    _later(world, "the Machines can be reached", setattr, world.neighbour, "problem", "", after=(4, 30, 400))


# Gates, triggers and remedies. Only a group that has those draws these.


@fault(0)
def gate_closes(world, name):
    world.automation.close_gates(is_broken=world.timeline.random.random() < 0.3)
    _later(world, "the gates open", world.automation.open_gates, after=(4, 30, 100, 100, 400))


@fault(0)
def person_approves(world, name):
    _later(world, "a person approves", world.automation.approve, _group(world, name), after=(0.1, 30, 400))


@fault(0)
def gpu_fails(world, name):
    world.automation.set_fault(name)
    _later(world, f"the GPU of {name} works", world.automation.set_fault, name, "False")


@fault(0)
def every_gpu_fails(world, name):
    for node in [node for node in world.cluster.nodes.values() if pool(node) == _group(world, name)]:
        gpu_fails(world, node.name)


@fault(0)
def spot_notice_comes(world, name):
    world.automation.give_notice(name)
    _later(world, f"{name} is taken back", lambda: world.get(name) and node_is_lost(world, name), after=(25, 25, None))


@fault(0)
def node_hangs(world, name):
    world.machines.hung.add(name)
    world.cluster.power_off(name)


@fault(0)
def person_holds_later(world, name):
    world.automation.hold_later(name, *world.timeline.random.choices([5, 40], k=2))


# The service.


@fault(4)
def watcher_lags(world, name):
    world.service.stall(world.timeline.random.choice([2, 5, 30, 90]))


@fault(4)
def worker_fails(world, name):
    random = world.timeline.random
    for turns in random.sample(range(1, 30), 3):
        world.service.mishaps[world.service.turns + turns] = random.choice(["crashes", "crashes", "is slow", "freezes"])


@fault(3)
def database_is_lost(world, name):
    world.invariants.on_database_loss()
    world.service.start()


def victim(world, aim, number):
    """Faults are most telling on, or right beside, a node that is being worked on."""
    nodes = [node for node in world.cluster.nodes.values() if pool(node) != "none"]
    aimed = {
        "busy": [node for node in nodes if marked(node)],
        "idle": [node for node in nodes if not marked(node)],
        "newest": nodes[-1:],
    }[aim] or nodes
    return aimed[number % len(aimed)].name if aimed else None
