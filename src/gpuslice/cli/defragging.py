"""Plans for `gpuslice defrag`, prints the plan, and carries it out."""

import asyncio
import contextlib
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import structlog

from gpuslice.cli.output import fail, note, print_json, printable
from gpuslice.cluster.state import Cluster
from gpuslice.defrag.advice import Advice, advise
from gpuslice.defrag.cordons import Cordons, marked
from gpuslice.defrag.moving import Moving
from gpuslice.defrag.replacements import Replacements
from gpuslice.defrag.report import Outcome, Passed, Place, Report, counted
from gpuslice.defrag.snapshot import take_snapshot
from gpuslice.defrag.survey import Survey
from gpuslice.kube.client import Client
from gpuslice.kube.errors import ApiError
from gpuslice.kube.kinds import NODE

_NAMES_SHOWN = 3  # For each reason. The JSON has them all.
_REASONS_SHOWN = 20
_LISTING_SECONDS = 120
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_UNCORDON = "run `gpuslice defrag --uncordon`"


class Wishes(NamedTuple):
    pod: str | None  # As NAMESPACE/NAME.
    cards: int | None
    max_moves: int
    apply: bool
    delete_emptydir_data: bool
    seconds: float
    as_json: bool


async def run(client: Client, wishes: Wishes) -> None:
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))  # A watch that breaks says so.
    survey = Survey(await take_snapshot(client), delete_emptydir_data=wishes.delete_emptydir_data)
    waiting = next((one for one in survey.cluster.waiting.values() if one.key == wishes.pod), None)
    if wishes.pod and not waiting:
        raise ApiError(f"{wishes.pod} is not among the pods that wait for a GPU; `gpuslice status` lists those")
    if wishes.apply and (nodes := marked(survey.cluster.nodes.values())):
        fail(f"another run has cordoned cards on {_some(nodes)}; wait for it, or, if it was killed, {_UNCORDON}")
    # In a thread, so that Ctrl-C is heard during a long search.
    advice = await asyncio.to_thread(advise, survey, pod=waiting, cards=wishes.cards, max_moves=wishes.max_moves)
    goal = waiting.key if waiting else f"--cards {wishes.cards}" if wishes.cards else ""
    await _finish(client if wishes.apply else None, survey, advice, goal, wishes.seconds, wishes.as_json)


async def _finish(
    client: Client | None, survey: Survey, advice: Advice, goal: str, seconds: float, as_json: bool
) -> None:
    report, signals = advice.report, list[int]()
    if not as_json:
        for line in lines(report, hint=client is None, goal=goal):
            print(printable(line), flush=True)
    if client and advice.plan:
        report.applied = await _apply(client, survey, advice, seconds, signals, quiet=as_json)
    if as_json:
        print_json(report)
    elif report.applied:
        _say(_result(report.applied, len(report.moves)))
    if report.applied and (trouble := _trouble(report.applied)):
        print(f"gpuslice: {printable(trouble)}", file=sys.stderr)
        sys.exit(128 + signals[0] if signals else 1)
    if goal and not advice.plan:
        fail(f"no plan for {goal}: {printable(report.no_plan)}")


async def _apply(
    client: Client, survey: Survey, advice: Advice, seconds: float, signals: list[int], *, quiet: bool
) -> Outcome:
    assert advice.plan
    replacements = Replacements(client, survey)
    if obstacle := await replacements.obstacle(advice.plan):
        return Outcome(stopped=obstacle)
    if rights := " or ".join(sorted(replacements.unchecked)):
        note(f"note: you may not {rights}, so it was not fully checked that the pods can be made again")
    live = Cluster(namespace="", clock=time.time)
    moving = Moving(client, live, survey, seconds, (lambda line: None) if quiet else _say)

    def on_signal(number: int) -> None:
        signals.append(number)
        moving.interrupt()

    listed = asyncio.Event()

    async def follow() -> None:
        async with asyncio.TaskGroup() as watches:
            await live.follow(client, watches)
            listed.set()

    async with asyncio.TaskGroup() as tasks:
        following = tasks.create_task(follow())
        try:
            await asyncio.wait_for(listed.wait(), max(seconds, _LISTING_SECONDS))
        except TimeoutError:
            moving.outcome.stopped = "the cluster could not be listed again, and nothing was changed"
        else:
            for number in _SIGNALS:
                asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
            await moving.run(advice.plan, advice.pod)
        following.cancel()
    return moving.outcome


async def uncordon(client: Client) -> str:
    nodes = marked((await client.list_all(NODE))[0])
    await Cordons(client, inherit=nodes).set({})
    return f"Lifted defrag's cordons on {_some(nodes)}." if nodes else "No card is cordoned by defrag."


def lines(report: Report, *, hint: bool, goal: str = "") -> Iterator[str]:
    """The plan, as paragraphs."""
    paragraphs = [
        list(_moves(report)) if report.moves else [f"Nothing to do: {report.no_plan}."] * (not goal),
        list(_by_reason("WAITING", report.waiting)),
        list(_by_reason("LEFT ALONE", report.left_alone)),
        report.notes,
        ["Nothing was changed. Add --apply to make these moves."] * bool(hint and report.moves),
    ]
    for position, paragraph in enumerate(filter(None, paragraphs)):
        yield from [""] * bool(position) + paragraph
    yield from [""] * bool(report.moves and not hint)


def _moves(report: Report) -> Iterator[str]:
    gain = f"let {report.admits} in, on {report.admits.to}" if report.admits else f"free {_cards(report.frees)}"
    yield f"{counted(len(report.moves), 'move')} would {gain}."
    if report.proven:
        yield "No plan has fewer."
    else:
        yield f"This is not proven to be the fewest. It takes at least {report.at_least}."
    yield ""
    rows = [("POD", "FROM", "ROOM ON"), *((str(move), str(move.source), str(move.to)) for move in report.moves)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _by_reason(title: str, pods: Sequence[Passed]) -> Iterator[str]:
    groups: dict[str, list[str]] = defaultdict(list)
    for pod in pods:
        groups[pod.reason].append(str(pod))
    yield from [title] * bool(groups)
    for reason in sorted(groups, key=lambda reason: -len(groups[reason]))[:_REASONS_SHOWN]:
        yield f"{_some(groups[reason])}: {reason}"
    if len(groups) > _REASONS_SHOWN:
        yield f"and pods with {counted(len(groups) - _REASONS_SHOWN, 'more reason')}; -o json lists them all"


def _result(outcome: Outcome, planned: int) -> str:
    said = f"Made {sum(move.ready for move in outcome.moves)} of {counted(planned, 'move')}."
    said += "".join(
        f" {move} was evicted, and no replacement is ready yet." for move in outcome.moves if not move.ready
    )
    if outcome.admitted:
        return f"{said} {outcome.admitted} is on {outcome.admitted.to}."
    return f"{said} Freed {_cards(outcome.freed)}." if outcome.freed else said


def _trouble(outcome: Outcome) -> str:
    parts = [f"defrag stopped: {outcome.stopped}"] * bool(outcome.stopped)
    if outcome.still_cordoned:
        parts.append(f"cards on {_some(outcome.still_cordoned)} may still be cordoned; {_UNCORDON}")
    return ". Also, ".join(parts)


def _cards(places: Sequence[Place]) -> str:
    return f"{counted(sum(len(place.gpus) for place in places), 'card')}: {'; '.join(map(str, places))}"


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _say(line: str) -> None:
    with contextlib.suppress(OSError):  # A terminal that has closed is no reason to leave a move half made.
        print(printable(line), flush=True)
