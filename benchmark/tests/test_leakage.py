"""The t-test on made-up times, and that each subject's inputs are what they are called."""

import random

import pytest

from pqcity_bench.studies import leak_subjects, leakage
from pqcity_bench.studies.isolate import Failed
from pqcity_bench.studies.rows import Leak

ROW = Leak(subject=leak_subjects.CONTROL, backend="python")


def sample(seed, leak_ns):
    """Noise of 100 ns, and now and then an interruption of a millisecond."""
    draw = random.Random(seed)
    marks = [True, False] * 1000
    return [(m, draw.gauss(leak_ns * m, 100) + 1e6 * (draw.random() < 0.02)) for m in marks]


@pytest.mark.parametrize(
    ("first", "second", "flagged"),
    [
        (50, 50, True),
        (-50, -50, True),
        (1e5, 1e5, True),
        (0, 0, False),
        (50, 0, False),
        (50, -50, False),
    ],
)
def test_a_difference_is_flagged_only_if_it_shows_twice(first, second, flagged):
    assert leakage.judge(ROW, sample(1, first), sample(2, second)).flagged is flagged


def test_a_coarse_clock_that_gives_equal_times_flags_nothing():
    equal = [(True, 0), (False, 0)] * 10
    assert leakage.judge(ROW, equal, equal).flagged is False


def test_the_loop_that_leaks_on_purpose_is_flagged():
    (row,) = leakage.examine(ROW, 0.1)
    assert row.flagged and row.difference_ns > 0


def test_a_run_that_misses_the_control_fails(monkeypatch):
    monkeypatch.setattr(leakage, "_time", lambda _, inputs: [100] * len(inputs))
    with pytest.raises(Failed, match="too noisy"):
        leakage.examine(ROW, 0)


@pytest.mark.parametrize("subject", leak_subjects.COMPARISONS)
def test_each_comparison_refuses_both_classes_of_guess(subject):
    experiments = leak_subjects.experiments(subject, "python")
    _, accepts, near, far = next(experiments)
    assert near() == near() and far() != far() and len(near()) == len(far())
    assert not accepts(near()) and not accepts(far())


def test_ciphertexts_are_fixed_or_random_and_valid_or_not_as_named(monkeypatch):
    kem, made = leak_subjects.crypto.kem("ML-KEM-768", "cryptography"), {}
    real = kem.encapsulator

    def recording(public):
        def encapsulate():
            shared, ciphertext = real(public)()
            made[shared] = ciphertext
            return shared, ciphertext

        return encapsulate

    monkeypatch.setattr(kem, "encapsulator", recording)
    found = {
        classes: [(make() == make(), decapsulate(make()) in made) for make in makers]
        for classes, decapsulate, *makers in leak_subjects.experiments(kem.name, kem.backend)
    }
    assert found == {
        "valid: fixed against random": [(True, True), (False, True)],
        "invalid: fixed against random": [(True, False), (False, False)],
        "valid against invalid": [(False, True), (False, False)],
    }
