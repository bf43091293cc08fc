"""Argo CD's health check, in the Lua that it embeds, on the status of a real group."""

from pathlib import Path

import yaml
from lupa.lua51 import LuaRuntime

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model import names
from nodelife.waiting import until
from tests.scenarios.rolling import STALE

(SCRIPT,) = yaml.safe_load((Path(__file__).parents[2] / "deploy/argocd/health.yaml").read_text())["data"].values()


def health_of(group):
    lua = LuaRuntime()
    lua.globals().obj = lua.table_from(group, recursive=True)
    return lua.execute(SCRIPT).status


def test_it_follows_a_group_through_a_roll(world):
    def group():
        return world.api.get(paths.of(paths.NODE_GROUPS, world.name), Json)

    def wait_for(status):
        until(lambda: health_of(group()) == status, what=f"the group to be {status}")

    node, machines = world.node(annotations=STALE | {names.PRE_ACTION_HOOK + "a": ""}), world.machines()
    machines.answers = [422]
    world.group(machines)
    wait_for("Healthy")
    edited = group()
    edited["metadata"]["generation"] += 1
    assert [health_of(edited), health_of({"metadata": {"generation": 1}})] == ["Progressing"] * 2

    world.change_group(paused=True, rollout={"start": "Automatic"})
    wait_for("Suspended")
    world.change_group(paused=False)
    world.wait_phase(node, "Drained")
    wait_for("Progressing")
    world.annotate(node, {names.PRE_ACTION_HOOK + "a": None})
    wait_for("Degraded")
