import shutil

import pytest

from pqcity_bench.pipeline import wire
from pqcity_bench.testbed import serving
from pqcity_crypto import compiled
from support.city import pqcity


@pytest.mark.system
def test_the_bytes_stay_within_their_budgets():
    with serving() as server:
        assert 4400 < wire.message_bytes(server, 100) <= 7000
        assert 40 < wire.channel_bytes(server, 2000) <= 80


@pytest.mark.optional
def test_every_measure_is_taken():
    shown = pqcity("bench", "pipeline", "--scale", 0.01, "--runs", 1).stdout
    rows = [line[2:-2].split(" | ") for line in shown.splitlines() if line.startswith("|")]
    assert len(rows) == 2 + (14 if compiled.absence() else 16)
    assert all(
        float(row[1].removeprefix("median ").split()[0].strip("/s").replace(",", "")) > 0
        for row in rows[2:]
    )
    assert sum("prototype" in row[2] for row in rows) == 2
    assert sum("compressed" in row[2] for row in rows) == 2


@pytest.mark.optional
def test_a_program_that_is_no_telegraf_is_named():
    options = "--only", "ingest", "--scale", 0.01, "--telegraf", shutil.which("false")
    assert "It must be a Telegraf" in pqcity("bench", "pipeline", *options, check=False).stderr
