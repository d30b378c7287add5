"""Shows what the sandbox is doing: a spinner on a terminal, and one line for each finished step everywhere."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text


class Steps:
    def __init__(self, console: Console) -> None:
        self._console = console

    @contextlib.contextmanager
    def step(self, title: str, watch: Path | None = None) -> Iterator[None]:
        """Show `title` while the body runs, with the size of the folder `watch` as it grows."""
        started, spinner = time.monotonic(), Spinner("dots")

        def render() -> Spinner:
            size = f", {_size_mb(watch)} MB" if watch else ""
            spinner.update(text=Text(f"{title} ({time.monotonic() - started:.0f} s{size})"))
            return spinner

        if self._console.is_terminal:
            with Live(console=self._console, get_renderable=render, refresh_per_second=4, transient=True):
                yield
        else:
            if watch:
                self._console.print(f"  {title}...")
            yield
        self._console.print(Text.assemble(("✓ ", "green"), title, (f" {time.monotonic() - started:.1f} s", "dim")))

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)


def _size_mb(folder: Path) -> int:
    sizes = {}
    with contextlib.suppress(FileNotFoundError):  # Files come and go while they are being unpacked.
        for path in folder.rglob("*"):
            stat = path.lstat()
            sizes[stat.st_ino] = stat.st_size
    return sum(sizes.values()) // 1_000_000
