"""What the store keeps. `--postgres` runs these on PostgreSQL."""

import itertools
import json

import pytest

from pqcity_bench import workload
from pqcity_core.protocol import message
from pqcity_core.protocol.receipt import Outcome
from pqcity_core.protocol.records import Kind, Record
from pqcity_server.control import registry
from pqcity_server.evidence.audit import Audit
from support.simulator import reading

STEPS = "encapsulate encrypt node_hash sign server_hash verify decapsulate decrypt".split()  # noqa: SIM905


def test_a_reading_is_stored_as_written_with_both_sides_times(server):
    when = "1970-01-01T01:00:10+01:00/1970-01-01T02:00:00+01:00"
    text = f'{{"@iot.id":9007199254740993,"phenomenonTime":"{when}","result":"1.10"}}'
    node = server.enrol("pi", device="Pi Zero 2 W")
    node.capture(Record(Kind.READING, "7", text.encode()))
    frame = node.settle()[-2]
    columns = "node, source, series, observation_id, time, value, json, proved"
    assert server.db.rows(f"SELECT {columns} FROM readings") == [
        ("pi", "test", "7", "9007199254740993", 10, 1.1, text, 1)
    ]
    columns = "device, kem, signature, mode, readings, payload_bytes, wire_bytes"
    assert server.db.rows(f"SELECT {columns} FROM timings") == [
        ("Pi Zero 2 W", "X-Wing", "ML-DSA-65", "message", 1, len(text), len(frame))
    ]
    assert min(server.db.row(f"SELECT {', '.join(f'{s}_ns' for s in STEPS)} FROM timings")) > 0
    assert server.db.rows("SELECT node, state FROM nodes") == [("pi", "active")]
    assert node.outbox.backlog() == 0


def test_a_duplicate_is_receipted_and_stores_nothing(server):
    sealed = server.enrol("pi").seal(reading(1))
    answers = server.handle([sealed.frame] * 2) + server.handle([sealed.frame])
    assert [sealed.ticket.open(answer).outcome for answer in answers] == [Outcome.STORED] * 3
    assert [server.count(what) for what in ("versions", "timings", "seal")] == [1, 1, 1]
    assert server.refusals() == {"duplicate": 2}


@pytest.mark.parametrize("together", [True, False])
def test_the_version_captured_last_is_current_in_any_order_of_arrival(server, together):
    node = server.enrol("pi")
    for id, order in enumerate(itertools.permutations([(1, 10), (2, 20), (3, 10)])):
        frames = [node.seal(reading(id, value), sequence=n).frame for n, value in order]
        for group in [frames] if together else [[frame] for frame in frames]:
            server.handle(group)
    assert server.values() == {str(id): 10 for id in range(6)}
    assert server.count("reading") == 18
    assert server.db.rows("SELECT readings, total, low, high FROM hourly") == [(6, 60, 10, 10)]


def test_within_a_batch_the_later_version_is_current(server):
    server.handle([server.enrol("pi").seal(reading(1, 5), reading(1, 6)).frame])
    assert server.values() == {"1": 6}


def test_no_node_source_or_series_can_touch_anothers_reading(server):
    for number, name in enumerate(["a", "b"]):
        node = server.enrol(name)
        node.capture(reading(1, number), reading(1, number, series="2"))
        node.capture(reading(1, number), source="other")
        node.drain()
    assert server.db.rows(
        "SELECT node, sum(value), count(*) FROM readings GROUP BY 1 ORDER BY 1"
    ) == [
        ("a", 0, 3),
        ("b", 3, 3),
    ]


