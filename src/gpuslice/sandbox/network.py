"""The sandbox's own network: one bridge, a link to each node, and a subnet of pods behind each."""

from pathlib import Path

from gpuslice.sandbox.errors import run

SERVICE_RANGE = "10.96.0.0/16"
API_ADDRESS = "10.96.0.1"
GATEWAY = "10.88.0.1"


def node_address(number: int) -> str:
    return f"10.88.0.{10 + number}"


def pod_subnet(number: int) -> str:
    return f"10.89.{number}.0/24"


def create_bridge() -> None:
    _ip("link set lo up")
    _ip(f"address add {API_ADDRESS}/32 dev lo")
    _ip("link add nodes type bridge")
    _ip(f"address add {GATEWAY}/24 dev nodes")
    _ip("link set nodes up")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def connect(number: int, pid: int) -> None:
    """Join the network namespace of process `pid` to the bridge."""
    _ip(f"link add node{number} type veth peer name eth0 netns {pid}")
    _ip(f"link set node{number} master nodes up")
    _ip(f"route add {pod_subnet(number)} via {node_address(number)}")
    for command in (
        "link set lo up",
        f"address add {node_address(number)}/24 dev eth0",
        "link set eth0 up",
        f"route add default via {GATEWAY}",
    ):
        run("nsenter", f"--target={pid}", "--net", "ip", *command.split())


def _ip(command: str) -> None:
    run("ip", *command.split())
