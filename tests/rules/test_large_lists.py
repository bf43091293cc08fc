"""A list that is decoded piece by piece equals one that is decoded whole, and quantities read as upstream's do."""

import itertools
import json

import msgspec
import pytest
from kubernetes.utils import parse_quantity

from lifecycle.kube import large_lists
from lifecycle.kube.api import Page
from lifecycle.model.decoding import decode
from lifecycle.model.workloads import Pod
from nodelife.planning.capacity import millis_of

SEAM = '},{"metadata":{'
ODD = {
    "plain": {},
    "the seam in a string": {"spec": {"nodeName": SEAM}},
    "the seam in an inner list": {"inner": [{"metadata": {}}] * 9},
    "a year that needs taming": {"status": {"startTime": "0000-01-01T00:00:00Z"}},
}


def listed(count, odd):
    pods = [{"metadata": {"name": f"p{number}"}} | (odd if number % 3 else {}) for number in range(count)]
    return json.dumps({"kind": "PodList", "metadata": {}, "items": pods}, separators=(",", ":")).encode() + b"\n"


@pytest.mark.parametrize("odd", ODD.values(), ids=ODD)
def test_wherever_the_chunks_end(monkeypatch, odd):
    monkeypatch.setattr(large_lists, "PIECE_BYTES", 50)
    for count, size in itertools.product((0, 1, 2, 30), (1, 7, 64, 333, 10_000)):
        chunks = map(bytes, itertools.batched(whole := listed(count, odd), size, strict=False))
        assert list(large_lists.items_in(chunks, Pod)) == decode(whole, Page[Pod]).items


def test_items_come_before_the_list_has_ended_and_half_a_list_is_an_error(monkeypatch):
    monkeypatch.setattr(large_lists, "PIECE_BYTES", 50)
    items = large_lists.items_in([listed(30, {})[:500]], Pod)
    assert next(items).name == "p0"
    with pytest.raises(msgspec.DecodeError):
        list(items)


@pytest.mark.parametrize("number", ["0", "1", "250", "1.5"])
def test_quantities(number):
    for suffix in ["", "e3", "E3", "e-3", *"numkMGTPE", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]:
        assert millis_of(number + suffix) == pytest.approx(
            float(parse_quantity(number + suffix)) * 1000, abs=0.5, rel=1e-12
        )