def test_what_cannot_be_interpreted_is_stored_raw(server):
    texts = [b"not JSON", b"[" * 9000 + b"]" * 9000, b'{"@iot.id":"\\ud800"}', b'{"id":"\\u0000"}']
    others = [
        Record(Kind.READING, "", b"\xff"),
        Record(Kind.READING, "", b"\0"),
        Record(99, "", b"?"),
    ]
    others += [
        Record(kind, "", b"{") for kind in (Kind.SERIES, Kind.STATUS, Kind.LISTED_CHECKPOINT)
    ]
    node = server.enrol("pi")
    node.capture(*(Record(Kind.READING, "", text) for text in texts), *others, reading(1, 1e308))
    node.drain()
    stored = server.db.rows("SELECT json FROM readings WHERE value IS NULL ORDER BY id")
    assert [text.encode() for (text,) in stored] == texts
    query = f"SELECT body FROM record ORDER BY id LIMIT {len(others)}"
    assert server.db.rows(query) == [(record.body,) for record in others]
    assert server.values()["1"] == 1e308


def test_series_take_the_newest_metadata_and_the_operators_names(server):
    def described(name):
        info = {"name": name, "property": "heat\0", "unit": "°C", "latitude": 1.5}
        return Record(Kind.SERIES, "1", json.dumps(info).encode())

    node, in_2099 = server.enrol("pi"), 4_070_908_800
    server.handle(
        [node.seal(described("new"), reading(1), reading(2, time=in_2099), sequence=2).frame]
    )
    server.handle([node.seal(described("old"), sequence=1).frame])
    query = "SELECT name, property, unit, latitude, district, last_time FROM series ORDER BY series"
    assert server.db.rows(query) == [("new", "heat\ufffd", "°C", 1.5, None, 1_700_000_001)]
    server.configure("series = [{node='pi', district='North'}, {series=1, name='Square'}]")
    server.handle([node.seal(reading(1, series="2"), sequence=3).frame])
    assert [(row[0], row[4]) for row in server.db.rows(query)] == [
        ("Square", "North"),
        (None, "North"),
    ]


def test_an_older_heartbeat_does_not_replace_a_newer(server):
    node = server.enrol("pi")
    for sequence, backlog in [(1, 2), (3, 7), (2, 99)]:
        status = Record(Kind.STATUS, "", b'{"backlog":%d,"source_errors":{"a":"b"}}' % backlog)
        server.handle([node.seal(status, sequence=sequence).frame])
    assert server.db.rows("SELECT backlog, backlog_growth, source_errors FROM nodes") == [
        (7, 5, "a: b")
    ]


def test_revocation_holds_from_the_next_frame(server):
    node = server.enrol("pi")
    first, second = (node.seal(reading(n), sequence=n).frame for n in (1, 2))
    server.handle([first])
    registry.revoke(server.folder, "pi")
    server.handle([second], topic_node="pi")
    assert list(server.values()) == ["1"]
    assert server.refusals() == {"revoked": 1}
    assert server.count("profile") == 1


def test_a_failed_commit_gives_no_receipt_and_spoils_no_other_batch(server, monkeypatch):
    from pqcity_server.store import readings

    def failing(db, rows, *rest):
        store(db, rows, *rest)
        if "13" in rows.readings[0]:
            raise ValueError("poison")

    store, node = readings.store, server.enrol("pi")
    monkeypatch.setattr(readings, "store", failing)
    node.config.batch_size, node.sender.pace.window = 1, 3
    node.capture(reading(12), reading(13), reading(14))
    node.settle()
    assert sorted(server.values()) == ["12", "14"]
    assert node.outbox.backlog() == 1
    monkeypatch.undo()
    node.drain()
    assert server.count() == server.count("timings WHERE readings > 0") == 3


def test_a_batch_that_retention_removed_is_not_stored_again(server):
    node = server.enrol("pi")
    old, new = (node.seal(reading(1, 10 * n), sequence=n) for n in (1, 2))
    server.handle([old.frame, new.frame])
    server.configure("retention_days = 1")
    server.run_for(86_402)
    assert old.ticket.open(server.exchange(old.frame)).outcome is Outcome.STORED
    assert server.count("versions") == 0
    assert server.db.rows("SELECT readings, total FROM hourly") == [(1, 20)]


