"""A few histories in `make test`, and 10,000 in `make soak`."""

import os

import pytest

from .machine import History, explore

SEEDS, HISTORIES = (100, 100) if os.environ.get("PQCITY_SOAK") else (2, 12)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_what_must_always_hold(seed):
    before = History.finished
    explore(seed, HISTORIES)
    assert History.finished - before >= HISTORIES
