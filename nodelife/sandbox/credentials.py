"""The sandbox's certificate, tokens and kubeconfig files."""

import ipaddress
import json
import secrets
from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from lifecycle.model.errors import NodelifeError
from nodelife.local.files import write_private
from nodelife.local.processes import LOOPBACK

CONTROLLER_MANAGER = "system:kube-controller-manager"
SCHEDULER = "system:kube-scheduler"
KUBELET = "sandbox:kubelet"
ADMINS = ("admin", "alice", "bob", CONTROLLER_MANAGER, SCHEDULER, KUBELET)
USERS = (*ADMINS, "nobody")


class Credentials:
    """One self-signed certificate serves every loopback server. Its key also signs service account tokens.

    `addresses` are further ones for the certificate, and `users` are further users, each with its group.
    """

    def __init__(self, folder: Path, addresses: Sequence[str] = (), users: Mapping[str, str] | None = None) -> None:
        key, certificate = _self_signed([LOOPBACK, *addresses])
        self.key = write_private(folder / "tls.key", key)
        self.certificate = write_private(folder / "tls.crt", certificate)
        self.ca_bundle = b64encode(certificate.encode()).decode()
        groups = {user: "system:masters" if user in ADMINS else "visitors" for user in USERS} | dict(users or {})
        self.tokens = {user: secrets.token_hex(16) for user in groups}
        rows = [f"{token},{user},{user},{groups[user]}\n" for user, token in self.tokens.items()]
        self.token_file = write_private(folder / "tokens.csv", "".join(rows))

    def write_kubeconfig(self, path: Path, *, server: str, user: str, token: str) -> Path:
        cluster = {"server": server, "certificate-authority-data": self.ca_bundle}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "current-context": "sandbox",
        }
        return write_private(path, json.dumps(kubeconfig, indent=2))


def _self_signed(addresses: Sequence[str]) -> tuple[str, str]:
    """A key and its certificate. Elliptic, because the RSA keys that the servers would make slow their start."""
    try:
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import ec
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
    except ImportError as error:
        raise NodelifeError("the sandbox needs the `local` extra. Run pip install 'nodelife[local]'") from error
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "nodelife sandbox")])
    hosts = [x509.IPAddress(ipaddress.ip_address(address)) for address in addresses]
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    return private.decode(), certificate.public_bytes(Encoding.PEM).decode()
