"""The names that manifests, scripts and our own programs agree on."""

GROUP = "gpuslice.io"
SCHEDULER = "gpuslice"  # Also the name of its Lease.

MEMORY = f"{GROUP}/memory"
COMPUTE = f"{GROUP}/compute"
PERCENT = f"{GROUP}/percent"
GPU = f"{GROUP}/gpu"
REQUEST_RESOURCES = (MEMORY, COMPUTE, PERCENT, GPU)
SLOT = f"{GROUP}/slot"

ALLOCATION = f"{GROUP}/allocation"
NUDGE = f"{GROUP}/nudge"

NODE_LABEL = f"{GROUP}/node"
AGENT_LEASE_LABEL = f"{GROUP}/agent"
NVIDIA_GPU = "nvidia.com/gpu"


def agent_lease(node: str) -> str:
    # The prefix keeps a node named "gpuslice" away from the scheduler's Lease.
    return f"agent.{node}"
