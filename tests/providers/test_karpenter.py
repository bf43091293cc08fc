"""What the `karpenter` provider refuses. `tests/neighbours` has it at work."""

import msgspec
import pytest

from lifecycle.kube.api import Json
from lifecycle.model.provider import Outcome, Target
from lifecycle.providers.karpenter import NODE_CLAIMS
from tests.providers.asking import ask, intent, provider
from tests.upstream import install_crds


@pytest.fixture(scope="module", autouse=True)
def crds(box):
    install_crds(box.api, "karpenter.sh", "NodeClaim", "NodePool")


@pytest.fixture
def add_claim(box, unique):
    def add(suffix):
        name = unique + suffix
        metadata = {"name": name, "finalizers": ["karpenter.sh/termination"]}
        box.api.create(NODE_CLAIMS, {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata}, Json)
        box.api.patch(f"{NODE_CLAIMS}/{name}/status", {"status": {"nodeName": name, "providerID": f"id/{name}"}}, Json)
        return Target(name, "uid", f"id/{name}", owner=name)

    return add


def is_deleting(box, target):
    return "deletionTimestamp" in box.api.get(f"{NODE_CLAIMS}/{target.name}", Json)["metadata"]


@pytest.mark.parametrize("owner", ["", "absent", "another"])
def test_the_node_claim_decides_whatever_owner_the_node_names(box, service_api, add_claim, owner):
    own, other, karpenter = add_claim("a"), add_claim("b"), provider(service_api, karpenter={})
    target = msgspec.structs.replace(own, owner=other.name if owner == "another" else owner)
    assert (karpenter.check(None), karpenter.check(intent(target)), is_deleting(box, own)) == ("", "", False)
    assert [karpenter.call(ask(target)).outcome for _ in range(2)] == [Outcome.WORKING] * 2
    assert (is_deleting(box, own), is_deleting(box, other)) == (True, False)


def test_a_node_that_reports_another_machine_gets_nothing_done(box, service_api, add_claim):
    own, other, karpenter = add_claim("a"), add_claim("b"), provider(service_api, karpenter={})
    target = msgspec.structs.replace(own, provider_id=other.provider_id, owner=other.name)
    assert "does not point back" in karpenter.check(intent(target))
    assert karpenter.call(ask(target)).outcome is Outcome.FAILED
    assert (is_deleting(box, own), is_deleting(box, other)) == (False, False)


def test_a_node_that_is_not_karpenters_is_refused_before_the_cordon(service_api, unique):
    assert "no NodeClaim points back" in provider(service_api, karpenter={}).check(intent(Target(unique, "uid")))
