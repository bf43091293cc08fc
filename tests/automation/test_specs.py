"""What `kubectl apply` refuses, the service would have named; and the examples are sound."""

import copy

import pytest
import yaml

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError
from lifecycle.model import names
from lifecycle.providers.table import unapplied
from tests.history.manual import ROOT

WEBHOOK, JOB = {"webhook": {"url": "https://example.com"}}, {"job": {"template": {}}}
SECRET = {"apiVersion": "v1", "kind": "Secret", "name": "a", "jsonPath": ".data.a", "equals": "b"}


def gates(*given):
    return {"rollout": {"gates": [{"name": "g", **one} for one in given]}}


def trigger(when, action="Drain", **more):
    return {"triggers": [{"name": "t", "when": when, "action": action, **more}]}


def repair(*remedies, **more):
    return {"health": {"repair": True, "remediation": list(remedies)}, **more}


def applied(box, spec):
    body = {"apiVersion": names.API_VERSION, "kind": "NodeGroup", "metadata": {"name": "tried"}, "spec": spec}
    box.api.call("POST", paths.NODE_GROUPS, query={"dryRun": "All", "fieldValidation": "Strict"}, body=body)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (gates({}), "exactly one of these: prometheus"),
        (gates(WEBHOOK | {"prometheus": {"url": "http://a", "query": "up"}}), "exactly one of these"),
        (gates(WEBHOOK, WEBHOOK), "Duplicate value"),
        (gates({"webhook": {"url": "example.com"}}), "webhook.url"),
        (gates({"resource": SECRET}), "a gate cannot read a Secret"),
        (gates({"resource": SECRET | {"kind": "Pod", "name": "../secrets/a"}}), "resource.name"),
        (trigger({}), "exactly one of these: condition"),
        (trigger({"taint": "a", "label": "b"}), "exactly one of these"),
        (trigger({"condition": "Ready=Maybe"}), "when.condition"),
        (trigger({"label": "a", "for": "2"}), "when.for"),
        (trigger({"taint": names.UNSCHEDULABLE_TAINT}), "would never clear"),
        (trigger({"condition": "Drained"}), "would never clear"),
        (trigger({"label": "a"}, "Cordon", deadline="25s"), "only with Drain or Replace"),
        (trigger({"label": "a"}, "Update"), "a provider that can update"),
        (trigger({"label": "a"}, "Replace") | {"provider": JOB}, "a provider that can replace"),
        (repair("Fence", provider=WEBHOOK), "cannot fence"),
        (repair("Reboot", provider={"clusterAPI": {}}), "cannot reboot"),
        (repair("Reboot"), "cannot reboot"),
        (repair("Replace", "Reboot", provider=WEBHOOK), "nothing after Replace"),
        (repair("Reboot", "Reboot", provider=WEBHOOK), "each remedy once"),
        (repair(provider=WEBHOOK), "at least 1"),
        ({"provider": {"job": {"template": {}, "updates": "Replace"}}}, "job.updates"),
        (
            {"provider": {"redfish": {"secretRef": {"name": "a"}, "systems": {"n": "http://b/redfish/v1/Systems/1"}}}},
            "must be a URL such as https://bmc1",
        ),
    ],
)
def test_a_bad_spec_is_refused(box, spec, words):
    spec = {"selector": {"matchLabels": {"a": "b"}}, **copy.deepcopy(spec)}
    with pytest.raises(ApiError) as refusal:
        applied(box, spec)
    assert words in refusal.value.message
    assert unapplied("tried", spec).problem


@pytest.mark.parametrize("path", sorted(ROOT.glob("deploy/examples/*.yaml")), ids=lambda path: path.stem)
def test_an_example_is_accepted(box, path):
    spec = yaml.safe_load(path.read_text())["spec"]
    applied(box, spec)
    assert unapplied("tried", spec).problem == ""
