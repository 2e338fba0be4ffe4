"""The compact channel, and the choice between it and a message."""

import json

import pytest
from msgspec import structs

from pqcity_bench import workload
from pqcity_core.protocol.frames import Reason, Type
from pqcity_core.protocol.receipt import hint
from pqcity_core.protocol.records import Kind, Record
from pqcity_node.upkeep.heartbeats import Heartbeats
from pqcity_node.uplink import channels
from pqcity_node.uplink.credentials import membership_path
from pqcity_server.evidence.audit import Audit
from support.simulator import reading

DAY = 86_400
ON_CHANNEL = ["COMPACT", "COMPACT_RECEIPT"]


def kinds(frames):
    return [Type(frame[1]).name for frame in frames if frame]


def toronto(count, start=0, series="1"):
    return [Record(Kind.READING, series, text) for text in workload.observations(count, start)]


@pytest.fixture
def node(server):
    """With default settings, an open channel, and a context for its readings."""
    node = server.enrol("pi", mode=None)
    for id in range(2):
        node.capture(*toronto(1, id))
        node.settle()
    return node


def test_by_default_a_page_is_signed_and_a_reading_rides_the_channel(server, node):
    node.capture(*toronto(100, 10))
    assert kinds(node.settle()) == ["MESSAGE", "RECEIPT"]
    node.capture(*toronto(1, 200))
    frames = node.settle()
    assert kinds(frames) == ON_CHANNEL and sum(map(len, frames)) < 70
    assert server.count("readings WHERE proved = 0") == 2
    node.drain()
    assert server.count("readings WHERE proved = 1") == 103
    assert not list(Audit(server.folder).findings())


def test_a_series_that_differs_in_its_number_needs_no_context_of_its_own(server, node):
    node.capture(*toronto(1, 5, series="398"))
    assert sum(map(len, node.settle())) < 70
    assert server.count("readings WHERE series = '398'") == 1


def test_a_card_that_was_saved_with_a_default_mode_opens_and_takes_todays(server, node):
    path = membership_path(node.folder)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"default_mode": "message"}))
    node.restart()
    node.capture(*toronto(1, 5))
    node.settle()
    node.capture(*toronto(1, 6))
    assert kinds(node.settle()) == ON_CHANNEL


