"""The web process as `nodelife up` runs it."""

import pytest

from nodelife.local.processes import free_port
from nodelife.local.service import LocalService, isolated_environment
from tests.history.serving import fetch


@pytest.fixture
def local(history_url, tmp_path):
    def local(**settings):
        env = isolated_environment(tmp_path / "no-cluster", history_url, "") | settings
        return LocalService(tmp_path, env, workers=0, watchers=0, web_port=free_port())

    return local


def test_its_link_outlives_a_restart(local):
    with local() as service:
        link = service.link
        service.web.kill()
        service.start()
        assert (service.link, fetch(link, token=None).status) == (link, 200)
        assert link.partition("token=")[2] not in service.web.log.read_text()


def test_a_chosen_token_is_kept_and_is_not_in_the_link(local):
    with local(NODELIFE_WEB_TOKEN="chosen") as service:
        assert "token" not in service.link
        assert fetch(service.link, token="chosen").status == 200
