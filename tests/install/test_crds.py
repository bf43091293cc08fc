"""The API server and `read_group` must agree on what a valid group is."""

import msgspec
import pytest
from msgspec.structs import replace

from lifecycle.kube import paths
from lifecycle.kube.errors import ApiError
from lifecycle.model import names
from lifecycle.providers.table import ProviderSpec, unapplied
from nodelife.crds import fleet_crd, node_group_crd

SELECTOR = {"selector": {"matchLabels": {"pool": "crd-test"}}}
WEBHOOK = {"webhook": {"url": "https://machines.example.com/nodelife"}}
JOB = {"job": {"template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"image": "sh"}]}}}}
NO_VALUES = {"matchExpressions": [{"key": "a", "operator": "In"}]}


def submit(box, spec, kind="NodeGroup", name="crd-test"):
    """The spec as the server would store it. Nothing is stored."""
    body = {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
    collection = paths.NODE_GROUPS if kind == "NodeGroup" else paths.FLEETS
    answer = box.api.call("POST", collection, query={"dryRun": "All", "fieldValidation": "Strict"}, body=body)
    return msgspec.json.decode(answer)["spec"]


def window(**fields):
    return {"rollout": {"windows": [{"start": "22:00", "end": "06:00", **fields}]}}


def freeze(start, until):
    return {"rollout": {"freezes": [{"from": start, "until": until}]}}


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"selector": {"matchExpressions": [{"key": "a", "operator": "Exists"}]}},
        {"upToDate": {"labels": {"a": "b"}, "maxAge": "30d", "rolloutAfter": "2027-01-01T00:00:00.5+01:00"}},
        {"rollout": {"maxUnavailable": "0%"}},
        {"rollout": {"maxUnavailable": 0, "maxSurge": "10%"}, "provider": {"aws": {}}},
        {"rollout": {"maxSurge": 2}, "provider": WEBHOOK},
        {"rollout": {"maxSurge": "0%"}, "provider": JOB},
        {"provider": {"clusterAPI": {"kubeconfigSecretRef": {"name": "a", "key": "value"}}}},
        {"provider": {"gardener": {"namespace": "shoot"}}},
        {"drain": {"timeout": "0", "rules": [{"podSelector": {"matchLabels": {"a": "b"}}, "order": -1}, {}]}},
        {"health": {"conditions": []}, "hooks": {"preDrain": ["ceph"]}},
        window(),
        window(days=["Sat", "sunday"], timeZone="Europe/Berlin"),
        freeze("2027-01-01T01:00:00+02:00", "2027-01-01T00:00:00Z"),
    ],
    ids=str,
)
def test_a_valid_group_means_the_same_with_the_servers_defaults(box, spec):
    written, stored = unapplied("a", SELECTOR | spec), unapplied("a", submit(box, SELECTOR | spec))
    assert (written.problem, stored.problem) == ("", "")
    assert with_typed_provider(stored.spec) == with_typed_provider(written.spec)


def with_typed_provider(spec):
    return replace(spec, provider=msgspec.convert(spec.provider, ProviderSpec | None))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"selector": {}}, "the selector is empty"),
        ({"selector": {"matchLabels": {}, "matchExpressions": []}}, "the selector is empty"),
        ({"selector": NO_VALUES}, "need at least one value"),
        ({"drain": {"rules": [{"namespaceSelector": NO_VALUES}]}}, "need at least one value"),
        ({"provider": {}}, "exactly one provider"),
        ({"provider": WEBHOOK | JOB}, "exactly one provider"),
        ({"provider": JOB, "rollout": {"maxSurge": 1}}, "the job provider cannot surge"),
        ({"provider": {"clusterAPI": {}}, "rollout": {"maxSurge": "1%"}}, "the clusterAPI provider cannot surge"),
        ({"provider": {"gardener": {"namespace": "a"}}, "rollout": {"maxSurge": 1}}, "gardener provider cannot surge"),
        ({"provider": {"webhook": {"url": "file:///a"}}}, "url"),
        ({"rollout": {"maxUnavailable": 0}}, "both 0"),
        ({"rollout": {"maxUnavailable": 0, "maxSurge": "0%"}}, "both 0"),
        ({"rollout": {"maxUnavailable": -1}}, "maxUnavailable"),
        ({"rollout": {"maxUnavailable": "101%"}}, "maxUnavailable"),
        ({"rollout": {"maxUnavailable": "two"}}, "must be a count such as 2"),
        ({"drain": {"timeout": "soon"}}, "timeout"),
        ({"drain": {"onTimeout": "Never"}}, "onTimeout"),
        ({"drian": {}}, "drian"),
        ({"hooks": {"preDrain": ["a/b"]}}, "preDrain"),
        ({"upToDate": {"rolloutAfter": "2027-01-01T00:00:00"}}, "rolloutAfter"),
        ({"upToDate": {"rolloutAfter": "2027-02-30T00:00:00Z"}}, "rolloutAfter"),
        (freeze("2027-01-02T00:00:00Z", "2027-01-01T00:00:00Z"), "must end after it begins"),
        (window(days=["Caturday"]), "days"),
        (window(end="25:00"), "end"),
        *((window(timeZone=zone), "IANA name") for zone in ("Europe/Atlantis", "+01:00", "Local", "")),
    ],
    ids=str,
)
def test_an_invalid_group_is_refused_by_both(box, spec, message):
    with pytest.raises(ApiError, match=message):
        submit(box, SELECTOR | spec)
    assert unapplied("a", SELECTOR | spec).problem


def test_nested_defaults_are_filled_in(box):
    spec = submit(box, SELECTOR)
    assert (spec["rollout"]["maxUnavailable"], spec["drain"]["timeout"], spec["health"]["repair"]) == (1, "2h", False)


def test_there_is_only_one_fleet(box):
    with pytest.raises(ApiError, match="the only Fleet is named cluster"):
        submit(box, {}, "Fleet", "other")


def test_no_refusal_can_show_a_pattern():
    assert '"pattern"' not in msgspec.json.encode([node_group_crd(), fleet_crd()]).decode()


@pytest.mark.parametrize("crd", [node_group_crd(), fleet_crd()], ids=["NodeGroup", "Fleet"])
def test_every_field_has_a_description(crd):
    def undescribed(schema):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield from [] if field.get("description") else [name]
            yield from undescribed(field)

    assert list(undescribed(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"])) == ["metadata"]
