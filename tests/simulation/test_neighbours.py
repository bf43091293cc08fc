"""What another controller is doing is theirs, and what we hold is shielded from it."""

import msgspec
import pytest
from msgspec.structs import replace

from lifecycle.model import names
from lifecycle.model.objects import Condition, ManagedFields, Taint
from lifecycle.model.provider import Shield
from tests.simulation.neighbours import ClusterApi, Karpenter
from tests.simulation.truth import DISRUPTED, DO_NOT_DISRUPT, OUTDATED
from tests.simulation.world import AUTOMATIC, STALE

PRE_ACTION = names.PRE_ACTION_HOOK + "wait"
PLANNED, IN_PROGRESS = "MaintenancePlanned", "MaintenanceInProgress"


def set_condition(world, name, condition, manager):
    node = world.get(name)
    fields = {"f:status": {"f:conditions": {f'k:{{"type":"{condition.type}"}}': {"f:status": {}}}}}
    conditions = (*(one for one in node.status.conditions if one.type != condition.type), condition)
    written = (ManagedFields(manager, "Update", msgspec.Raw(msgspec.json.encode(fields))),) if manager else ()
    world.cluster.save_node(replace(node, status=replace(node.status, conditions=conditions)), managed_fields=written)


def neighbour_rows(world, name):
    return [(row.actor.name, row.to_state, row.actor.reason) for row in world.rows(name, "neighbour")]


@pytest.mark.parametrize("provider", ["replace", "clusterAPI", "aws"])
def test_a_lost_machine_is_replaced_and_never_shrinks_its_pool(world, provider):
    world.nodes("n1 n2")
    world.group(provider, drainOnDelete=True)
    world.run(5)
    world.cluster.power_off("n1")
    world.run(8)
    world.cluster.delete_node("n1")
    world.run()
    assert ([one.request.replace for one in world.machines.orders.values()], world.status().nodes) == ([True], 2)


def test_a_cloud_controller_is_named_for_the_node_of_a_lost_machine(world):
    world.node("n1")
    world.cluster.save_node(world.get("n1"), managed_fields=(ManagedFields("aws-cloud-controller-manager", "Update"),))
    world.run(5)
    world.cluster.power_off("n1")
    world.run(8)
    world.cluster.delete_node("n1")
    world.run()
    assert [row.actor.name for row in world.rows("n1", "delete")] == ["cloud-controller"]


def test_without_our_finalizer_a_deletion_is_only_recorded_and_reported(world):
    world.node("n1")
    world.app("web")
    world.node("n2")
    world.cluster.save_node(world.get("n1"), finalizers=("example.com/backup",))
    world.group()
    world.run(5)
    world.cluster.delete_node("n1")
    world.run()
    node = world.get("n1")
    assert (world.operations(), world.rows("n1", "evict"), node.spec.unschedulable) == ([], [], False)
    assert (node.is_terminating, world.status().unavailable_nodes) == (True, 1)
    assert "example.com/backup" in node.annotations[names.WAITING]


def test_gardeners_removal_is_recorded_with_its_reason(world):
    world.cluster.label_node(world.node("n1", annotations=STALE), {names.GARDENER_MACHINE: "m1"})
    said = Condition(names.TERMINATING, "True", "ScaleDown", "Machine Controller is scaling down machine")
    set_condition(world, "n1", said, "machine-controller")
    world.group(rollout=AUTOMATIC)
    world.run()
    assert (neighbour_rows(world, "n1"), world.operations()) == ([("gardener", "Removing", "ScaleDown")], [])
    assert world.get("n1").status.condition(names.TERMINATING) == said


def test_an_update_gives_way_to_a_removal_that_has_begun(world):
    world.nodes("n1 n2", annotations=STALE | {PRE_ACTION: ""})
    karpenter = Karpenter(world)
    world.group(rollout=AUTOMATIC)
    world.run(5)
    (first,) = world.operations()
    karpenter.overrule(first.node_name)
    world.run(3)
    assert (world.phases(first.node_name), world.progressing().reason) == (["Cancelled"], "BudgetSpent")
    world.run()
    assert [one.phase for one in world.operations()] == ["Cancelled", "Drained"]


@pytest.mark.parametrize("before", [None, "false", "true"])
def test_karpenters_shield_is_lifted_only_if_it_is_ours(world, before):
    world.node("n1", annotations={DO_NOT_DISRUPT: before} if before else {})
    Karpenter(world)
    world.hold("n1")
    world.run(5)
    assert world.get("n1").annotations[DO_NOT_DISRUPT] == "true"
    world.hold("n1", None)
    world.run(5)
    assert world.get("n1").annotations.get(DO_NOT_DISRUPT) == before


