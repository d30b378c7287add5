"""The GPU models that can be simulated, and the `COUNTxMODEL[@MiB]` notation for a node's cards."""

import hashlib
import re
import uuid
from dataclasses import dataclass

MAX_CARDS = 16
MAX_MEMORY_MIB = 1 << 20


@dataclass(frozen=True)
class Chip:
    """What the driver reports about a model, apart from its name and memory."""

    pci_device_id: int
    capability: tuple[int, int]
    multiprocessors: int
    threads_per_multiprocessor: int


@dataclass(frozen=True)
class Cards:
    """The cards of one node, which are all alike. `str` gives the notation back."""

    count: int
    short_name: str
    model: str  # The name that NVML reports.
    memory_mib: int  # What each card can sell.
    chip: Chip

    def __str__(self) -> str:
        return f"{self.count}x{self.short_name}@{self.memory_mib}"


_MODELS = {
    "T4": ("Tesla T4", 15360, Chip(0x1EB8, (7, 5), 40, 1024)),
    "L40S": ("NVIDIA L40S", 46068, Chip(0x26B9, (8, 9), 142, 1536)),
    "A100-40GB": ("NVIDIA A100-SXM4-40GB", 40960, Chip(0x20B0, (8, 0), 108, 2048)),
    "A100-80GB": ("NVIDIA A100-SXM4-80GB", 81920, Chip(0x20B2, (8, 0), 108, 2048)),
    "H100": ("NVIDIA H100 80GB HBM3", 81559, Chip(0x2330, (9, 0), 132, 2048)),
    "H200": ("NVIDIA H200", 143771, Chip(0x2335, (9, 0), 132, 2048)),
}
MODELS = tuple(_MODELS)


def parse_cards(text: str) -> Cards:
    """Read `2xT4` or `1xH100@20000`, in any letter case. A `ValueError` says what to write instead."""
    parts = re.fullmatch(r"([0-9]{1,9})X([^@]+)(?:@(.*))?", text.upper())
    if not parts:
        raise _refusal(text, "write COUNTxMODEL or COUNTxMODEL@MiB, such as 2xT4 or 1xH100@20000")
    count, short_name, memory = int(parts[1]), parts[2], parts[3]
    if short_name not in _MODELS:
        raise _refusal(text, "name a model that can be simulated")
    if not 1 <= count <= MAX_CARDS:
        raise _refusal(text, f"ask for 1 to {MAX_CARDS} cards")
    if memory is not None and not (re.fullmatch(r"[0-9]{1,9}", memory) and 1 <= int(memory) <= MAX_MEMORY_MIB):
        raise _refusal(text, f"after @ give MiB as a plain number from 1 to {MAX_MEMORY_MIB}, such as @8192")
    model, usual_mib, chip = _MODELS[short_name]
    return Cards(count, short_name, model, int(memory or usual_mib), chip)


def _refusal(text: str, fix: str) -> ValueError:
    return ValueError(f"cannot read the cards {text!r}: {fix} (the models are {', '.join(MODELS)})")


def card_uuid(node: str, index: int) -> str:
    """The same on every start, so that allocation records outlive the simulated driver."""
    return f"GPU-{uuid.UUID(bytes=hashlib.sha256(f'{node}/{index}'.encode()).digest()[:16])}"
