"""The sandbox's control plane with three real nodes, a client machine, and nodelife running on it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lifecycle.kube import paths
from lifecycle.kube.api import Json
from lifecycle.model.objects import Node
from lifecycle.model.workloads import Pod
from nodelife import manifests
from nodelife.local.processes import LOOPBACK
from nodelife.local.servers import PrivateServers
from nodelife.sandbox.control_plane import ControlPlane
from nodelife.sandbox.credentials import Credentials
from nodelife.sandbox.stage import Stage
from nodelife.waiting import until
from tests.nodes import enclosure, network
from tests.nodes.machine import Machine

NODES = {f"n{number}": number for number in network.NODES}
CLIENT = "client"
EXAMPLES = Path(__file__).parents[2] / "deploy/examples"
REBOOT_GROUP = EXAMPLES / "reboot-group.yaml"
API_SERVICE = "10.96.0.1"  # where pods look for the API server
KUBE_PROXY = "system:kube-proxy"


class RealCluster(ControlPlane):
    """Entering it powers the machines on. `wait_for_nodes` waits until they can take pods."""

    machines: dict[str, Machine]

    def __init__(self, folder: Path, old_kubelet: Path | None = None) -> None:
        enclosure.scratch()  # refuses outside it, where the API server must not listen on every address
        super().__init__(folder)
        self._old_kubelet = old_kubelet

    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self.api.items(paths.NODES, Node)}

    def node(self, name: str) -> Json | None:
        return self.api.find(paths.of(paths.NODES, name), Json)

    def boot_ids(self) -> dict[str, str]:
        return {name: node.boot_id for name, node in self.nodes().items()}

    def cordoned(self) -> list[str]:
        return [name for name, node in self.nodes().items() if node.spec.unschedulable]

    def pods(self, app: str = "") -> list[Pod]:
        return self.api.items(paths.within(paths.PODS, "default"), Pod, {"labelSelector": app and f"app={app}"})

    def wait_for_nodes(self) -> None:
        def usable() -> set[str]:
            return {name for name, node in self.nodes().items() if node.is_ready and not node.spec.taints}

        until(lambda: usable() == set(NODES), 90, f"the nodes to be Ready. Their logs are in {self.folder}")

    def _start(self, stack: ExitStack) -> None:
        super()._start(stack)
        server = self.url.replace(LOOPBACK, network.CONTROL_PLANE)
        self.machines = {}
        for name, number in (NODES | {CLIENT: network.CLIENT}).items():
            users = {"kube-proxy": KUBE_PROXY} | ({"kubelet": f"system:node:{name}"} if name in NODES else {})
            kubeconfigs = {program: self.kubeconfig_for(user, server) for program, user in users.items()}
            machine = Machine(name, number, self.folder / name, kubeconfigs, self._old_kubelet)
            self.machines[name] = stack.enter_context(machine)

    def _new_credentials(self) -> Credentials:
        users = {f"system:node:{name}": "system:nodes" for name in NODES} | {KUBE_PROXY: "proxies"}
        return Credentials(self.folder, [network.CONTROL_PLANE, API_SERVICE], users)

    def _apiserver_flags(self) -> Json:
        return {
            "bind-address": "0.0.0.0",  # the enclosure has only its loopback and its bridge
            "advertise-address": network.CONTROL_PLANE,
            "endpoint-reconciler-type": None,
            "authorization-mode": "Node,RBAC",
            "enable-admission-plugins": "NodeRestriction",
            "disable-admission-plugins": None,
        }

    def _controller_manager_flags(self) -> Json:
        defaults = dict.fromkeys(["controllers", "node-monitor-grace-period", "node-startup-grace-period"])
        return defaults | {"root-ca-file": self.credentials.certificate}

    def _simulated_kubelets(self) -> list:
        return []


@contextmanager
def staged(folder: Path, env: Mapping[str, str] | None = None, old_kubelet: Path | None = None) -> Iterator[Stage]:
    """A new cluster, whose service runs as the shipped service account. The logs stay in `folder`."""
    with (
        RealCluster(folder / "cluster", old_kubelet) as cluster,
        PrivateServers(folder / "servers", durable=False) as servers,
    ):
        manifests.install(cluster.api)
        stage = Stage(cluster, servers)
        try:
            with stage.service(env, workers=1):
                cluster.wait_for_nodes()
                stage.wait_idle()
                yield stage
        finally:
            stage.engine.dispose()
