"""A process that calls C functions on request, so that the checks can stay outside it and survive its crash or hang.

Each line of standard input is a JSON list, an operation's name and its arguments, and gets one line of JSON back.
"""

import ctypes
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

# A list stands for a pointer to 64-bit words, which come back as the function left them.
Argument = int | str | list[int]


def symbol(library: str, name: str) -> int | None:
    function = getattr(ctypes.CDLL(library), name, None)
    return None if function is None else ctypes.cast(function, ctypes.c_void_p).value


def call(address: int, *arguments: Argument) -> list[int]:
    """Return the function's status, followed by the words behind its pointers."""
    passed = [_to_c(argument) for argument in arguments]
    function = ctypes.CFUNCTYPE(ctypes.c_int, *map(type, passed))(address)
    status = function(*passed)
    return [status, *(word for value in passed if isinstance(value, ctypes.Array) for word in value)]


def owner(address: int) -> str | None:
    """The file that is mapped at an address."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, *fields = line.split(maxsplit=5)
        start, end = (int(edge, 16) for edge in span.split("-"))
        if start <= address < end:
            return fields[-1]
    return None


def _to_c(argument: Argument) -> object:
    if isinstance(argument, list):
        return (ctypes.c_uint64 * len(argument))(*argument)
    return ctypes.c_char_p(argument.encode()) if isinstance(argument, str) else ctypes.c_uint64(argument)


OPERATIONS: Mapping[str, Callable[..., object]] = {"symbol": symbol, "call": call, "owner": owner}


def serve(operations: Mapping[str, Callable[..., object]]) -> None:
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(operations[name](*arguments)), flush=True)


if __name__ == "__main__":
    serve(OPERATIONS)
