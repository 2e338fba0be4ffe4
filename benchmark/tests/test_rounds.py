"""Shuffled rounds and the reference operation cancel drift, on a simulated host."""

import itertools
import random
from types import SimpleNamespace

import pytest

from pqcity_bench.studies import folder, primitives, timing
from pqcity_bench.studies.clocks import Budget, cpu_clock
from pqcity_bench.studies.isolate import Failed
from pqcity_bench.studies.rows import Primitive, Scaling
from pqcity_bench.studies.run import Run
from pqcity_crypto import Algorithm

TRUE_NS = {"ML-DSA-44": 100_000, "ML-DSA-65": 105_000, "ML-DSA-87": 110_000}


@pytest.fixture
def host(monkeypatch):
    """Each turn takes the true time, give or take 1%, times the host's `slowness` at that turn."""
    host, noise = SimpleNamespace(slowness=None, order=[]), random.Random(1)

    def call(function, name, backend, material=None, plan=None, clock=None, *, limit):
        operations = timing.OPERATIONS["signature"]
        if function is timing.estimate:
            return timing.Estimate(None, dict.fromkeys(operations, TRUE_NS[name]), {})
        host.order.append(name)
        slowness = next(host.slowness)
        cost = TRUE_NS[name] * slowness * noise.uniform(0.99, 1.01)
        return None, {
            operation: timing.Timings([cost] * calls.timed, 1000 * slowness, None)
            for operation, calls in plan.items()
        }

    monkeypatch.setattr(Algorithm, "available", ("cryptography",))
    monkeypatch.setattr(primitives, "isolated", call)
    monkeypatch.setattr(primitives.Worker, "call", staticmethod(call))
    return host


def signing(tmp_path, names, **options):
    rows = primitives.measure(Run(tmp_path, **options), primitives.select(names), Budget(3))
    return [row for row in rows if row.operation == "sign"]


def test_a_host_that_drifts_threefold_leaves_a_lead_of_five_percent_clear(tmp_path, host):
    host.slowness = (3 - turn / 30 for turn in itertools.count())
    small, middle, large = signing(tmp_path, ["ML-DSA"])
    assert small.ci_high_us < middle.ci_low_us and middle.ci_high_us < large.ci_low_us
    assert large.mean_us / small.mean_us == pytest.approx(1.1, rel=0.01)
    assert (small.runs, small.rounds) == (1000, 20)
    rounds = {tuple(host.order[start : start + 3]) for start in range(0, 60, 3)}
    assert len(rounds) > 1 and all(sorted(order) == sorted(TRUE_NS) for order in rounds)


def test_rows_added_on_a_slower_day_are_on_the_folders_scale(tmp_path, host):
    host.slowness = itertools.repeat(1)
    signing(tmp_path, ["ML-DSA-65"])
    host.slowness = itertools.repeat(2)
    (added,) = signing(tmp_path, ["ML-DSA-44"])
    assert (added.mean_us, added.unscaled_mean_us) == pytest.approx((100, 200), rel=0.01)
    assert {row.reference_us for row in signing(tmp_path, ["ML-DSA"], again=True)} == {2}


def test_a_candidate_that_fails_in_a_round_gets_no_figures_and_stops_no_other(tmp_path):
    def start(job):
        def take_turn(number):
            turns.append(job.algorithm)
            if (job.algorithm, number) == ("B", 1):
                raise Failed("crashed")

        return SimpleNamespace(take_turn=take_turn, rows=lambda: [job])

    run, turns = Run(tmp_path), []
    rows = run.interleave([Scaling(algorithm=name, backend="b") for name in "ABC"], start, 4)
    assert [row.problem for row in rows] == ["", "failed: crashed", ""]
    assert [turns.count(name) for name in "ABC"] == [4, 2, 4] and len(run.failures) == 1


@pytest.mark.parametrize(
    ("budget", "nanoseconds", "plan"),
    [
        (Budget(2), 1e4, (20, 50)),
        (Budget(2), 2e8, (10, 1)),
        (Budget(2), 6e10, (5, 1)),
        (Budget(2, runs=1), 1e4, (1, 1)),
    ],
)
def test_however_slow_an_operation_is_it_runs_in_five_rounds(budget, nanoseconds, plan):
    assert budget.plan(nanoseconds) == plan


def test_each_turn_signs_new_messages_with_a_new_key_unless_it_only_verifies():
    named, twice = ("ML-DSA-44", "cryptography"), timing.Calls(0, 2)
    turns = [timing.estimate(*named, cpu_clock).material]
    for operations in ("keygen sign verify", "keygen sign", "keygen verify"):
        plan = dict.fromkeys(operations.split(), twice)
        turns.append(timing.take_turn(*named, turns[-1], plan, cpu_clock)[0])
    assert len({turn.keys for turn in turns}) == 3 and turns[2] == turns[3]
    assert len({message for turn in turns[1:3] for message, _ in turn.outputs}) == 4


def test_a_first_call_that_seeds_a_generator_does_not_make_an_operation_look_slow():
    costs = itertools.chain([20 * timing.NO_WARM_UP_COST], itertools.repeat(1000))
    found = timing.estimate("Ed25519", "cryptography", lambda call: (next(costs), call()))
    assert found.costs["keygen"] == 1000


def test_real_processes_give_a_row_for_each_operation(tmp_path):
    primitives.measure(Run(tmp_path), primitives.select(["Ed25519"]), Budget(60, runs=2))
    rows = folder.read(tmp_path, Primitive)
    assert [(r.operation, r.runs, r.rounds) for r in rows] == [
        (operation, 2, 2) for operation in ("keygen", "sign", "verify")
    ]
    assert all(r.ci_low_us <= r.mean_us <= r.ci_high_us and r.output_bytes == 64 for r in rows)
