"""`nodelife plan -f` must take a file if, and only if, `kubectl apply` does."""

import json
from pathlib import Path

import pytest
import yaml

from lifecycle.model.errors import UsageError
from lifecycle.providers.table import unapplied
from nodelife.planning.files import read_groups

HEAD = "apiVersion: nodelife.dev/v1alpha1\nkind: NodeGroup\nmetadata:\n  name: typed\n"
GROUP = HEAD + "spec:\n  selector:\n    matchLabels:\n      pool: typed\n"
AS_JSON = yaml.safe_load(GROUP)


def rollout(text):
    return f"{GROUP}  rollout: {{{text}}}\n"


def days(text):
    return rollout(f"windows: [{{start: 22:00, end: 6:00, days: {text}}}]")


def freeze(start, until):
    return rollout(f"freezes: [{{from: {start}, until: {until}}}]")


TAKEN = {
    "crlf": GROUP.replace("\n", "\r\n"),
    "bom": "\ufeff" + GROUP,
    "utf-16": GROUP.replace("\n", "\r\n").encode("utf-16"),
    "empty documents": f"---\n# the workers\n---\n{GROUP}---\n",
    "json with tabs": json.dumps(AS_JSON, indent="\t"),
    "a list": json.dumps({"apiVersion": "v1", "kind": "List", "items": [AS_JSON]}),
    "a tab before a comment": GROUP + "  paused: true\t# for now\n",
    "trailing tab": GROUP + "  paused: true\t\n",
    "exported": GROUP.replace("  name:", "  namespace: default\n  creationTimestamp: null\n  name:") + "status: {}\n",
    "empty fields": GROUP + "  rollout:\n  drain:\n",
    "a field twice": GROUP + "  paused: false\n  paused: true\n",
    "a number as a key": GROUP + "      7: a\n",
    **{f"paused: {word}": f"{GROUP}  paused: {word}\n" for word in ("yes", "Off", "y", "N", "True")},
    **{
        f"amount {one}": rollout(f"maxUnavailable: {one}")
        for one in ('"2"', "2.0", "25%", "25 %", '" 3"', "010", "1e1")
    },
    **{
        f"days {one}": days(one)
        for one in ("[Mon-Fri]", "[fri - MON, wed]", '["Sat, Sun"]', "[weekends]", "[Mon to Thur]")
    },
    "dates": freeze("2027-12-20", "2028-01-03"),
    "without end": freeze("2027-12-24", "9999-12-31"),
    "one day": freeze("2027-12-24", "2027-12-24"),
    "a date and a time": freeze("2027-12-24T18:00:00+01:00", "2027-12-24"),
}
REFUSED = {
    "tabs": GROUP.replace("  ", "\t"),
    "no apiVersion": GROUP.partition("\n")[2],
    "another version": GROUP.replace("v1alpha1", "v1"),
    "a capital in the name": GROUP.replace("name: typed", "name: Typed"),
    "a stray field": GROUP + "rollout: {}\n",
    "a stray field in metadata": GROUP.replace("  name:", "  lables: {}\n  name:"),
    "a stray document": GROUP + "---\nnotes: none\n",
    "no spec": HEAD,
    "a number as a label": GROUP + "      size: 3\n",
    "a switch as a label": GROUP + "      gpu: y\n",
    "a version as a number": GROUP + "  upToDate: {kubeletVersion: 1.34}\n",
    "a switch in quotes": GROUP + '  paused: "true"\n',
    "a duration without a unit": GROUP + "  drain: {timeout: 300}\n",
    "a duration in words": GROUP + "  drain: {timeout: 5 minutes}\n",
    **{f"amount {one}": rollout(f"maxUnavailable: {one}") for one in ('"0"', "two", "1.5", "101%", '"-1"')},
    **{f"days {one}": days(one) for one in ("Mon-Fri", "[Mon-]", "[Caturday]")},
    **{
        f"date {one}": freeze(one, "2028-01-03")
        for one in ("2027-02-30", "24.12.2027", "2028-01-04", "2027-12-24 18:00")
    },
}


def saved(tmp_path, content):
    (path := tmp_path / "group.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def apply(box, path):
    return box.kubectl("apply", "--dry-run=server", "--output=json", "--filename", path, check=False)


@pytest.mark.parametrize("name", TAKEN)
def test_both_take_it_and_read_it_alike(box, tmp_path, name):
    applied = apply(box, path := saved(tmp_path, TAKEN[name]))
    assert applied.returncode == 0, applied.stderr
    (group,) = read_groups(path)
    assert (group.problem, group.spec) == ("", unapplied("typed", json.loads(applied.stdout)["spec"]).spec)


@pytest.mark.parametrize("name", REFUSED)
def test_both_refuse_it_in_plain_words(box, tmp_path, name):
    applied = apply(box, path := saved(tmp_path, REFUSED[name]))
    try:
        complaint = read_groups(path)[0].problem
    except UsageError as error:
        complaint = str(error)
    assert applied.returncode
    assert complaint
    assert "'^" not in complaint
    assert "should match" not in applied.stderr


def test_a_folder_is_read_whole():
    assert len(read_groups(str(Path(__file__).parents[2] / "deploy/examples"))) >= 5
