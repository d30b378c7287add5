"""The PyTorch side of the check. It prints one JSON object as its last line."""

import hashlib
import importlib.util
import json
import sys


def compute() -> dict[str, object]:
    if importlib.util.find_spec("torch") is None:
        return {"unavailable": f"PyTorch is not installed for {sys.executable}"}
    import torch

    if torch.version.cuda is None:
        return {"unavailable": f"PyTorch {torch.__version__} was built without CUDA"}
    torch.manual_seed(0)
    # Small whole numbers keep every sum exact, so the result does not depend on the algorithm that cuBLAS picks.
    left = torch.randint(-4, 5, (512, 512)).float().cuda().requires_grad_()
    right = torch.randint(-4, 5, (512, 512)).float().cuda()
    product = (left @ right).relu()
    product.sum().backward()
    values = product.detach().cpu().long().tolist(), left.grad.cpu().long().tolist()
    return {"version": str(torch.__version__), "digest": hashlib.sha256(repr(values).encode()).hexdigest()}


def totals() -> dict[str, object]:
    import torch

    return {
        "mem_get_info": torch.cuda.mem_get_info(0)[1],
        "properties": torch.cuda.get_device_properties(0).total_memory,
    }


def fill(step_mib: int, most_mib: int) -> dict[str, object]:
    import torch

    step_bytes = step_mib << 20
    held: list[object] = []
    refused = False
    try:
        while len(held) * step_mib < most_mib:
            held.append(torch.ones(step_bytes, dtype=torch.uint8, device="cuda"))
    except torch.cuda.OutOfMemoryError:
        refused = True
    held_mib = len(held) * step_mib
    held.clear()
    # Hands the blocks back to the driver, so that the next one has to pass the limiter again.
    torch.cuda.empty_cache()
    again = torch.ones(step_bytes, dtype=torch.uint8, device="cuda")
    return {"refused": refused, "held_mib": held_mib, "recovered": again[-1].item() == 1}


if __name__ == "__main__":
    job, *numbers = sys.argv[1:]
    print(json.dumps(fill(*map(int, numbers)) if job == "fill" else {"compute": compute, "totals": totals}[job]()))
