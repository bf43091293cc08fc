"""Installs other projects' CRDs: the real ones where their files are at hand, else stand-ins without a schema."""

import os
from pathlib import Path

import yaml

from lifecycle.kube.api import APPLY, Json
from nodelife.manifests import Definition, path_of
from nodelife.waiting import until

FOLDER = Path(os.environ.get("NODELIFE_TEST_UPSTREAM_CRDS") or Path(__file__).parents[2] / "shared" / "upstream-crds")
VERSIONS = {
    "cluster.x-k8s.io": "v1beta2",
    "machine.sapcloud.io": "v1alpha1",
    "kvm.cloud.sap": "v1",
    "karpenter.sh": "v1",
}


def file_of(group: str, kind: str) -> Path:
    return FOLDER / f"{group}_{kind.lower()}s.yaml"


def stand_in(group: str, kind: str, name_of_version: str) -> Json:
    version = {
        "name": name_of_version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {
            "group": group,
            "scope": "Cluster" if kind in ("Hypervisor", "NodeClaim", "NodePool") else "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [version],
        },
    }


def apply_crd(api, crd: Json) -> None:
    api.patch(path := path_of(crd), crd, Json, content_type=APPLY, force=True)
    until(lambda: api.get(path, Definition).is_established, what=f"the CRD {crd['metadata']['name']}")


def install_crds(api, group: str, *kinds: str) -> None:
    for kind in kinds:
        file = file_of(group, kind)
        apply_crd(api, yaml.safe_load(file.read_text()) if file.exists() else stand_in(group, kind, VERSIONS[group]))
    until(lambda: api.find(f"/apis/{group}", Json), what=f"{group} in discovery")
