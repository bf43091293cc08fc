"""One bridge, with the control plane on it and a network namespace for each machine. Machines go by number."""

import subprocess

BRIDGE = "switch"
CONTROL_PLANE = "10.200.0.254"
ALL_PODS = "10.201.0.0/16"
NODES = (1, 2, 3)
CLIENT = 9


def address(number: int) -> str:
    return f"10.200.0.{number}"


def pod_range(number: int) -> str:
    return f"10.201.{number}.0/24"


def namespace_of(name: str) -> str:
    return f"/run/netns/{name}"


def add_bridge() -> None:
    _ip(
        f"link add {BRIDGE} address {_mac(254)} type bridge",
        f"address add {CONTROL_PLANE}/24 dev {BRIDGE}",
        f"link set {BRIDGE} up",
        *_routes_to_pods(),
    )


def plug_in(name: str, number: int) -> None:
    """A new namespace, so that no firewall rule or connection survives a reboot."""
    _ip(
        f"netns add {name}",
        f"link add to-{name} type veth peer name eth0 address {_mac(number)} netns {name}",
        f"link set to-{name} master {BRIDGE} up",
    )
    _ip(
        "link set lo up",
        f"address add {address(number)}/24 dev eth0",
        "link set eth0 up",
        # A Service's address needs some route before kube-proxy's rules can rewrite it.
        f"route add default via {CONTROL_PLANE}",
        *_routes_to_pods(but=number),
        within=name,
    )


def unplug(name: str) -> None:
    _ip(f"link delete to-{name}", f"netns delete {name}")


def _mac(number: int) -> str:
    """The same on every boot, or the neighbours' ARP caches would be wrong."""
    return f"02:00:0a:c8:00:{number:02x}"


def _routes_to_pods(but: int | None = None) -> list[str]:
    return [f"route add {pod_range(node)} via {address(node)}" for node in NODES if node != but]


def _ip(*commands: str, within: str = "") -> None:
    namespace = ["-netns", within] if within else []
    subprocess.run(["ip", *namespace, "-batch", "-"], input="\n".join(commands), text=True, check=True)
