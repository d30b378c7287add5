"""Whether it is safe to start GPU containers on this node. Pure."""

import re
from collections.abc import Iterable

from gpuslice.dialects.read import wants_nvidia_gpu
from gpuslice.kube.kinds import Node
from gpuslice.model import names
from gpuslice.model.pod import Pod


def node_problem(node: Node, pods: Iterable[Pod]) -> str:
    """Why it is not, or nothing."""
    containerd = re.match(r"containerd://v?(\d+)\.(\d+)", node.status.node_info.container_runtime_version)
    if containerd and (int(containerd[1]), int(containerd[2])) < (1, 7):
        return f"containerd {containerd[1]}.{containerd[2]} ignores CDI and would give pods no GPU; upgrade to 1.7 or 2"
    if node.status.allocatable.get(names.NVIDIA_GPU, "0") != "0":
        return f"another plugin still offers {names.NVIDIA_GPU} on the node; stop it there"
    for pod in pods:
        if not pod.finished and any(map(wants_nvidia_gpu, pod.containers)):
            return f"pod {pod.key} holds {names.NVIDIA_GPU} from another plugin; wait for it or move it"
    return ""


def slot_count(node: Node) -> int:
    """Enough that slots never run out before pods do, if pods have two GPU containers on average."""
    return 2 * int(node.status.capacity.get("pods", "0"))
