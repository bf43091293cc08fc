"""The bearer token that a gate may send."""

from lifecycle.kube.api import Api
from lifecycle.model.errors import NodelifeError
from lifecycle.model.spec import SecretRef
from lifecycle.providers.credentials import read_secret


def authorization(api: Api, ref: SecretRef | None) -> dict[str, str]:
    if ref is None:
        return {}
    token = read_secret(api, ref).decode("latin-1").strip()
    if not (token.isascii() and token.isprintable()):  # the HTTP library's error would quote it
        raise NodelifeError(f"the token in Secret {ref.namespace}/{ref.name} is not one line of ASCII")
    return {"Authorization": f"Bearer {token}"}
