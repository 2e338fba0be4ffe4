"""`make test-faults` and `make soak` run the same cases at two sizes."""

import os

import pytest

SEED = int(os.environ.get("PQCITY_SEED", 1))
MARKS = [pytest.mark.optional, pytest.mark.timeout(1800)]


def size(short, long):
    return long if os.environ.get("PQCITY_SOAK") else short
