import math
from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gpuslice.model.request import MAX_MEMORY_MIB, Need, Request
from gpuslice.placement.default import remainders
from gpuslice.placement.default.mix import MAX_KINDS, Mix
from gpuslice.placement.default.policy import Default, Weights
from gpuslice.placement.default.supply import Supply
from gpuslice.placement.kinds import kinds_of
from gpuslice.placement.place import place
from gpuslice.placement.policies import POLICIES
from tests.placement.builders import ledger_of, machine

seeds = st.integers(0, 1 << 32).map(Random)


def share(percent, cpu_milli=0, gpus=1, host_memory_mib=0, **more):
    return Request(
        (Need("main", gpus=gpus, memory_percent=percent, compute=percent),), cpu_milli, host_memory_mib, **more
    )


def amounts(memory_mib, compute=0):
    return Request((Need("main", memory_mib=memory_mib, compute=compute),))


def taught(*mix, policy=None):
    policy = policy or Default()
    for _ in range(300):
        for request in mix:
            policy.observe(request)
    return policy


def card(ledger, request, policy):
    (uuid,) = place(ledger, request, policy).charge.shares
    return uuid


def only(*terms):
    return Default(Weights(*(int(term in terms) for term in Weights._fields)))


def by_prices():
    return only("remainders")


def without(term):
    return Default(Weights(**{term: 0}))


def test_a_gap_that_a_common_size_fills_exactly_is_kept_for_it():
    # Best fit would put the 30 in the gap of 35, where one of the many 35s belongs.
    ledger = ledger_of(machine("a", 1000), machine("b", 1000), a0=(650, 65), b0=(350, 35))
    mix = (share(35), share(35), share(35), share(30))
    assert card(ledger, share(30), taught(*mix)) == card(ledger, share(30), taught(*mix, policy=by_prices())) == "b0"
    assert card(ledger, share(30), POLICIES["binpack"]()) == "a0"


def test_a_pod_that_wants_compute_joins_one_that_wants_memory():
    ledger = ledger_of(machine("a", 1000), machine("b", 1000), a0=(100, 50), b0=(450, 0))
    for policy in (Default(), by_prices()):
        assert card(ledger, amounts(100, 50), taught(amounts(100, 50), amounts(450), policy=policy)) == "b0"


def test_the_only_large_card_is_kept_for_large_pods():
    nodes = [machine("a", 4000), *(machine(name, 1000, 1000) for name in "bcd")]
    for policy in (Default(), by_prices()):
        assert card(ledger_of(*nodes), amounts(500), taught(amounts(500), amounts(4000), policy=policy)) != "a0"


def test_a_pod_that_wants_memory_alone_strands_no_compute_although_no_pod_asks_for_any_now():
    ledger = ledger_of(machine("a", 1000), machine("b", 1000), a0=(500, 0), b0=(500, 90))
    assert card(ledger, amounts(400), taught(amounts(400))) == "b0"
    ledger = ledger_of(machine("a", 1000), machine("b", 2000))
    assert card(ledger, amounts(100), taught(amounts(100))) == "b0"
    assert card(ledger, amounts(100), taught(amounts(100), policy=without("balance"))) == "a0"


def test_a_model_that_some_pods_need_is_kept_for_them():
    ledger = ledger_of(machine("a", 1000, model="rare"), *(machine(name, 1000) for name in "bcd"))
    mix = (share(100), share(100, models=frozenset({"rare"})))
    assert card(ledger, share(100), taught(*mix)) != "a0"
    assert card(ledger, share(100), taught(*mix, policy=without("supply"))) == "a0"


@pytest.mark.parametrize("resource", ["cpu_milli", "host_memory_mib"])
def test_a_hungry_pod_does_not_strand_the_other_cards_of_a_lean_node(resource):
    ledger = ledger_of(machine("a", *[1000] * 4), replace(machine("b", *[1000] * 4), **{resource: 32_000}))
    usual, hungry = share(100, **{resource: 2000}), share(100, **{resource: 7000})
    assert place(ledger, hungry, taught(usual, policy=only("stranding"))).node == "b"
    assert place(ledger, hungry, taught(usual, policy=only())).node == "a"


