"""Cluster API and Gardener. Neither's controllers run here, so the tests take their steps for them."""

import msgspec
import pytest
import yaml

from lifecycle.kube.api import Json
from lifecycle.model import names
from lifecycle.model.provider import Outcome, Target
from lifecycle.providers import cluster_api, gardener
from nodelife.waiting import until
from tests.providers.asking import ask, intent, provider, scale_down
from tests.upstream import VERSIONS, install_crds

CAPI, GARDENER = "cluster.x-k8s.io", "machine.sapcloud.io"
CAPI_MACHINE = {
    "clusterName": "prod",
    "bootstrap": {"dataSecretName": "join"},
    "infrastructureRef": {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "AWSMachine", "name": "m"},
}


class Pool:
    """A MachineDeployment of three, its MachineSet, and the Machines that a test adds."""

    def __init__(self, box, service_api, group, namespace):
        self.api, self.service_api, self.group, self.namespace = box.api, service_api, group, namespace
        box.add_namespace(namespace)
        capi = {"clusterName": "prod", "selector": {}, "template": {"spec": CAPI_MACHINE}}
        spec = {"replicas": 3} | (capi if group == CAPI else {"template": {}})
        self.set = self.create("MachineSet", "pool", spec, self.create("MachineDeployment", "pool", spec, None))

    def path(self, kind, name=""):
        return f"/apis/{self.group}/{VERSIONS[self.group]}/namespaces/{self.namespace}/{kind.lower()}s/{name}".rstrip(
            "/"
        )

    def create(self, kind, name, spec, owner, **metadata):
        if owner:
            reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
            metadata["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
        body = {"apiVersion": f"{self.group}/{VERSIONS[self.group]}", "kind": kind, "spec": spec}
        return self.api.create(self.path(kind), body | {"metadata": {"name": name, **metadata}}, Json)

    def patch(self, kind, name, body):
        self.api.patch(self.path(kind, name), body, Json)

    def add_machine(self, name, *, owned=True, node=None):
        node, owner = node or f"{self.namespace}-{name}", self.set if owned else None
        provider_id = f"aws:///eu-west-1a/i-{self.namespace}{name}"
        if self.group == GARDENER:
            spec = {"providerID": provider_id.replace("1a/", "1/")}  # as its AWS driver writes it
            self.create("Machine", name, spec, owner, finalizers=["test.dev/vm"], labels={"node": node})
        else:
            self.create("Machine", name, CAPI_MACHINE | {"providerID": provider_id}, owner, finalizers=["test.dev/vm"])
            self.patch("Machine", f"{name}/status", {"status": {"nodeRef": {"name": node}}})
        return self.naming(Target(node, f"uid-{name}", provider_id), name)

    def naming(self, target, machine):
        annotations = {cluster_api.MACHINE: machine, cluster_api.NAMESPACE: self.namespace}
        return msgspec.structs.replace(target, annotations=annotations, labels={names.GARDENER_MACHINE: machine})

    def provider(self, **more):
        spec = {"clusterAPI": more} if self.group == CAPI else {"gardener": {"namespace": self.namespace, **more}}
        return provider(self.service_api, **spec)

    def is_deleting(self, name):
        return "deletionTimestamp" in self.api.get(self.path("Machine", name), Json)["metadata"]

    def finish_deleting(self, name):
        self.patch("Machine", name, {"metadata": {"finalizers": None}})

    def size(self):
        return self.api.get(self.path("MachineDeployment", "pool"), Json)["spec"]["replicas"]

    def pass_size_to_the_set(self):
        self.patch("MachineSet", "pool", {"spec": {"replicas": self.size()}})


@pytest.fixture(scope="module", autouse=True)
def crds(box):
    for group in (CAPI, GARDENER):
        install_crds(box.api, group, "Machine", "MachineSet", "MachineDeployment")


@pytest.fixture(params=[CAPI, GARDENER])
def pool(request, box, service_api, unique):
    return Pool(box, service_api, request.param, unique)


def only(group):
    return pytest.mark.parametrize("pool", [group], indirect=True)


@pytest.mark.parametrize("action", ["update", "terminate"])
def test_replacing_deletes_the_machine_and_is_done_only_once_it_is_gone(pool, action):
    target, machines = pool.add_machine("a"), pool.provider()
    assert (machines.check(None), machines.check(intent(target)), pool.is_deleting("a")) == ("", "", False)

    assert [machines.call(ask(target, action)).outcome for _ in range(2)] == [Outcome.WORKING] * 2
    assert pool.is_deleting("a")
    pool.finish_deleting("a")
    answer = machines.call(ask(target, action))
    assert (answer.outcome, answer.machine_is_gone, pool.size()) == (Outcome.DONE, True, 3)


def test_scaling_down_lowers_the_size_once_for_each_machine(pool):
    machines = pool.provider()
    a, b = (ask(pool.add_machine(name), "terminate", replace=False) for name in "ab")

    for request in (a, a, b):
        assert machines.call(request).outcome is Outcome.WORKING
    picked = pool.api.get(pool.path("Machine", "a"), Json)["metadata"]["annotations"]
    assert (cluster_api if pool.group == CAPI else gardener).FIRST_TO_GO.items() <= picked.items()
    assert (pool.size(), pool.is_deleting("a")) == (2, False)  # its set would still replace it

    for _ in range(2):
        pool.pass_size_to_the_set()
        for request in (a, b):
            machines.call(request)
    assert (pool.size(), pool.is_deleting("a"), pool.is_deleting("b")) == (1, True, True)


def test_a_pool_is_not_shrunk_in_the_middle_of_its_own_rollout(pool):
    pool.patch("MachineSet", "pool", {"spec": {"replicas": 2}})
    target = pool.add_machine("a")
    answer = pool.provider().call(ask(target, "terminate", replace=False))

    assert "is rolling out or scaling" in pool.provider().check(scale_down(target))
    assert ("is rolling out or scaling" in answer.message, answer.was_turned_away) == (True, True)
    assert (pool.size(), pool.is_deleting("a")) == (3, False)


def test_a_machine_is_not_replaced_by_an_old_machine_set(pool):
    """With a surge, the old set still has the full size."""
    said = {"type": "RollingOut", "status": "True", "reason": "RollingOut", "message": ""}
    conditions = [said | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
    status = {"conditions": conditions} if pool.group == CAPI else {"replicas": 4, "updatedReplicas": 1}
    pool.patch("MachineDeployment", "pool/status", {"status": status})
    target = pool.add_machine("a")

    assert all("is rolling out" in pool.provider().check(one) for one in (intent(target), scale_down(target)))
    assert (pool.provider().call(ask(target)).outcome, pool.is_deleting("a")) == (Outcome.RETRY, False)


@pytest.mark.parametrize("theirs", [None, "now"])
def test_a_shield_is_lifted_only_if_it_is_ours(pool, theirs):
    key = "cluster.x-k8s.io/skip-remediation" if pool.group == CAPI else "node.machine.sapcloud.io/preserve"
    target = pool.add_machine("a")
    pool.patch("Machine", "a", {"metadata": {"annotations": {key: theirs, "other": ""}}})

    states = [pool.provider().shield(target, is_wanted=is_wanted).shield for is_wanted in (True, True, False)]
    assert states == (["Theirs"] * 3 if theirs else ["Ours", "Ours", "None"])
    assert pool.api.get(pool.path("Machine", "a"), Json)["metadata"]["annotations"].get(key) == theirs


def test_a_missing_permission_to_delete_is_foreseen(box, pool, add_secret):
    box.kubectl("create", "serviceaccount", "reader", "-n", pool.namespace)
    resources = ",".join(f"{kind}.{pool.group}" for kind in ("machines", "machinesets", "machinedeployments"))
    box.kubectl("create", "clusterrole", pool.namespace, "--verb=get,list", f"--resource={resources}")
    role, account = f"--clusterrole={pool.namespace}", f"{pool.namespace}:reader"
    box.kubectl("create", "clusterrolebinding", pool.namespace, role, f"--serviceaccount={account}")
    secret, target = (
        add_secret(box.kubeconfig_for(f"system:serviceaccount:{account}").read_bytes()),
        pool.add_machine("a"),
    )
    until(lambda: "cannot delete" in pool.provider(kubeconfigSecretRef=secret).check(intent(target)))


@only(CAPI)
@pytest.mark.parametrize(
    ("kind", "name", "annotation", "problem"),
    [
        ("Machine", "a", cluster_api.PAUSED, "is paused"),
        ("MachineDeployment", "pool", cluster_api.AUTOSCALED, "fewest"),
    ],
)
def test_what_would_hang_or_be_undone_is_foreseen(pool, kind, name, annotation, problem):
    target = pool.add_machine("a")
    pool.patch(kind, name, {"metadata": {"annotations": {annotation: "3"}}})
    assert problem in pool.provider().check(scale_down(target))


def test_a_pool_is_not_shrunk_for_a_machine_that_someone_else_is_removing(pool):
    target = pool.add_machine("a")
    pool.api.delete(pool.path("Machine", "a"), uid=None)

    assert pool.provider().call(ask(target, "terminate", replace=False)).outcome is Outcome.WORKING
    assert pool.size() == 3


def test_a_machine_without_an_owner_can_be_removed_but_not_replaced(pool):
    target = pool.add_machine("a", owned=False)
    answer = pool.provider().call(ask(target))
    assert (answer.outcome, pool.is_deleting("a")) == (Outcome.FAILED, False)
    assert "nothing would replace it" in answer.message
    assert "nothing would replace it" in pool.provider().check(intent(target))

    pool.provider().call(ask(target, "terminate", replace=False))
    assert pool.is_deleting("a")


def test_a_missing_machine_is_a_problem(pool):
    assert "Machine" in pool.provider().check(intent(pool.naming(Target(f"{pool.namespace}-x", "uid"), "absent")))


@pytest.mark.parametrize("named", ["b", "absent"])
def test_a_node_that_names_a_machine_not_its_own_gets_nothing_done(pool, named):
    own, other = pool.add_machine("a"), pool.add_machine("b")
    target = pool.naming(own, named)
    if named == "b":
        target = msgspec.structs.replace(target, provider_id=other.provider_id)

    assert target.name in pool.provider().check(intent(target))
    assert pool.provider().call(ask(target, "terminate")).outcome is Outcome.FAILED
    assert (pool.is_deleting("a"), pool.is_deleting("b")) == (False, False)


def test_a_later_machine_with_the_same_node_name_is_left_alone(pool):
    target = msgspec.structs.replace(pool.add_machine("a"), provider_id="aws:///eu-west-1a/i-earlier")
    assert (pool.provider().call(ask(target)).outcome, pool.is_deleting("a")) == (Outcome.FAILED, False)


def test_surge_is_refused(pool):
    answer = pool.provider().call(ask(pool.add_machine("a"), "surge"))
    assert (answer.outcome, pool.is_deleting("a")) == (Outcome.FAILED, False)


def test_the_machines_may_be_reached_through_a_kubeconfig_in_a_secret(box, pool, add_secret):
    machines = pool.provider(kubeconfigSecretRef=add_secret(box.kubeconfig_for("alice").read_bytes()))
    since = box.requests_offset()
    machines.call(ask(pool.add_machine("a")))

    assert pool.is_deleting("a")
    deletes = until(lambda: [one for one in box.requests(since) if (one.verb, one.resource) == ("delete", "machines")])
    assert [one.user for one in deletes] == ["alice"]


@only(CAPI)
@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("token: [hush", "does not hold a usable kubeconfig"),
        ("hush", "does not hold a usable kubeconfig"),
        (yaml.safe_dump({"users": [{"name": "u", "user": {"exec": {"command": "true"}}}]}), "uses exec"),
        (yaml.safe_dump({"users": [{"name": "u", "user": {"tokenFile": "hush"}}]}), "uses tokenFile"),
    ],
)
def test_a_bad_kubeconfig_is_named_and_not_quoted(pool, add_secret, content, problem):
    found = pool.provider(kubeconfigSecretRef=add_secret(content.encode())).check(None)
    assert problem in found
    assert "hush" not in found


