"""`gpuslice simulate`."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

from gpuslice.cli.output import console, fail
from gpuslice.placement.policies import DEFAULT_POLICY, POLICIES
from gpuslice.simulator.placements import BadOutput, check_writable, write_placements
from gpuslice.simulator.replay import replay
from gpuslice.simulator.summary import Summary, summarize
from gpuslice.simulator.table import BadTrace
from gpuslice.simulator.trace import read_trace


def simulate(
    *,
    nodes: Path,
    pods: Path,
    policy: Annotated[str, Parameter(help=f"The placement policy: {', '.join(POLICIES)}.")] = DEFAULT_POLICY,
    placements: Path | None = None,
    output: Annotated[Literal["text", "json"], Parameter(name=["--output", "-o"])] = "text",
) -> None:
    """Replay a trace through the scheduler's placement code. Needs no cluster and no GPU.

    Parameters
    ----------
    nodes
        CSV file with the columns sn, cpu_milli, memory_mib, gpu and model.
    pods
        CSV file with the columns name, cpu_milli, memory_mib, num_gpu, gpu_milli and, optionally, gpu_spec.
        Pods arrive in file order and never leave.
    placements
        Write each pod's node and GPU indexes to this CSV file.
    output
        The form of the report.
    """
    if policy not in POLICIES:
        fail(f"there is no policy {policy!r}; give --policy one of: {', '.join(POLICIES)}")
    try:
        summary = _run(nodes, pods, policy, placements)
    except (BadTrace, BadOutput) as error:
        fail(str(error))
    if output == "json":
        print(msgspec.json.format(msgspec.json.encode(summary)).decode())
    else:
        console().print(_report(summary))


def _run(nodes: Path, pods: Path, policy: str, placements: Path | None) -> Summary:
    stderr = console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as progress:
        task = progress.add_task("Reading", total=None)
        trace = read_trace(nodes, pods)
        if placements:
            check_writable(placements, inputs=(nodes, pods))
        for note in trace.notes:
            stderr.print(f"gpuslice: note: {note}", soft_wrap=True)
        progress.update(task, description="Placing pods")
        result = replay(trace.machines, progress.track(trace.pods, task_id=task), POLICIES[policy]())
        if placements:
            write_placements(placements, result.outcomes)
        progress.update(task, description="Measuring fragmentation")
        return summarize(result, policy, trace.notes)


def _report(summary: Summary) -> Table:
    pods, gpus, waste = summary.pods, summary.gpus, summary.fragmentation
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_row("Policy", summary.policy)
    table.add_row("Nodes", f"{summary.nodes:,}")
    table.add_row("Pods", f"{pods.placed:,} placed and {pods.refused:,} refused, of {pods.total:,}")
    table.add_row("GPUs", f"{gpus.total:,}, and the pods ask for {gpus.requested:,.2f}")
    table.add_row("Allocated", f"{gpus.allocated:,.2f} GPUs ({gpus.allocated_percent:.2f}%)")
    table.add_row("Free", f"{gpus.free:,.2f} GPUs")
    table.add_row(
        "Fragmentation",
        f"{waste.stranded_gpus:,.2f} GPUs ({waste.stranded_percent:.2f}% of free) are stranded:\n"
        "  left over on cards that are partly used\n"
        f"{waste.unusable_gpus:,.2f} GPUs ({waste.unusable_percent:.2f}% of free) are unusable:\n"
        "  out of reach of this trace's average GPU pod, for want of\n"
        "  room on the card, CPU, memory or the right model",
    )
    return table
