"""Runs each fuzz target on its seeds and on every finding, with no fuzzer."""

import importlib
from contextlib import closing
from pathlib import Path

import pytest

FINDINGS = Path(__file__).parent / "findings"


@pytest.mark.parametrize(
    "name",
    [
        "server",
        "node",
        "updates",
        "tokens",
        "proofs",
        "observations",
        "messages",
        "csv_log",
        "datagrams",
    ],
)
def test_the_target_survives_its_seeds_and_findings(name, tmp_path):
    with closing(importlib.import_module(f"fuzz.{name}").Target(tmp_path)) as target:
        assert target.seeds
        for data in target.seeds + [path.read_bytes() for path in FINDINGS.glob(f"{name}-*")]:
            target(data)
