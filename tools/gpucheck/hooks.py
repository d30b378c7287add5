"""Reads the limiter's own table of hooks, so that the check covers each new one."""

import re
from pathlib import Path
from typing import NamedTuple

ENTRIES = Path(__file__).resolve().parents[2] / "native/limiter/entries.h"


class Hook(NamedTuple):
    symbol: str
    name: str  # What cuGetProcAddress calls it.
    version: int


def cuda_hooks() -> list[Hook]:
    table = ENTRIES.read_text().partition("#define CUDA_HOOKS")[2].partition("#define")[0]
    return [Hook(symbol, name, int(since)) for symbol, name, since in re.findall(r"X\((\w+), (\w+), (\d+)\)", table)]