def test_the_only_node_of_eight_is_kept_whole_before_any_pod_has_asked_for_it():
    ledger, policy = ledger_of(machine("a", *[1000] * 8), *(machine(f"n{n}-", 1000, 1000) for n in range(8))), Default()
    for number in range(10):
        policy.observe(share(100))
        ledger.charge(str(number), place(ledger, share(100), policy).charge)
    assert place(ledger, share(100, gpus=8), policy)


@pytest.mark.parametrize("sizes", [(400, 400), (300, 200, 400), (100, 250, 100, 330), (130, 130, 130, 130, 400)])
def test_the_first_few_pods_share_a_card_if_they_can(sizes):
    ledger, policy = ledger_of(machine("a", 1000, 1000), machine("b", 1000, 1000)), Default()
    for number, mib in enumerate(sizes):
        request = amounts(mib, 20)
        policy.observe(request)
        ledger.charge(str(number), place(ledger, request, policy).charge)
    assert len({uuid for charge in ledger.charges.values() for uuid in charge.shares}) == 1


def test_once_pods_leave_it_fits_more_tightly():
    # The other terms are off, so at first the tie goes to the fuller node.
    ledger = ledger_of(machine("a", 1000), machine("b", 1000, 1000), a0=(100, 0), b0=(700, 0))
    policy = taught(*[amounts(100)] * 5, policy=only("tightness"))
    assert card(ledger, amounts(100), policy) == "a0"
    ledger.charge("p", place(ledger, amounts(100), policy).charge)
    ledger.release("p")
    assert card(ledger, amounts(100), policy) == "b0"


def test_once_pods_leave_a_nearly_idle_node_is_left_to_become_idle():
    # The tighter gap is on the node that only that one pod keeps from being idle.
    nodes = machine("a", *[1000] * 4), machine("b", *[1000] * 4)
    ledger = ledger_of(*nodes, a0=(600, 0), b0=(500, 0), b1=(1000, 0), b2=(1000, 0), b3=(1000, 0))
    policy = taught(amounts(100), policy=only("tightness"))
    assert card(ledger, amounts(100), policy) == "a0"
    ledger.charge("p", place(ledger, amounts(100), policy).charge)
    ledger.release("p")
    assert card(ledger, amounts(100), policy) == "b0"


def test_where_pods_come_and_go_small_ones_open_a_small_card_to_leave_the_large_one_to_large_pods():
    ledger, policy = ledger_of(machine("a", 2000), *(machine(name, 1000) for name in "bcd"), a0=(300, 0)), Default()
    for request in [amounts(1700), amounts(1500), amounts(1200), amounts(400)] * 100:
        policy.observe(request)
        ledger.charge("p", place(ledger, request, policy).charge)
        ledger.release("p")
    ledger.charge("large", place(ledger, amounts(1200), policy).charge)
    assert card(ledger, amounts(400), policy) != "a0"


def test_the_default_takes_no_notice_of_the_future():
    random = Random(1)
    pods = [share(random.choice([20, 35, 47, 81, 100]), random.choice([500, 2000])) for _ in range(60)]

    def placements(future):
        ledger, policy = ledger_of(*(machine(f"n{n}-", *[1000] * 4) for n in range(8))), Default()
        policy.foresee(future)
        for number, request in enumerate(pods):
            policy.observe(request)
            if placement := place(ledger, request, policy):
                ledger.charge(str(number), placement.charge)
        return ledger.charges

    assert placements(pods) == placements([share(100, gpus=4)] * 1000)


def test_thousands_of_sizes_keep_their_proportions_in_a_bounded_mix():
    random, mix = Random(0), Mix()
    for _ in range(20_000):
        mix.observe(share(100) if random.random() < 0.2 else amounts(random.randint(1, 8000)))
    weights = dict(zip(mix.kinds, mix.cards / mix.cards.sum(), strict=True))
    assert len(weights) == MAX_KINDS
    assert weights[kinds_of(share(100))[0]] == pytest.approx(0.2, abs=0.02)
    assert sum(weight for kind, weight in weights.items() if kind.memory_mib > 6000) == pytest.approx(0.2, abs=0.08)


def test_a_mix_that_has_stopped_coming_is_forgotten():
    mix = Mix()
    for mib in range(1, 25_000):
        mix.observe(amounts(mib))
    old = [kind.memory_mib < 5000 for kind in mix.kinds]
    assert mix.cards[old].sum() < 0.1 * mix.cards.sum()


