"""Reboots and fences bare-metal servers through their BMCs."""

from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Annotated

from lifecycle.kube import paths
from lifecycle.model import limits, names
from lifecycle.model.errors import NodelifeError
from lifecycle.model.objects import Node, Object
from lifecycle.model.policy import Updates
from lifecycle.model.provider import Answer, Capabilities, Intent, Outcome, ProviderAction, ProviderRequest, Target
from lifecycle.model.spec import Spec, doc, text
from lifecycle.providers import bmc
from lifecycle.providers.credentials import read_entries
from lifecycle.providers.driver import Driver
from lifecycle.providers.guard import RefusedError, only_reading

POLL_SECONDS = 1
MOST_PROBED = 3
_KEYS = ("username", "password", "ca.crt")

SystemUrl = Annotated[
    str, text(r"^https://[^\s/@]+/redfish/v1/Systems/[^\s?#]+$", "a URL such as https://bmc1/redfish/v1/Systems/1", 512)
]


class Credentials(Spec, frozen=True):
    name: Annotated[str, doc("The Secret's name.")]
    namespace: Annotated[str, doc("Its namespace.")] = names.NAMESPACE


class RedfishSpec(Spec, frozen=True):
    systems: Annotated[
        Mapping[str, SystemUrl], doc("By node name: https://BMC/redfish/v1/Systems/ID.", max_length=limits.BMCS)
    ]
    secret_ref: Annotated[
        Credentials, doc("Has username, password and maybe ca.crt. NODE.username and so on are for one node.")
    ]


class Redfish(Driver[RedfishSpec]):
    """A node's BMC is found by the node's name alone. All else on a Node is its kubelet's to write."""

    name, description, spec_type = "redfish", "Reboot and fence servers through their BMCs.", RedfishSpec
    capabilities = Capabilities(Updates.REBOOT, can_terminate=False, can_fence=True)

    def check(self, intent: Intent | None) -> None:
        systems = self._spec.systems
        if shared := [
            url for url, times in Counter(url.rstrip("/").lower() for url in systems.values()).items() if times > 1
        ]:
            raise RefusedError(f"two nodes have the system {shared[0]}")
        if intent is None:
            self._probe()
            return
        with self._connected(intent.target.name) as server:
            is_fence = intent.action is ProviderAction.POWER_OFF
            needed = ("ForceOff", "On") if is_fence else (_restart_for(server, self._node(intent.target)),)
            if lacking := [one for one in needed if not server.allows(one)]:
                raise RefusedError(f"the BMC of {intent.target.name} does not offer {lacking[0]}")

    def _probe(self) -> None:
        """A wrong password shows now, and not when a node has died. One dead BMC does not stop the group."""
        failures = []
        for name in sorted(self._spec.systems)[:MOST_PROBED]:
            try:
                with self._connected(name):
                    return
            except NodelifeError as error:
                failures.append(error)
        raise failures[0] if failures else RefusedError("spec.provider.redfish.systems is empty")

    def call(self, request: ProviderRequest) -> Answer:
        with ExitStack() as stack:
            with only_reading():
                server = stack.enter_context(self._connected(request.target.name))
            match request.action:
                case ProviderAction.POWER_OFF:
                    return _switch(server, request, "Off", "ForceOff")
                case ProviderAction.POWER_ON:
                    return _switch(server, request, "On", "On")
                case ProviderAction.UPDATE:
                    return self._reboot(server, request, stack)
        raise RefusedError(f"this provider cannot {request.action} a machine")

    def _reboot(self, server: bmc.Server, request: ProviderRequest, connection: ExitStack) -> Answer:
        """A BMC cannot tell a repeat from a new request, so the Node notes it first."""
        node = self._node(request.target)
        if node.boot_id != request.target.boot_id or node.annotations.get(names.LAST_RESET) == request.idempotency_key:
            return Answer(Outcome.DONE, "it has been reset")
        reset_type = _restart_for(server, node)
        self._note(node, request.idempotency_key)
        try:
            with connection:
                server.reset(reset_type)
        except bmc.TurnedAwayError:
            self._note(node, None)
            raise
        return Answer(Outcome.DONE, f"its BMC has accepted {reset_type}")

    def _note(self, node: Node, key: str | None) -> None:
        noted = {"uid": node.uid, "annotations": {names.LAST_RESET: key}}
        self._api.patch(paths.of(paths.NODES, node.name), {"metadata": noted}, Object)

    def _node(self, target: Target) -> Node:
        node = self._api.find(paths.of(paths.NODES, target.name), Node)
        if node is None or node.uid != target.uid:
            raise RefusedError(f"Node {target.name} is gone")
        return node

    def _connected(self, node_name: str) -> AbstractContextManager[bmc.Server]:
        if (url := self._spec.systems.get(node_name)) is None:
            raise RefusedError(f"spec.provider.redfish.systems has no entry for {node_name}")
        ref = self._spec.secret_ref
        entries = read_entries(self._api, ref.name, ref.namespace)
        # A Secret made from a file ends in a newline.
        login = bmc.Login(*(entries.get(f"{node_name}.{key}", entries.get(key, b"")).rstrip(b"\r\n") for key in _KEYS))
        if not (login.username and login.password):
            raise NodelifeError(f"Secret {ref.namespace}/{ref.name} lacks a username or a password")
        return bmc.connected(url, login)


def _restart_for(server: bmc.Server, node: Node) -> str:
    """A node that works gets to write its disks out."""
    return "On" if server.power == "Off" else "GracefulRestart" if node.is_ready else "ForceRestart"


def _switch(server: bmc.Server, request: ProviderRequest, wanted: str, reset_type: str) -> Answer:
    """Done only on a reading of the power, never on the acceptance of a command."""
    if server.power == wanted:
        return Answer(Outcome.DONE, f"its BMC says that it is {wanted}")
    if request.only_looks:
        return Answer(Outcome.RETRY, f"Its BMC says that it is {server.power}")
    if not request.is_accepted and server.power != f"Powering{wanted}":
        server.reset(reset_type)
    return Answer(Outcome.WORKING, f"Its BMC says that it is {server.power}", poll_seconds=POLL_SECONDS)
