"""The released code is stopped with an operation in each phase, and this code takes all of them up."""

from collections import Counter
from contextlib import ExitStack

import pytest

from lifecycle.model import names
from nodelife.waiting import until
from tests.released import FORMAT_1, installed, unpack
from tests.scenarios.rolling import STALE
from tests.world import World

SURGE = {"maxUnavailable": 0, "maxSurge": 1}
REMOVE, REPLACE = {names.TERMINATE: names.SCALE_DOWN}, {names.TERMINATE: names.UNHEALTHY}
PRE_DRAIN, PRE_ACTION, POST_ACTION = (
    {prefix + "a": ""} for prefix in (names.PRE_DRAIN_HOOK, names.PRE_ACTION_HOOK, names.POST_ACTION_HOOK)
)

# The kind and phase at the upgrade, the node's annotations, what else holds it there, and what the provider must do.
CASES = [
    ("drain", "Drained", {names.DRAIN_PREFIX + "alice": ""}, {}, []),
    ("update", "PreDrain", STALE | PRE_DRAIN, {}, ["update"]),
    ("update", "Draining", STALE, {"is_blocked": True}, ["update"]),
    ("update", "Drained", STALE | PRE_ACTION, {}, ["update"]),
    ("update", "Acting", STALE, {"answers": [202] * 1000}, ["update"]),
    ("update", "Returning", STALE, {"is_late": True}, ["update"]),
    ("update", "PostAction", STALE | POST_ACTION, {}, ["update"]),
    ("update", "Settling", STALE, {"rollout": {"minReadySeconds": 600}}, ["update"]),
    ("update", "Halted", STALE, {"answers": [422]}, ["update"]),
    ("surge", "Acting", STALE, {"rollout": SURGE, "answers": [202] * 1000}, ["surge", "terminate"]),
    ("surge", "Returning", STALE, {"rollout": SURGE, "is_late": True}, ["surge", "terminate"]),
    ("update", "Drained", STALE | PRE_ACTION, {"rollout": SURGE}, ["surge", "terminate"]),
    ("terminate", "Acting", REMOVE, {"answers": [202] * 1000}, ["terminate"]),
    ("terminate", "PostAction", REPLACE | POST_ACTION, {}, ["terminate"]),
    ("terminate", "Returning", REPLACE, {"is_late": True}, ["terminate"]),
    ("terminate", "Halted", REMOVE, {"answers": [422]}, ["terminate"]),
]


@pytest.fixture
def released(tmp_path):
    return unpack(tmp_path) or pytest.skip(f"this checkout lacks the commit {FORMAT_1}")


class Case(World):
    def begin(self, annotations, *, rollout=None, answers=(), is_late=False, is_blocked=False):
        self.subject, self.provider, self.is_late = self.node(annotations=annotations), self.machines(), is_late
        self.provider.answers, self.provider.never_return = list(answers), {self.subject} if is_late else set()
        if is_blocked:
            self.app("web", budget=0)
            self.ready()
            self.node()
        spec = {
            "provider": {"webhook": {"url": self.provider.url}},
            "rollout": {"start": "Automatic", **(rollout or {})},
        }
        self.stage.add_group(self.name, spec)
        self.is_blocked, self.size = is_blocked, 1 + is_blocked - (annotations == REMOVE)

    def is_in(self, kind, phase):
        return [(one.kind, one.phase) for one in self.operations_so_far() if not one.finished_at] == [(kind, phase)]

    def let_finish(self, kind):
        self.provider.answers.clear()
        self.change_group(rollout={"minReadySeconds": 0})
        if self.get(self.subject):
            self.annotate(
                self.subject, dict.fromkeys([*PRE_DRAIN, *PRE_ACTION, *POST_ACTION, names.DRAIN_PREFIX + "alice"])
            )
        if self.is_blocked:
            self.change_budget("web", maxUnavailable=1)
        if self.is_late:
            self.box.reboot_node(self.subject) if kind == "update" else self.node()

    def is_done(self):
        members = self.members()
        is_clean = all(set(node.annotations) <= {names.UPDATED_AT} and not node.spec.unschedulable for node in members)
        return is_clean and len(members) == self.size and all(one.finished_at for one in self.operations_so_far())


def test_an_upgrade_in_the_middle_of_every_phase(own_stage, released):
    stage = installed(own_stage, released)
    admin = stage.env | {"KUBECONFIG": str(stage.box.kubeconfig)}
    with ExitStack() as stack:
        stack.callback(stage.engine.dispose)
        cases = {stack.enter_context(Case(stage)): case for case in CASES}
        with stage.service(released, workers=1):
            for world, (_, _, annotations, options, _) in cases.items():
                world.begin(annotations, **options)
            for world, (kind, phase, *_) in cases.items():
                until(lambda: world.is_in(kind, phase), 60, f"{kind} to be {phase}")  # noqa: B023
            halted = [world for world, (_, phase, *_) in cases.items() if phase == "Halted"]
            for world in halted:
                world.wait_group("Halted")
        history = stage.query("SELECT id, at, action, detail FROM transitions ORDER BY id")
        under_way = {row.id for row in stage.query("SELECT id FROM operations WHERE finished_at IS NULL")}

        for command in ("migrate", "install"):
            stage.nodelife(command, env=admin, check=True)
        stage.engine.dispose()  # its prepared statements are for the old columns
        with stage.service(workers=1) as service:
            halted[0].settle()
            assert {row.id for row in stage.query("SELECT id FROM operations WHERE finished_at IS NULL")} == under_way
            assert not stage.query("SELECT FROM transitions WHERE id > %s AND action = 'uncordon'", history[-1].id)
            for world, (kind, *_) in cases.items():
                world.let_finish(kind)
            halted[0].run("retry", *(world.subject for world in halted))
            for world, (kind, phase, *_, actions) in cases.items():
                until(world.is_done, 60, f"the {kind} that was {phase} to end")
                done = Counter(
                    {call.key: call.body["action"] for call in world.provider.calls if call.code == 200}.values()
                )
                assert done == Counter(actions), (kind, phase)
            assert "Traceback" not in service.workers[0].output()
        assert (
            stage.query("SELECT id, at, action, detail FROM transitions WHERE id <= %s ORDER BY id", history[-1].id)
            == history
        )
