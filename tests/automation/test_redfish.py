"""The provider redfish against sushy-tools' emulator, and fencing with it."""

import pytest
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.provider import Outcome
from lifecycle.rules.operation.providers import target_of
from nodelife.waiting import until
from tests.automation.bmc import PASSWORD, emulated
from tests.providers.asking import ask, intent, provider

FENCE = {"timeout": "1s", "repair": True, "remediation": ["Fence"], "maxUnhealthy": 1}


@pytest.fixture
def rack(world, tmp_path):
    """One node with a StatefulSet on it, and a spare."""
    node = world.node()
    world.app("db", kind="statefulset", budget=0)
    world.ready()
    spare = world.node()

    def switch(name, is_on):
        world.box.reboot_node(name, 0.2) if is_on else world.box.kill_node(name)

    with emulated(tmp_path / "bmc", [node, spare], switch) as bmc:
        yield node, spare, bmc


def spec(bmc, secret, **systems):
    return {"systems": bmc.systems | systems, "secretRef": {"name": secret}}


def test_each_mistake_is_found_before_anything_is_done(world, rack, service_api, add_secret):
    node, spare, bmc = rack
    target, good = target_of(world.get(node), ""), add_secret(bmc.login)

    def problem(secret=good, about=None, **systems):
        said = provider(service_api, redfish=spec(bmc, secret, **systems)).check(about and intent(about, "power off"))
        assert PASSWORD not in said
        return said

    assert problem() == problem(about=target) == ""
    assert "answered 401; check the username" in problem(add_secret(bmc.login | {"password": "wrong"}))
    assert problem(add_secret(bmc.login | {"password": "wrong", f"{node}.password": PASSWORD}), target) == ""
    assert "is not trusted" in problem(add_secret(bmc.login | {"ca.crt": ""}))
    assert "is not trusted" in problem(add_secret(bmc.login | {"ca.crt": "no certificate"}))
    assert "is not trusted" in problem(
        add_secret(bmc.login | {"ca.crt": world.box.credentials.certificate.read_text()})
    )
    assert "lacks a username" in problem(add_secret({"password": PASSWORD}))
    assert "does not exist" in problem("missing")
    assert "two nodes have the system" in problem(other=bmc.systems[spare])
    assert "answered 404" in problem(about=target, **{node: bmc.systems[node][:-4]})
    assert "has no entry for stranger" in problem(about=replace(target, name="stranger", annotations=bmc.systems))
    bmc.process.stop()
    assert "no answer from the BMC" in problem()
    assert bmc.commands == []


def test_off_is_what_the_bmc_sees_and_a_repeat_resets_nothing(world, rack, service_api, add_secret):
    node, spare, bmc = rack
    client = provider(service_api, redfish=spec(bmc, add_secret(bmc.login)))
    off = ask(target_of(world.get(node), ""), "power off")
    assert client.call(off).outcome is Outcome.WORKING
    until(lambda: client.call(replace(off, is_accepted=True)).outcome is Outcome.DONE)
    assert (client.call(off).outcome, bmc.commands, bmc.power[node]) == (Outcome.DONE, [(node, "Off")], "Off")

    reboot = ask(target_of(world.get(spare), world.get(spare).boot_id))
    assert [client.call(reboot).outcome for _ in range(3)] == [Outcome.DONE] * 3
    assert bmc.commands[1:] == [(spare, "GracefulRestart")]


def test_a_dead_node_is_fenced_in_order_and_comes_back_clean(world, rack, add_secret):
    node, spare, bmc = rack
    attachment = world.attach_volume(node)
    world.pod(
        "with-a-volume", node, pod_spec={"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    )
    world.pod("tolerant", node, pod_spec={"tolerations": [{"operator": "Exists"}]})
    world.group(provider={"redfish": spec(bmc, add_secret(bmc.login))}, health=FENCE)
    world.wait_for(node, names.UP_TO_DATE)
    world.box.kill_node(node)

    until(lambda: world.pods(spare) == ["db-0"], what="the StatefulSet to fail over")
    until(lambda: "volumes to detach" in str(world.operations(node)[0].waiting_for))
    assert (bmc.power[node], world.get(node).has_taint(names.OUT_OF_SERVICE_TAINT)) == ("Off", True)
    assert world.pods(node) == ["tolerant"]
    world.api.delete(attachment, uid=None)
    world.wait_phase(node, "Succeeded")
    world.settle()

    def what(row):
        return row.to_state if row.action == "provider" else row.action

    rows = (
        row
        for row in world.rows(node)
        if names.OUT_OF_SERVICE_TAINT in row.detail.get("taint", names.OUT_OF_SERVICE_TAINT)
    )
    story = [
        what(row)
        for row in rows
        if row.action in ("provider", "taint", "untaint", "delete-pod", "reboot", "cordon", "uncordon")
    ]
    assert story == [
        "cordon",
        "power off",
        "taint",
        "delete-pod",
        "delete-pod",
        "power on",
        "reboot",
        "untaint",
        "uncordon",
    ]
    assert bmc.commands == [(node, "Off"), (node, "On")]
    assert "Tried:           Fence" in world.run("status", node)


def test_a_machine_that_is_not_confirmed_off_is_never_tainted(world, add_secret, tmp_path):
    node = world.node()
    world.app("db", kind="statefulset")
    world.ready()
    with emulated(tmp_path / "bmc", [node, world.node()], seconds=3600) as bmc:
        redfish = spec(bmc, add_secret(bmc.login))
        world.group(provider={"redfish": redfish}, health=FENCE, rollout={"returnTimeout": "4s"})
        world.wait_for(node, names.UP_TO_DATE)
        world.box.kill_node(node)
        assert "Its BMC says that it is On" in world.wait_group("Halted")["message"]
        assert (bmc.commands, world.pods(node), world.is_cordoned(node)) == ([(node, "Off")], ["db-0"], True)
        assert not [row for row in world.rows(node, "taint") if names.OUT_OF_SERVICE_TAINT in row.detail["taint"]]

        assert "repaired again" in world.run("retry", node)
        until(lambda: len(bmc.commands) == 2, what="a second try")


def test_a_bmc_that_refuses_is_named_and_no_node_is_touched(world, rack, add_secret):
    node, _, bmc = rack
    world.group(provider={"redfish": spec(bmc, add_secret(bmc.login | {"password": "wrong"}))}, health=FENCE)
    assert "answered 401" in world.wait_group("ProviderNotReady")["message"]
    world.box.kill_node(node)
    until(lambda: names.FAILED in world.get(node).annotations)
    world.settle()
    assert (world.is_cordoned(node), bmc.commands) == (False, [])
