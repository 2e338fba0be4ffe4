"""What erasure, proofs and overlays say once retention has removed readings."""

import pytest

from pqcity_core.protocol.proof import Selection, verify
from pqcity_core.tabular import timestamp
from pqcity_server.evidence.prove import prove_range
from pqcity_server.query import means
from support.overlays import say, set_sections, stretch
from support.simulator import reading

HOUR, DAY = 3600, 86_400
START = 1_700_002_800  # on the hour


def send(node, *times, value=20):
    node.capture(*(reading(time, value, time) for time in times))
    node.drain()
    return node


def expire(server):
    server.configure("retention_days = 1")
    server.run_for(2 * DAY)
    assert server.count() == 0


def gaps(server, since, node="pi"):
    proof = prove_range(server.folder, node, Selection(None, None, since, 1e12), as_it_is=True)
    return verify(proof, server.authority.roots.fingerprints[-1]).selection.gaps


def test_an_erasure_counts_the_hours_that_outlived_their_readings(server):
    send(server.enrol("pi"), *range(START, START + 5 * HOUR, 1800))
    expire(server)
    for flags in (), ("--yes",):
        said = say(server, "erase", "--node", "pi", *stretch(START, START + 3 * HOUR), *flags)
        assert "pi, 'test', series '1': 0 readings, and the means of 3 hours" in said
        assert "0 readings and the means of 3 hours" in said
    assert server.count("hourly") == 2


def test_a_range_after_all_that_its_node_lost_to_retention_is_complete(server):
    node = send(server.enrol("pi"), START)
    send(server.enrol("other"), START + 9 * DAY)
    expire(server)
    send(node, START + DAY)
    assert gaps(server, START + 1) == []
    assert gaps(server, START) == ["retention may have removed some of its readings"]


@pytest.mark.parametrize(
    "edits",
    [
        ["UPDATE reading SET time = 5 WHERE id = {id}"],
        ["DELETE FROM reading WHERE id = {id}"],
        ["DELETE FROM reading WHERE id = {id}", "DELETE FROM batch WHERE id = {id} / 65536"],
    ],
)
def test_an_edit_before_retention_makes_no_range_complete(server, edits):
    node = send(send(server.enrol("pi"), START), START + HOUR)
    id = server.db.value("SELECT max(id) FROM reading")
    send(node, START + 1)
    for edit in edits:
        server.db.change(edit.format(id=id))
    expire(server)
    send(node, START + DAY)
    assert "retention may have removed some of its readings" in gaps(server, START + HOUR)


@pytest.mark.parametrize("mode", ["channel", "message"])
@pytest.mark.parametrize(
    "edits",
    [
        ["UPDATE reading SET time = 5 WHERE id = {id}"],
        ["DELETE FROM reading WHERE id = {id}"],
        ["DELETE FROM reading WHERE id = {id}", "DELETE FROM batch WHERE id = {id} / 65536"],
        [
            "DELETE FROM reading WHERE id = {id}",
            "UPDATE batch SET tag = id WHERE id = {id} / 65536",
        ],
        [
            "DELETE FROM reading WHERE id = {id}",
            "DELETE FROM batch WHERE id >= {id} / 65536 AND id <= {last}",
        ],
    ],
)
def test_removing_a_reading_dated_after_its_receipt_makes_no_range_complete(server, edits, mode):
    ahead = int(server.clocks.true_time()) + 100 * DAY
    other, node = server.enrol("other"), send(send(server.enrol("pi", mode=mode), START), ahead)
    id = server.db.value("SELECT max(id) FROM reading")
    last = server.db.value("SELECT max(id) FROM batch")
    send(node, START + 1)
    send(other, START)
    for edit in edits:
        server.db.change(edit.format(id=id, last=last))
    expire(server)
    send(node, ahead + 1)
    send(other, ahead + 1)
    assert "retention may have removed some of its readings" in gaps(server, ahead)
    assert gaps(server, ahead, "other") == []


@pytest.mark.parametrize("minute", [10, 30])
@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
def test_what_any_calibration_of_an_expired_hour_may_make_invalid_is_left_out(
    server, minute, before, after
):
    send(server.enrol("pi"), *range(START, START + HOUR, 900))
    expire(server)
    since = timestamp(START + 60 * minute)
    calibration = f"[{{gain = {before}}}, {{since = {since}, gain = {after}}}]"
    set_sections(server, f"calibration = {calibration}\nvalid = [0, 24]")
    assert means.between(server.db, None, START, START + HOUR) == {}
