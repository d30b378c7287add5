"""`gpuslice export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from gpuslice.cli.connection import on_cluster
from gpuslice.cli.flags import Context, Kubeconfig
from gpuslice.cli.output import fail, note, printable

if TYPE_CHECKING:
    from gpuslice.kube.client import Client
    from gpuslice.simulator.survey import Listed


def export(file: Path | None = None, /, *, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Write a cluster's GPU nodes and GPU pods for `gpuslice simulate`. Changes nothing, and needs nothing installed.

    Parameters
    ----------
    file
        Where to write. With none, or with -, it is standard output.
    """
    file = None if file == Path("-") else file
    try:
        if file and _holds_something_else(file):
            fail(f"{file} exists and is not an earlier export; give another name, or remove it")
        listed = on_cluster(_list, kubeconfig, context, installed=False)
        from gpuslice.simulator.export_file import encode_export
        from gpuslice.simulator.survey import survey, unread_nodes

        found = survey(listed)
        for line in found.notes:
            note(f"note: {line}")
        if not found.nodes and unread_nodes(listed):
            fail("you may not list gpunodes.gpuslice.io, which have the cards; ask your administrator for that right")
        if not found.nodes:
            fail("no node of this cluster has NVIDIA GPUs that can be replayed; choose another --context")
        if file:
            file.write_bytes(encode_export(found))
        else:
            sys.stdout.buffer.write(encode_export(found))
            sys.stdout.buffer.flush()
    except OSError as error:
        fail(f"cannot write {file or 'the export'}: {error.strerror}; give a file in a folder that you can write")
    gpus, waiting = sum(len(node.gpus) for node in found.nodes), sum(not pod.node for pod in found.pods)
    print(
        f"Nodes: {len(found.nodes):,}. GPUs: {gpus:,}. GPU pods: {len(found.pods):,}, of which waiting: {waiting:,}.\n"
        f"Next: gpuslice simulate {printable(str(file or 'FILE'))}",
        file=sys.stderr,
    )


def _holds_something_else(file: Path) -> bool:
    from gpuslice.simulator.export_file import KIND

    if not file.is_file():
        return False
    with file.open("rb") as opened:
        start = opened.read(200)
    return bool(start) and KIND.encode() not in start


async def _list(client: "Client") -> "Listed":
    from gpuslice.simulator.survey import list_cluster

    return await list_cluster(client)
