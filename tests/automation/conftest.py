import secrets

import pytest

from lifecycle.kube import paths
from lifecycle.kube.api import Api, Json
from nodelife.sandbox.stage import SERVICE_USER


@pytest.fixture(scope="module")
def service_api(box):
    return Api.connect(str(box.kubeconfig_for(SERVICE_USER)))


@pytest.fixture
def add_secret(box):
    def add(entries):
        body = {"metadata": {"name": f"s{secrets.token_hex(4)}"}, "stringData": entries}
        return box.api.create(paths.within(paths.SECRETS, "nodelife"), body, Json)["metadata"]["name"]

    return add
