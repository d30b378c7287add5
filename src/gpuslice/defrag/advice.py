"""Chooses what to plan for, and puts the plan into words. No I/O."""

from typing import NamedTuple

from gpuslice.defrag.cordons import marked
from gpuslice.defrag.report import Admitted, MoveView, Passed, Report, counted, place_of, places_of
from gpuslice.defrag.survey import Survey
from gpuslice.model.pod import Pod
from gpuslice.placement.defrag import NoPlan, Plan, free_cards, let_in
from gpuslice.placement.defrag_fence import MAX_IDLE_NODES, idle_in_reach
from gpuslice.placement.defrag_sites import Mover, Scene

_MAX_SEARCHES = 3  # For waiting pods that the user did not name. Each takes seconds on a large cluster.


class Advice(NamedTuple):
    report: Report
    plan: Plan | None = None  # If there is one with moves.
    pod: Pod | None = None  # That it lets in.


def advise(survey: Survey, *, pod: Pod | None = None, cards: int | None = None, max_moves: int) -> Advice:
    """With no goal given: the first waiting pod that moves can help, or else as many cards as can be freed."""
    advice = Advice(Report())
    if pod:
        advice = _for_pod(survey, pod, survey.waiting(pod), max_moves)
    elif cards is None:
        advice = _for_any_pod(survey, max_moves)
    if not (pod or advice.plan):
        waiting, advice = advice.report.waiting, _for_cards(survey, cards, max_moves)
        advice.report.waiting = waiting
    _fill_in(survey, advice)
    return advice


def _for_any_pod(survey: Survey, max_moves: int) -> Advice:
    queue = sorted(
        survey.cluster.waiting.values(),
        key=lambda pod: (-pod.spec.priority, pod.metadata.creation_timestamp or "", pod.key),
    )
    chosen, passed = Advice(Report()), []
    searched: dict[Mover, str] = {}
    for pod in queue:
        verdict = survey.waiting(pod)
        if isinstance(verdict, Mover) and verdict not in searched and len(searched) < _MAX_SEARCHES and not chosen.plan:
            advice = _for_pod(survey, pod, verdict, max_moves)
            if advice.plan:
                chosen = advice
                continue
            searched[verdict] = advice.report.no_plan
        untried = "not planned for this time; name it to get a plan"
        reason = verdict if isinstance(verdict, str) else searched.get(verdict, untried)
        passed.append(Passed(pod.metadata.namespace, pod.metadata.name, reason))
    chosen.report.waiting = passed
    return chosen


def _for_pod(survey: Survey, pod: Pod, verdict: Mover | str, max_moves: int) -> Advice:
    if isinstance(verdict, str):
        return Advice(Report(no_plan=verdict))
    plan = let_in(survey.scene, verdict, max_moves)
    if isinstance(plan, NoPlan):
        return Advice(Report(proven=plan.proven, no_plan=_none(plan, max_moves, "let it in")))
    assert plan.seat
    place = place_of(survey.scene.ledger, plan.seat.node, plan.seat.shares)
    if not plan.moves:
        return Advice(Report(proven=True, no_plan=f"{place} would hold it with no move; see `gpuslice status`"))
    return Advice(Report(admits=Admitted(pod.metadata.namespace, pod.metadata.name, place)), plan, pod)


def _for_cards(survey: Survey, cards: int | None, max_moves: int) -> Advice:
    # An empty card is no gain on a node that takes no pods.
    scene, shut = survey.scene, {name for name, node in survey.cluster.nodes.items() if node.spec.unschedulable}
    movers = {uid: mover for uid, mover in scene.movers.items() if scene.ledger.charges[uid].node not in shut}
    advice = _freeing(scene._replace(movers=movers), cards, max_moves)
    if stay := len(scene.movers) - len(movers):
        advice.report.notes.append(f"No card of an unschedulable node is freed, so {counted(stay, 'pod')} must stay.")
    return advice


def _freeing(scene: Scene, cards: int | None, max_moves: int) -> Advice:
    plan = free_cards(scene, cards, max_moves)
    if isinstance(plan, NoPlan):
        return Advice(Report(proven=plan.proven, no_plan=_none(plan, max_moves, "free a card")))
    if cards and len(plan.freed) < cards:
        found = len(plan.freed)
        return Advice(
            Report(no_plan=f"the best plan found within {_limit(max_moves)} frees {found}; ask for --cards {found}")
        )
    return Advice(Report(frees=places_of(scene.ledger, plan.freed)), plan)


def _limit(max_moves: int) -> str:
    return f"--max-moves {max_moves}"


def _none(plan: NoPlan, max_moves: int, goal: str) -> str:
    if plan.proven:
        return f"no plan within {_limit(max_moves)} would {goal}"
    return f"no plan was found that would {goal}, though one is not ruled out"


def _fill_in(survey: Survey, advice: Advice) -> None:
    report, plan, bound, ledger = advice.report, advice.plan, survey.cluster.bound, survey.scene.ledger
    for uid, reason in survey.left_alone.items():
        meta = bound[uid].metadata
        report.left_alone.append(Passed(meta.namespace, meta.name, reason))
    report.left_alone.sort(key=str)
    if survey.kept_to_node:
        report.notes.append(
            f"For {counted(len(survey.kept_to_node), 'pod')} with volumes, only cards of the same node were considered."
        )
    if nodes := marked(survey.cluster.nodes.values()):
        report.notes.append(
            f"Another `gpuslice defrag --apply` has cordoned cards on {counted(len(nodes), 'node')}. "
            "If it was killed, run `gpuslice defrag --uncordon`."
        )
    if plan is None:
        return
    report.proven, report.at_least = plan.proven, plan.at_least
    for uid, seat in plan.moves:
        meta, old = bound[uid].metadata, ledger.charges[uid]
        source, to = (place_of(ledger, charge.node, charge.shares) for charge in (old, seat))
        report.moves.append(MoveView(meta.namespace, meta.name, source, to))
    if len(idle_in_reach(survey.scene, plan)) > MAX_IDLE_NODES:
        report.notes.append(
            f"More than {MAX_IDLE_NODES} nodes have idle cards, so --apply leaves those open, "
            "and stops if a replacement takes one."
        )
