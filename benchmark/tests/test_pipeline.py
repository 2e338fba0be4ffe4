import shutil

import pytest

from pqcity_bench.pipeline.node import item
from pqcity_bench.workload import observations
from pqcity_core.protocol.frames import Type
from pqcity_crypto import compiled
from support.city import pqcity


def frames_for(server, count, **settings):
    """Both ways, from the first sync until all is receipted and proved."""
    node, frames = server.enrol(f"for-{count}", **settings), []
    node.outbox.capture("toronto-bikeshare-dock.example.org", map(item, observations(count)))
    while sent := node.step(flush=True):
        frames += sent
    assert node.sender.drained()
    return frames


@pytest.mark.system
def test_the_bytes_stay_within_their_budgets(server):
    frames = frames_for(server, 100, mode=None)
    first = [frame[1] for frame in frames].index(Type.MESSAGE)
    assert 4400 < len(frames[first]) + len(frames[first + 1]) <= 7000
    frames = frames_for(server, 2000, mode="channel", batch_size=1)
    assert 40 < sum(map(len, frames)) / 2000 <= 80


@pytest.mark.optional
def test_every_measure_is_taken():
    shown = pqcity("bench", "pipeline", "--scale", 0.01, "--runs", 1).stdout
    rows = [line[2:-2].split(" | ") for line in shown.splitlines() if line.startswith("|")]
    assert len(rows) == 2 + (12 if compiled.absence() else 14)
    assert all(
        float(row[1].removeprefix("median ").split()[0].strip("/s").replace(",", "")) > 0
        for row in rows[2:]
    )
    assert sum("prototype" in row[2] for row in rows) == 2


@pytest.mark.optional
def test_a_program_that_is_no_telegraf_is_named():
    options = "--only", "ingest", "--scale", 0.01, "--telegraf", shutil.which("false")
    assert "It must be a Telegraf" in pqcity("bench", "pipeline", *options, check=False).stderr