@pytest.mark.parametrize(
    ("old", "new"),
    [(amounts(4000, 20), amounts(9000, 20)), (amounts(4000, 50), amounts(4000)), (share(100), share(100, gpus=2))],
)
def test_the_mix_follows_a_change_within_a_few_hundred_pods(old, new):
    mix = Mix()
    for request in [old] * 3000 + [new] * 600:
        mix.observe(request)
    assert mix.cards[1] > 2 * mix.cards[0]  # At the long half-life it would be under half.


@settings(max_examples=5)
@given(seeds)
def test_a_steady_mix_remembers_a_rare_kind_for_thousands_of_pods(random):
    mix = Mix()
    mix.observe(share(100))
    for _ in range(2000):
        mix.observe(amounts(1024 * random.randint(1, 8), random.choice([0, 20, 50])))
    assert mix.cards[0] > 0.3


@settings(max_examples=10)
@given(seeds)
def test_the_sums_over_fillings_are_those_of_plain_recursion(random):
    shares = [(random.randint(15, 60), random.randint(0, 12)) for _ in range(3)]
    odds, gap = [random.uniform(0.5, 3) for _ in shares], (random.randint(60, 100), random.randint(10, 20))

    def fillings(memory, compute):
        """Each sequence's odds, and how often it has each share."""
        yield 1, np.zeros(3)
        for n, (mib, percent) in enumerate(shares):
            if mib <= memory and percent <= compute:
                yield from (
                    (odds[n] * rest, has + np.eye(3)[n]) for rest, has in fillings(memory - mib, compute - percent)
                )

    gaps = np.zeros((101, 21))
    gaps[gap] = 2
    cells = np.array([mib * 21 + percent for mib, percent in shares])
    worth, taken = remainders._fill(gaps.ravel(), cells, np.array(odds))
    total = sum(weight for weight, _ in fillings(*gap))
    assert worth.reshape(101, 21)[gap] == pytest.approx(remainders._SOFTNESS * math.log(total))
    assert taken == pytest.approx(2 * sum(weight * has for weight, has in fillings(*gap)) / total)


@settings(max_examples=30)
@given(seeds)
def test_supply_that_was_kept_up_equals_supply_counted_afresh(random):
    def some_request():
        return replace(amounts(random.randint(1, 9) * 100, random.choice([0, 30])), cpu_milli=random.choice([0, 3000]))

    ledger, kinds = ledger_of(machine("a", 1000)), []
    supply = Supply(ledger.table)
    for number in range(40):
        name = random.choice("abcdef")
        match random.randrange(6):
            case 0:
                ledger.set_machine(machine(name, *[random.choice([1000, 2000])] * random.randint(1, 4), model=name))
            case 1:
                ledger.remove_machine(name)
            case 2:
                ledger.release(str(random.randrange(40)))
            case 3:
                kinds = [*random.sample(kinds, min(3, len(kinds))), *kinds_of(some_request())]
            case _:
                if placement := place(ledger, some_request(), POLICIES["spread"]()):
                    ledger.charge(str(number), placement.charge)
        fresh = Supply(ledger.table)
        supply.catch_up(kinds)
        fresh.catch_up(kinds)
        assert supply.total == pytest.approx(fresh.total, abs=1e-3)


@settings(max_examples=40)
@given(seeds)
def test_fgd_scores_as_the_paper_does(random):
    def some_pod():
        percent = random.choice([20, 35, 47, 81, 100, 100])
        return percent, random.choice([1, 1, 2]) if percent == 100 else 1, random.choice([500, 2000, 3000])

    def fragmentation(cards, cpu):
        def lost(percent, gpus, cpu_milli):
            fits = cpu >= cpu_milli and sum(left >= percent for left in cards) >= gpus
            return sum(left for left in cards if left < percent or not fits)

        return sum(lost(*pod) * count for pod, count in typical.items()) / typical.total()

    def score(node, index, percent, cpu_milli):
        room = ledger.free[node]
        cards = [left.free_compute for left in room.in_order]
        after = [left - percent * (n == index) for n, left in enumerate(cards)]
        growth = fragmentation(after, room.host.cpu_milli - cpu_milli) - fragmentation(cards, room.host.cpu_milli)
        return math.floor(100 / (1 + math.exp(round(growth / 100, 5))))

    typical = Counter(some_pod() for _ in range(8))  # So few that 95 % of them is all.
    ledger, policy = ledger_of(*(machine(name, *[1000] * 3) for name in "abcd")), POLICIES["fgd"]()
    policy.foresee([share(percent, cpu, gpus) for percent, gpus, cpu in typical.elements()])
    for number in range(12):
        percent, _, cpu_milli = some_pod()
        scores = {
            f"{node}{index}": score(node, index, percent, cpu_milli)
            for node, room in ledger.free.items()
            for index, left in enumerate(room.in_order)
            if left.free_compute >= percent and room.host.cpu_milli >= cpu_milli
        }
        if placement := place(ledger, share(percent, cpu_milli), policy):
            assert scores[next(iter(placement.charge.shares))] == max(scores.values())
            ledger.charge(str(number), placement.charge)


