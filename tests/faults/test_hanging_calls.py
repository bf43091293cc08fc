"""A call that hangs ends at its deadline, and meanwhile holds only its share of the threads."""

import threading
from contextlib import suppress

import pytest

from lifecycle.kube import api, deadlines
from lifecycle.kube.errors import UnreachableError
from lifecycle.kube.kubeconfig import Cluster, Context
from lifecycle.model import names
from lifecycle.model.errors import DeferredError, NodelifeError
from lifecycle.model.provider import Outcome, Target
from lifecycle.model.work import admission, machines
from lifecycle.providers import guard
from nodelife.waiting import until
from tests.faults.dripping import Dripping
from tests.providers.asking import ask, provider
from tests.sandbox.admission import SilentWebhook
from workers import notifier
from workers.news import Level
from workers.shares import Shares

HOOK = f"{names.PRE_ACTION_HOOK}test"


@pytest.fixture
def dripping():
    with Dripping() as dripping:
        yield dripping


def test_a_dripping_provider_is_cut_off_and_leaves_no_thread_or_socket(dripping, monkeypatch):
    monkeypatch.setattr(guard, "LIMIT_SECONDS", 0.3)
    answer = provider(None, webhook={"url": dripping.url}).call(ask(Target("n1", "uid")))
    assert (answer.outcome, answer.was_turned_away) == (Outcome.RETRY, False)
    until(lambda: dripping.given_up == 1, what="the socket to close")
    assert not [thread for thread in threading.enumerate() if "provider" in thread.name]


def test_a_dripping_api_server_is_cut_off_and_no_call_begins_after_the_deadline(dripping):
    context = Context(Cluster(dripping.url))
    with deadlines.within(0.3):
        with pytest.raises(UnreachableError, match="timed out"):
            api.Api(context).call("GET", "/version")
        with pytest.raises(deadlines.OverdueError):
            api.Api(context).call("GET", "/version")
    assert dripping.calls == 1


def test_a_dripping_notification_is_cut_off(dripping, monkeypatch):
    monkeypatch.setattr(notifier, "LIMIT_SECONDS", 6)
    destination = notifier.Notifier(None, f"json://{dripping.host}/", "", is_pager=False)
    with pytest.raises(NodelifeError, match="did not answer within 6 s"):
        destination._send("nodelife: n1 is lost", ["n1 is lost"], Level.FAILURE)
    until(lambda: dripping.given_up == dripping.calls, what="the socket to close")


def test_a_service_gets_its_share_and_whoever_was_deferred_is_woken_in_turn():
    def is_deferred(callee, key):
        with suppress(DeferredError), shares.of(callee, key):
            return False
        return True

    woken = []
    shares = Shares(1, woken.append)
    with shares.of(admission("hung", "team1"), "a"):
        assert [is_deferred(admission("hung", team), team) for team in ("team2", "team3")] == [True, True]
        with shares.of(admission("other"), "d"):
            assert (is_deferred(admission("third"), "e"), is_deferred(machines("provider"), "f")) == (True, False)
        assert woken == ["e"]
    assert woken == ["e", "team2"]


def test_whoever_loses_its_share_to_a_newcomer_keeps_its_place():
    def ask(key):
        with pytest.raises(DeferredError), shares.of(machines("hung"), key):
            pass

    woken = []
    shares = Shares(1, woken.append)
    with shares.of(machines("hung"), "holder"):
        ask("first")
        ask("second")
    with shares.of(machines("hung"), "newcomer"):
        ask("first")
    assert woken == ["first", "first"]


def test_a_person_is_served_while_a_provider_hangs(world, running, dripping):
    mine, hung = world.loaded_node(), world.nodes(20, labels={"hung": ""})
    selector = {"matchLabels": {"pool": world.name, "hung": ""}}
    rollout = {"maxUnavailable": 20}
    spec = {"selector": selector, "provider": {"webhook": {"url": dripping.url}}, "rollout": rollout}
    world.stage.add_group(world.name, spec | {"hooks": {"preAction": ["test"]}})
    world.wait_group("Idle")
    for node in hung:
        world.annotate(node, {names.TERMINATE: names.SCALE_DOWN})
    # The check before a cordon needs a share too, so no call may hang until all are past it.
    for node in hung:
        world.wait_phase(node, "Drained")
        until(lambda node=node: HOOK in world.get(node).annotations, what="its hook")
    for node in hung:
        world.annotate(node, {HOOK: None})
    until(
        lambda: [one.phase for one in world.operations_so_far()] == ["Acting"] * 20, 60, "all to be with the provider"
    )

    until(lambda: dripping.given_up >= 4 and dripping.calls == dripping.given_up + 4, 30, "the next four calls")
    given_up = dripping.given_up
    world.hold(mine)
    world.wait_for(mine, names.DRAINED)
    assert (dripping.given_up - given_up < 4, dripping.calls - dripping.given_up <= 4) == (True, True)


def test_a_person_is_served_while_an_admission_webhook_hangs(world, running):
    *drained, mine = world.nodes(11)
    for node in drained:
        world.pod(f"on-{node}", node)
    world.ready()
    with SilentWebhook(world.box, world.name) as webhook:
        for node in drained:
            world.hold(node, force=True)
        until(lambda: len(webhook.asked) == 4 and all(map(world.is_cordoned, drained)), what="all to be cordoned")
        world.hold(mine)
        world.wait_for(mine, names.DRAINED)
        assert len(webhook.asked) == 4
        webhook.may_answer.set()
        for node in drained:
            world.wait_for(node, names.DRAINED)