@only(CAPI)
def test_a_node_name_that_two_clusters_share_needs_the_cluster_named(box, service_api, pool):
    ours = pool.add_machine("a")
    other = Pool(box, service_api, CAPI, f"{pool.namespace}-other")
    theirs = other.add_machine("a", node=ours.name)
    pinned = pool.provider(namespace=pool.namespace, clusterName="prod")

    assert "set namespace and clusterName" in pool.provider().check(intent(theirs))
    assert "is outside" in pinned.check(intent(theirs))
    assert pinned.check(intent(ours)) == ""


@only(CAPI)
def test_a_control_plane_is_not_shrunk(pool):
    pool.set = pool.set | {"kind": "KubeadmControlPlane", "apiVersion": "controlplane.cluster.x-k8s.io/v1beta2"}
    answer = pool.provider().call(ask(target := pool.add_machine("a"), "terminate", replace=False))

    assert "cannot shrink" in pool.provider().check(scale_down(target))
    assert (answer.outcome, pool.is_deleting("a")) == (Outcome.FAILED, False)
    assert "cannot shrink KubeadmControlPlane pool" in answer.message


@only(CAPI)
def test_a_pool_that_the_topology_sizes_is_not_shrunk(pool):
    pool.patch("MachineDeployment", "pool", {"metadata": {"labels": {cluster_api.TOPOLOGY_OWNED: ""}}})
    answer = pool.provider().call(ask(target := pool.add_machine("a"), "terminate", replace=False))
    assert (answer.outcome, pool.size()) == (Outcome.FAILED, 3)
    assert "topology" in pool.provider().check(scale_down(target))


@only(GARDENER)
def test_a_pool_is_not_shrunk_for_a_machine_that_gardener_preserves(pool):
    target = pool.add_machine("a")
    pool.patch("Machine", "a/status", {"status": {"currentStatus": {"preserveExpiryTime": "2099-01-01T00:00:00Z"}}})
    answer = pool.provider().call(ask(target, "terminate", replace=False))
    assert (answer.outcome, pool.size()) == (Outcome.FAILED, 3)
    assert "is preserved" in pool.provider().check(scale_down(target))


def test_a_deletion_that_did_not_come_from_our_scale_down_is_known_for_anothers(pool):
    target = pool.add_machine("m1")
    pool.api.delete(pool.path("Machine", "m1"), uid=None)
    answer = pool.provider().call(ask(target, "terminate", replace=False))
    assert (answer.is_anothers_doing, pool.size()) == (True, 3)


def test_a_call_that_fails_before_any_write_says_so(pool):
    answer = pool.provider(kubeconfigSecretRef={"name": "missing", "key": "value"}).call(ask(pool.add_machine("m1")))
    assert (answer.outcome is Outcome.DONE, answer.was_turned_away) == (False, True)