@pytest.mark.parametrize(("name", "expected"), [("binpack", "a0"), ("bestfit", "a0"), ("hami", "a1"), ("spread", "b1")])
def test_the_simple_policies(name, expected):
    ledger = ledger_of(machine("a", 1000, 1000), machine("b", 1000, 1000), a0=(700, 0), a1=(300, 0), b0=(400, 0))
    assert card(ledger, amounts(200), POLICIES[name]()) == expected


@pytest.mark.filterwarnings("error")
@settings(max_examples=25)
@given(seeds)
def test_costs_stay_numbers_whatever_is_asked_for(random):
    def some_request():
        memory = random.choice([(1, 0), (1, 0), (999, 0), (150_000, 0), (MAX_MEMORY_MIB, 0), (0, 1), (0, 100)])
        need = Need("main", "app", random.choice([1, 1, 1, 64]), *memory, random.choice([0, 1, 4, 100]))
        return Request((need,), random.choice([0, 1, 10**9]), random.choice([0, 1, 10**9]))

    class Checked(Default):
        def costs(self, ledger, request, options):
            costs = super().costs(ledger, request, options)
            assert np.isfinite(costs).all()
            return costs

    sizes = [1, 1000, 1050, 16_000, 24_000, 40_000, 80_000, 141_000, 200_000]
    ledger = ledger_of(*(machine(f"n{n}-", *random.choices(sizes, k=random.choice([0, 1, 3]))) for n in range(5)))
    policy, mix = Checked(), [some_request() for _ in range(random.randint(1, 4))]
    for number in range(8):
        for _ in range(random.choice([1, 100])):
            policy.observe(random.choice(mix))
        if placement := place(ledger, random.choice([*mix, Request()]), policy, set(ledger.machines)):
            ledger.charge(str(number), placement.charge)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("compute", [2, 3, 4, 9])
def test_small_shares_of_compute_beside_large_ones_do_not_overflow_the_prices(compute):
    ledger, policy = ledger_of(*(machine(f"n{n}-", *[81_920] * 2) for n in range(4))), Default()
    for request in [amounts(512, compute), amounts(4096, 50), *(amounts(300 + n, compute) for n in range(40))]:
        policy.observe(request)
        assert place(ledger, request, policy)


@pytest.mark.filterwarnings("error")
def test_no_odds_can_overflow_the_worth_of_a_card():
    everything = np.arange(21, 101 * 21)
    worth, taken = remainders._fill(np.ones(101 * 21), everything, np.full(len(everything), 1e300))
    assert np.isfinite([*worth, *taken]).all()


@settings(max_examples=8)
@given(seeds)
def test_where_pods_come_and_go_a_small_pod_does_not_open_a_card_beside_one_with_room(random):
    ledger, policy = ledger_of(machine("a", 15_360, 15_360)), Default()
    for number in range(25):
        cards = set()
        for uid, mib in enumerate(random.choices([1024, 2048, 4096], k=3)):
            policy.observe(request := amounts(mib, random.choice([0, 30])))
            ledger.charge(str(uid), charge := place(ledger, request, policy).charge)
            cards |= charge.shares.keys()
        assert len(cards) == 1 or number < 2
        for uid in range(3):
            ledger.release(str(uid))
        policy.observe(amounts(random.choice([6144, 8192, 10_240, 15_360]), random.choice([0, 50])))