def test_a_node_that_is_rebooted_is_shielded_until_it_is_back(world):
    world.node("n1", annotations=STALE)
    machine = ClusterApi(world).machines["n1"]
    world.group(rollout=AUTOMATIC)
    world.run(5)
    assert (world.phases("n1"), machine.shield) == (["Returning"], Shield.OURS)
    world.run()
    assert (world.phases("n1"), machine.shield) == (["Succeeded"], Shield.NONE)


@pytest.mark.parametrize("is_database_lost", [False, True])
def test_a_shield_is_lifted_once_the_machines_can_be_reached_again(world, is_database_lost):
    world.node("n1")
    cluster_api = ClusterApi(world)
    world.hold("n1")
    world.run(5)
    cluster_api.problem = "no answer"
    world.hold("n1", None)
    world.run(5)
    assert (world.is_cordoned("n1"), cluster_api.machines["n1"].shield) == (False, Shield.OURS)
    if is_database_lost:
        world.service.start()
    world.run(100)
    cluster_api.problem = ""
    world.run(100)
    assert (cluster_api.machines["n1"].shield, list(world.get("n1").annotations)) == (
        Shield.NONE,
        [names.CLUSTER_API_MACHINE],
    )


def test_updates_wait_for_a_neighbours_rollout_of_other_members(world):
    world.nodes("theirs ours", annotations=STALE)
    cluster_api = ClusterApi(world)
    cluster_api.taint("theirs", OUTDATED, "PreferNoSchedule")
    world.group(rollout=AUTOMATIC)
    world.run()
    assert (world.orders(), world.progressing().reason, world.rows("theirs", "skip")) == ([], "NeighbourRollout", [])
    cluster_api.delete("theirs", "Rollout")
    world.run()
    assert world.orders() == ["update ours"]


def test_a_scale_down_that_a_neighbour_forestalls_fails(world):
    world.node("n1", annotations={PRE_ACTION: ""})
    cluster_api = ClusterApi(world)
    world.group("clusterAPI")
    world.terminate("n1")
    world.run(5)
    cluster_api.delete("n1", "Rollout")
    world.annotate("n1", {PRE_ACTION: None})
    world.run()
    assert (world.phases("n1"), "not shrunk" in world.rows("n1", "phase")[-1].actor.reason) == (["Failed"], True)


def test_a_scale_down_that_the_autoscaler_is_making_anyway_succeeds(world):
    world.nodes("n1 n2")
    world.group("aws")
    node = world.get("n1")
    taints = (Taint("ToBeDeletedByClusterAutoscaler", "NoSchedule"),)
    world.cluster.save_node(replace(node, spec=replace(node.spec, taints=taints)))
    world.terminate("n1")
    world.run(10)
    world.cluster.delete_node("n1")
    world.run()
    assert (world.phases("n1"), world.orders()) == (["Succeeded"], [])


@pytest.mark.parametrize(("reason", "outcome"), [(names.SCALE_DOWN, "Failed"), (names.UNHEALTHY, "Cancelled")])
def test_no_provider_is_asked_for_a_machine_whose_removal_our_cordon_hides(world, reason, outcome):
    world.node("n1", annotations={PRE_ACTION: ""})
    world.node("n2")
    cluster_api = ClusterApi(world)
    world.group("replace")
    world.terminate("n1", reason)
    world.run(5)
    cluster_api.delete("n1", "Rollout")
    world.annotate("n1", {PRE_ACTION: None})
    world.run()
    assert (world.phases("n1"), world.orders()) == ([outcome], [])


@pytest.mark.parametrize("neighbour", [Karpenter, ClusterApi])
def test_our_finalizer_does_not_hide_the_loss_of_a_held_node(world, neighbour):
    world.nodes("n1 n2")
    theirs = neighbour(world)
    world.group(drainOnDelete=True)
    world.hold("n1")
    world.run(20)
    theirs.delete("n1")
    world.run()
    assert (world.get("n1"), world.phases("n1")) == (None, ["Failed"])
    assert [row.actor.name for row in world.rows("n1", "lost")] == [theirs.name]


def test_a_quarantine_whose_node_a_neighbour_takes_fails(world):
    world.nodes("n1 n2 n3")
    karpenter = Karpenter(world)
    world.annotate("n1", {names.PRESERVE: "now"})
    world.group()
    world.run(5)
    world.cluster.power_off("n1")
    world.run(1500)
    karpenter.overrule("n1")
    world.run()
    assert (world.phases("n1"), len(world.rows("n1", "lost"))) == (["Failed"], 1)


def test_a_removal_is_noticed_on_a_node_that_is_cordoned_and_deleted_already(world):
    world.nodes("n1 n2")
    cluster_api = ClusterApi(world)
    world.group("clusterAPI", drainOnDelete=True)
    cluster_api.taint("n1", OUTDATED, "PreferNoSchedule")
    world.cluster.cordon("n1")
    world.run(5)
    world.cluster.delete_node("n1")
    world.run(30)
    cluster_api.delete("n1", "Rollout")
    world.run()
    assert (world.get("n1"), world.orders()) == (None, [])