@pytest.mark.parametrize("compression", ["zstd", "none"])
def test_every_kind_of_batch_keeps_its_text(server, compression):
    node, sent = server.enrol("pi", mode="channel", compression=compression), []
    results = [9, 10, -3, 2.5, "off", [1, 2], 10**30, "é"]
    for id, result in enumerate(results * 5):
        batch = [reading(3 * id + n, result, series=str(id % 20)) for n in range(1 + id % 3 // 2)]
        node.capture(*batch, source="ab"[id % 2])
        sent += batch
        if id == 30:  # so that a batch carries the seed of an earlier run
            node.restart()
        if id % 7 == 0:  # so that contexts are opened again
            server.restart()
        node.settle()
    node.drain()
    assert sorted(row[0].encode() for row in server.db.rows("SELECT json FROM readings")) == sorted(
        record.body for record in sent
    )
    assert not list(Audit(server.folder).findings())


def test_one_receipt_covers_a_run_of_frames_and_only_those(server, node):
    node.config.batch_size, node.sender.pace.window = 1, 8
    node.capture(*toronto(5, 10))
    first, _dropped, *rest = node.poll()
    (receipt,) = server.handle([first, *rest], topic_node="pi")
    for at in range(len(receipt)):
        node.receive(receipt[:at] + bytes([receipt[at] ^ 1]) + receipt[at + 1 :])
    node.poll()
    assert node.outbox.backlog() == 5
    node.receive(receipt)
    node.poll()
    assert node.outbox.backlog() == 1


def test_step_times_are_sampled(server, node):
    for id in range(10, 50):
        node.capture(*toronto(1, id))
        node.settle()
    query = (
        "timings WHERE mode = 'channel' AND encrypt_ns > 0 AND decrypt_ns > 0 AND sign_ns IS NULL"
    )
    assert server.count(query) == 2


def test_a_forged_hint_costs_no_channel(server, node):
    channel = node.session.channel
    node.capture(*toronto(1, 10))
    (frame,) = node.poll()
    node.receive(hint(frame, Reason.UNKNOWN_CHANNEL))
    (sync,) = node.poll()
    node.receive(hint(sync, Reason.UNKNOWN_CHANNEL))
    assert len(sync) < 300 and node.poll() == []
    for answer in server.handle([frame, sync]):
        node.receive(answer)
    node.capture(*toronto(1, 11))
    assert kinds(node.settle()) == ON_CHANNEL and node.session.channel is channel


@pytest.mark.parametrize("lost", ["counter >= 0", "counter < 0"], ids=["context", "channel"])
def test_a_node_recovers_from_what_the_server_has_lost(server, node, lost):
    server.db.change(f"DELETE FROM channel WHERE {lost}")
    server.restart()
    node.capture(*toronto(1, 10))
    node.drain()
    assert server.count() == 3


def test_after_a_rotation_the_next_checkpoint_opens_the_next_channel(server, node):
    channel, sent = node.session.channel, []
    server.rotate()
    for id in (10, 11):
        node.capture(*toronto(1, id))
        sent += kinds(node.settle())
    assert sent == [*ON_CHANNEL, "COMPACT", "TERMS", *ON_CHANNEL]
    node.now += DAY
    assert kinds(node.settle()) == ["MESSAGE", "RECEIPT"] and node.session.channel is not channel
    server.run_for(3 * DAY)
    node.capture(*toronto(1, 12))
    assert kinds(node.settle()) == ON_CHANNEL


def test_a_channel_is_renewed_before_its_counters_run_out(server, node):
    channel = node.session.channel
    channel.used = channels.RENEWAL_FRAMES
    node.capture(*toronto(1, 10))
    assert kinds(node.settle()) == ["MESSAGE", "RECEIPT"] and node.session.channel is not channel


@pytest.mark.parametrize(("interval", "seconds"), [(None, DAY), (60, 60)])
def test_a_checkpoint_goes_daily_or_as_set(server, node, interval, seconds):
    node.config.checkpoint_interval = interval
    node.now += seconds - 1
    assert node.settle() == []
    node.now += 1
    assert kinds(node.settle()) == ["MESSAGE", "RECEIPT"]
    assert server.count("readings WHERE proved = 0") == 0


def test_a_node_that_lost_power_proves_its_readings_when_it_starts(server, node):
    assert server.count("readings WHERE proved = 0") == 1
    node.restart()
    node.settle()
    assert server.count("readings WHERE proved = 0") == 0


def test_a_checkpoint_lists_its_batches_when_the_server_cannot_find_them(server, node):
    node.capture(*toronto(1, 10))
    node.settle()
    server.exchange(node.seal(reading(99), sequence=3).frame)  # as from another image of the card
    node.drain()
    assert server.count(f"record WHERE kind = {Kind.LISTED_CHECKPOINT:d}") == 1
    assert server.count("readings WHERE proved = 0") == 0
    assert not list(Audit(server.folder).findings())


def live(node, seconds):
    """Returns the frames of a node that has nothing to capture."""
    frames = []
    for _ in range(seconds // 30):
        node.now += 30
        node.server.clocks.passed += 30
        node.heartbeats.tick(node.now)
        frames += node.settle()
    return frames


def test_an_idle_node_shows_life_in_few_bytes_and_a_replay_shows_none(server, node):
    node.heartbeats = Heartbeats(node.folder, node.outbox, node.sender)
    live(node, 60)
    frames, query = live(node, 3600), "SELECT last_seen FROM nodes"
    assert [len(frame) for frame in frames] == [26, 0] * 3
    seen = server.db.value(query)
    assert server.clocks.true_time() - seen < 1000
    server.run_for(1800)
    server.handle(frames[::2])
    assert server.db.value(query) == seen


def test_news_and_a_swap_of_pairs_show_at_once(server, node):
    node.heartbeats = Heartbeats(node.folder, node.outbox, node.sender)
    live(node, 60)
    node.outbox.count_lost(7)
    live(node, 30)
    assert server.db.value("SELECT lost FROM nodes") == 7
    node.session.configure(structs.replace(node.config, kem="ML-KEM-1024"))
    node.settle()
    live(node, 30)
    assert server.count("timings WHERE kem = 'ML-KEM-1024' AND sign_ns > 0") == 1


def test_a_backlog_that_has_cleared_shows_at_once(server, node):
    node.heartbeats = Heartbeats(node.folder, node.outbox, node.sender)
    node.capture(*toronto(900, 10))
    live(node, 30)
    assert server.db.value("SELECT backlog FROM nodes") == 900
    live(node, 30)
    assert server.db.value("SELECT backlog FROM nodes") == 0


def test_a_source_that_breaks_is_mended_and_breaks_again_shows_each_time(server, node):
    node.heartbeats = Heartbeats(node.folder, node.outbox, node.sender)
    live(node, 60)
    for error in ["no probe", None, "no probe", "bad checksum", None, "no probe", None]:
        node.outbox.count_lost(1)
        node.outbox.report("w1", error)
        live(node, 30)
        shown = server.db.value("SELECT source_errors FROM nodes") or ""
        assert error in shown if error else "w1" not in shown