def test_a_new_card_outranks_its_thief_even_before_its_first_sync(server, tmp_path):
    thief = server.enrol("pi")
    batch = thief.batch(reading(1, 666))
    batch.epoch += 80_000_000
    server.handle([message.seal(batch, thief.session.suite).frame])
    assert server.values() == {"1": 666}
    card = server.enrol("pi", tmp_path / "new card", replace=True)
    card.capture(reading(1, 20))
    card.restart()
    card.drain()
    assert server.values() == {"1": 20}


def test_a_node_recovers_from_an_epoch_that_a_wrong_clock_gave(server):
    node = server.enrol("pi")
    server.db.change("UPDATE node SET epoch = 2 * epoch")
    node.settle()
    node.capture(reading(1))
    server.db.change("UPDATE node SET epoch = 0")  # as after a restore
    node.restart()
    node.capture(reading(2))
    node.drain()
    assert server.count() == 2


def test_a_node_past_its_quota_waits_and_replays_use_none_of_it(server):
    node, other = server.enrol("pi"), server.enrol("other")
    server.configure("node_gb_a_day = 0.000001")
    first = node.seal(reading(1)).frame
    for _ in range(9):
        server.handle([first])
    server.handle([node.seal(*map(reading, range(2, 9)), sequence=2).frame])
    server.handle([node.seal(reading(9), sequence=3).frame, other.seal(reading(9)).frame])
    assert (server.count(), server.refusals()) == (9, {"duplicate": 8, "over-quota": 1})


def test_the_same_content_from_a_new_card_changes_nothing(server, tmp_path):
    node = server.enrol("pi")
    node.capture(*map(reading, range(5)))
    node.drain()
    before = [server.db.rows(f"SELECT * FROM {view}") for view in ("versions", "hourly")]
    card = server.enrol("pi", tmp_path / "card", replace=True)
    card.capture(*map(reading, range(5)))
    card.drain()
    assert [server.db.rows(f"SELECT * FROM {view}") for view in ("versions", "hourly")] == before
    assert not list(Audit(server.folder).findings())


def test_a_no_data_value_is_no_number_whenever_it_is_declared(server):
    node = server.enrol("pi")
    node.capture(reading(1, 10), reading(2, -9999))
    node.drain()
    node.capture(Record(Kind.SERIES, "1", b'{"no_data":-9999}'), reading(3, -9999), reading(4, 20))
    node.drain()
    assert server.values() == {"1": 10, "2": None, "3": None, "4": 20}
    assert server.db.rows("SELECT readings, numbers, total, low FROM hourly") == [(4, 2, 30, 10)]
    assert not list(Audit(server.folder).findings())


def test_a_shape_is_stored_once_and_only_if_it_repeats(server):
    node = server.enrol("pi")
    texts = [
        *workload.observations(50),
        *(b'{"id":"%d","note":"%x"}' % (n, n**9) for n in range(10, 60)),
    ]
    texts += [b'{"@iot.id":1,"result":"\x01\x02"}'] * 2 + ['{"result":"é","@iot.id":"é"}'.encode()]
    node.capture(*(Record(Kind.READING, str(n), text) for n, text in enumerate(texts)))
    node.drain()
    assert [
        row[0].encode() for row in server.db.rows("SELECT json FROM readings ORDER BY id")
    ] == texts
    assert (server.count("shape"), server.count("reading WHERE shape > 0")) == (1, 49)


def test_a_shape_goes_with_its_last_reading_and_can_come_again(server):
    node = server.enrol("pi")
    server.configure("retention_days = 1")
    for start in (0, 10):
        texts = list(workload.observations(3, start))
        node.capture(*(Record(Kind.READING, "1", text) for text in texts))
        node.drain()
        assert [
            row[0].encode() for row in server.db.rows("SELECT json FROM readings ORDER BY id")
        ] == texts
        server.run_for(86_402)
        assert server.count("shape") == server.count("reading") == 0
