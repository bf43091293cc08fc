from datetime import timedelta

from lifecycle.model.provider import Intent, ProviderAction, ProviderRequest
from lifecycle.providers.table import client_for, read_providers


def provider(api, **spec):
    return client_for(*read_providers(spec), api)


def ask(target, action="update", *, replace=True, key="op-1"):
    return ProviderRequest(ProviderAction(action), replace, "op-1", "workers", target, key, timedelta(minutes=30))


def intent(target, action="update", *, replace=True):
    return Intent(ProviderAction(action), replace, target)


def scale_down(target):
    return intent(target, "terminate", replace=False)
