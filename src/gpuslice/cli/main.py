"""The entry point. Each command is imported only when it is run."""

import sys

from cyclopts import App


def main() -> None:
    app = App(name="gpuslice", help="Share GPUs between Kubernetes pods.")
    app.command("gpuslice.cli.status:status", name="status")
    app.command("gpuslice.cli.simulate:simulate", name="simulate")
    app.command("gpuslice.cli.sandbox:app", name="sandbox")
    try:
        app()
    except KeyboardInterrupt:
        sys.exit(130)
