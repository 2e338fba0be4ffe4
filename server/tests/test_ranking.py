"""The rule that ranks pairs, and the pages that show it."""

import random
import re
import time

import pytest

from pqcity_server.query import costs
from pqcity_server.query.ranking import Verdict
from pqcity_server.store import rollups
from support.simulator import reading
from support.web import parts, web_app

DEFAULT, SMALL = ("X-Wing", "ML-DSA-65"), ("ML-KEM-768", "ML-DSA-44")
LARGE = "ML-KEM-1024", "ML-DSA-87"


def timed(server, pair, own_us, device="pi", mode="trial", payload_us=1):
    """A message for each of `own_us`, which each of its own steps takes."""
    values = device, "server", "mqtt", mode, *pair, *[""] * 7
    profile = server.ingest.writer.batches.names.profile(values)
    rest = payload_us * 1000
    steps = [(ns, rest, rest, ns, rest, ns, ns, rest) for ns in (int(us * 1000) for us in own_us)]
    rollups.add_steps(server.db, [(profile, each) for each in steps], time.time())


def verdicts(server):
    return {cost.pair: cost.verdict for cost in costs.of_fleet(server.db, time.time())}


@pytest.mark.parametrize(
    ("small", "large", "expected"),
    [
        ([100] * 20, [200] * 20, (Verdict.QUICKEST, Verdict.SLOWER)),
        ([100] * 19, [900] * 20, (Verdict.TOO_FEW, Verdict.ALONE)),
        ([100], [900], (Verdict.TOO_FEW, Verdict.TOO_FEW)),
        ([100] * 500, [102] * 500, (Verdict.TIE, Verdict.TIE)),
        (range(50, 250, 10), range(80, 280, 10), (Verdict.TIE, Verdict.TIE)),
        ([100] * 17 + [9000] * 3, [200] * 20, (Verdict.QUICKEST, Verdict.SLOWER)),
    ],
)
def test_verdicts(server, small, large, expected):
    timed(server, SMALL, small)
    timed(server, LARGE, large)
    assert verdicts(server) == dict(zip((SMALL, LARGE), expected, strict=True))


def test_the_interval_lies_between_the_ranks_that_the_binomial_gives(server):
    timed(server, SMALL, [2**rank for rank in range(1, 21)])
    (cost,) = costs.of_fleet(server.db, time.time())
    assert cost.steps[0] == tuple(rollups.bucket(1000 * 2**rank) for rank in (10, 6, 15))


def test_equal_pairs_are_not_told_apart_by_chance(server):
    draw = random.Random(1)
    for device in range(40):
        for pair in (SMALL, LARGE):
            timed(server, pair, [draw.lognormvariate(5, 0.5) for _ in range(20)], str(device))
    found = [cost.verdict for cost in costs.of_fleet(server.db, time.time())]
    assert len(found) == 80 and found.count(Verdict.QUICKEST) <= 1


def test_only_like_is_compared_with_like(server):
    timed(server, SMALL, [100] * 20, payload_us=5000)
    timed(server, SMALL, [900] * 500, mode="message")
    timed(server, LARGE, [200] * 20)
    timed(server, DEFAULT, [10] * 20, mode="message")
    timed(server, ("X-Wing", "ML-DSA-44"), [1] * 20, device="laptop")
    found = verdicts(server)
    assert (found.pop(SMALL), found.pop(LARGE)) == (Verdict.QUICKEST, Verdict.SLOWER)
    assert set(found.values()) == {Verdict.ALONE}


def test_pages_put_pairs_in_use_first_on_one_scale_with_their_own_bytes(server):
    node = server.enrol("pi", kem=LARGE[0], signature=LARGE[1], device="pi")
    node.capture(reading(1, padding=9000))
    node.drain()
    for pair, us in ((LARGE, 800), (SMALL, 100), (DEFAULT, 200), (("X-Wing", "ML-DSA-44"), 400)):
        timed(server, pair, [us] * 20)
    client = web_app(server).test_client()
    for path in ("/", "/algorithms"):
        (text,) = parts(client, path, "section", "cost")
        first, second, *_ = re.split("(?=ML-KEM-768 |X-Wing )", text)
        assert all(words in first for words in ("ML-DSA-87", "in use", "6,195", "8.0 times"))
        assert "3,508" in second and "the quickest" in second and "in use" not in second
        bars = client.get(path).text.split('class="cost"')[1:3]
        widths = [sum(map(float, re.findall(r'width="([\d.]+)%', bar))) for bar in bars]
        assert widths == pytest.approx([100, 12.5], abs=0.3)


def test_a_refused_swap_shows_with_its_whole_cause(server):
    server.enrol("pi", kem="X25519", signature="ECDSA-P256").step()
    server.db.change("UPDATE node SET refusal = refusal || ?", " and so on" * 15)
    server.watch()
    cause, client = server.db.value("SELECT refusal FROM nodes"), web_app(server).test_client()
    for path in ("/", "/algorithms", "/nodes", "/nodes/pi"):
        shown = re.sub("<[^>]*>", "", client.get(path).text)
        assert cause.replace("`", "") in shown