def test_a_deletion_that_may_be_a_neighbours_never_shrinks_the_pool(world):
    world.nodes("n1 n2")
    cluster_api = ClusterApi(world)
    world.group("replace", drainOnDelete=True)
    world.hold("n1")
    world.run(5)
    cluster_api.problem = "no answer"
    cluster_api.delete("n1", "Rollout")
    world.run()
    assert (world.orders(), "cannot be read" in world.rows("n1", "skip")[0].actor.reason) == ([], True)
    cluster_api.problem = ""
    world.run()
    assert (world.get("n1"), world.orders()) == (None, [])


def test_a_roll_goes_on_when_karpenter_takes_a_node_that_is_rebooting(world):
    world.nodes("n1 n2", annotations=STALE)
    karpenter = Karpenter(world)
    world.group(rollout=AUTOMATIC)
    world.run(5)
    karpenter.overrule("n1")
    world.run()
    assert (world.phases("n1"), world.phases("n2")) == (["Succeeded"], ["Succeeded"])
    assert [row.actor.name for row in world.rows("n1", "delete")] == ["karpenter"]


def test_the_cause_of_a_removal_that_was_called_off_is_forgotten(world):
    world.nodes("n1 n2")
    karpenter = Karpenter(world)
    karpenter.machines["n1"].cause = "Underutilized"
    karpenter.taint("n1", DISRUPTED, "NoSchedule")
    world.run(5)
    node, karpenter.machines["n1"].cause = world.get("n1"), ""
    world.cluster.save_node(replace(node, spec=replace(node.spec, taints=())))
    world.run()
    karpenter.overrule("n1")
    world.run()
    assert neighbour_rows(world, "n1")[-1] == ("karpenter", "Removing", "")


def test_an_update_says_that_maintenance_is_planned_and_in_progress(world):
    def said(name):
        return [world.get(name).status.status_of(kind) for kind in (PLANNED, IN_PROGRESS)]

    world.nodes("n1 n2", annotations=STALE | {PRE_ACTION: ""})
    world.node("current")
    world.group(rollout=AUTOMATIC)
    world.run(5)
    assert list(map(said, ("n1", "n2", "current"))) == [["True", "True"], ["True", None], [None, None]]
    world.annotate("n1", {PRE_ACTION: None})
    world.run()
    assert list(map(said, ("n1", "n2"))) == [["False", "False"], ["True", "True"]]
    world.abort()
    world.run()
    assert said("n2") == ["False", "False"]


def test_a_node_under_anothers_maintenance_is_neither_updated_nor_repaired(world):
    world.nodes("n1 n2", annotations=STALE)
    theirs = Condition(IN_PROGRESS, "True", "FirmwareUpgrade")
    set_condition(world, "n1", theirs, "firmware-operator")
    world.cluster.power_off("n1")
    world.group(rollout=AUTOMATIC, health={"repair": True, "maxUnhealthy": 2})
    world.run(7200)
    assert (world.orders(), neighbour_rows(world, "n1")) == (
        [],
        [("firmware-operator", "Maintaining", "FirmwareUpgrade")],
    )
    assert world.get("n1").status.condition(IN_PROGRESS) == theirs

    world.machines.boot("n1")
    set_condition(world, "n1", replace(theirs, status="False"), "")
    world.run()
    assert sorted(world.orders()) == ["update n1", "update n2"]


@pytest.mark.parametrize("role", ["etcd", "master", "controlplane"])
def test_every_control_plane_role_goes_one_at_a_time(world, role):
    for name in world.nodes("a b c", annotations={PRE_ACTION: ""}):
        world.cluster.label_node(name, {f"node-role.kubernetes.io/{role}": "true"})
        world.terminate(name, names.UNHEALTHY)
    world.group(rollout={"maxUnavailable": 3})
    world.run()
    assert [one.phase for one in world.operations()] == ["Drained"]


def test_an_etcd_node_is_missed_however_many_api_servers_there_are(world):
    for name in world.nodes("etcd1 etcd2 etcd3"):
        world.cluster.label_node(name, {names.ETCD_ROLE: "true"})
    world.nodes("api1 api2 api3", is_control_plane=True)
    world.group(rollout=AUTOMATIC)
    world.run(5)
    world.cluster.delete_node("etcd3")
    world.annotate("etcd1", STALE)
    world.run()
    assert (world.orders(), world.progressing().reason) == ([], "ControlPlaneMissing")


def test_the_last_etcd_node_is_never_terminated(world):
    world.cluster.label_node(world.node("etcd1"), {names.ETCD_ROLE: "true"})
    world.node("api1", is_control_plane=True)
    world.group()
    world.terminate("etcd1")
    world.run()
    assert (world.orders(), world.progressing().reason) == ([], "LastControlPlane")
