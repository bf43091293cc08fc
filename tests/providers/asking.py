from datetime import timedelta

from lifecycle.model.provider import ProviderAction, ProviderRequest
from lifecycle.providers.table import client_for, read_providers


def provider(api, **spec):
    return client_for(*read_providers(spec), api)


def ask(target, action="update", *, replace=True, key="op-1"):
    return ProviderRequest(ProviderAction(action), replace, "op-1", "workers", target, key, timedelta(minutes=30))
