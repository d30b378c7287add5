"""The one error that the sandbox shows to its user, and a way to run commands that raises it."""

import subprocess
from collections.abc import Mapping
from pathlib import Path


class SandboxError(Exception):
    """Something that the user can act on. It is printed without a traceback."""


def run(*command: str | Path, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    """Run a command to its end and return what it printed."""
    done = subprocess.run(command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise SandboxError(f"{Path(command[0]).name} failed:\n{tail(done.stderr or done.stdout)}")
    return done.stdout


def tail(text: str, lines: int = 12) -> str:
    return "\n".join(f"  {line[:400]}" for line in text.splitlines()[-lines:])
