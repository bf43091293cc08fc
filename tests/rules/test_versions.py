"""Which reported kubelet versions are the one that a group asks for."""

import pytest

from lifecycle.rules.rollout.drift import drift_reasons_of
from tests.rules import making


@pytest.mark.parametrize(
    ("wanted", "current", "is_up_to_date"),
    [
        ("v1.34.3", "v1.34.3-eks-1a2b3c", True),
        ("v1.34.3", "v1.34.3+k3s1", True),
        (" V1.34.3 ", "v1.34.3-gke.1200", True),
        ("v1.34.3", "v1.34.30", False),
        ("v1.34.3+k3s2", "v1.34.3+k3s1", False),
        ("v1.34.3+k3s2", "v1.34.3", False),
        ("v1.34.3+K3S2", "v1.34.3+k3s2", True),
        ("1.34", "v1.34.7+rke2r1", True),
        ("1.3", "v1.34.7", False),
        ("1.34", "v1.35.0", False),
        (">=1.34.3", "v1.34.3-eks-1a2b3c", True),
        (">= v1.34.3", "v1.34.10", True),
        (">=1.34.3", "v1.35.0", True),
        (">=1.34.3", "v1.34.2", False),
        (">=1.34", "v1.9.0", False),
        (">=1.34", "", False),
        ("nightly", "Nightly", True),
    ],
)
def test_kubelet_version(wanted, current, is_up_to_date):
    node, group = making.node(info={"kubeletVersion": current}), making.group(upToDate={"kubeletVersion": wanted})
    assert (not drift_reasons_of(node, group, making.NOW)) == is_up_to_date
