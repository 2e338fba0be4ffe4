"""Roll-ups equal the rows that they sum up, and outlive them."""

import random
from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pqcity_core.protocol.records import Kind, Record
from pqcity_server.store import retention, rollups
from support.grafana import DAY, DIALECTS, HOUR, postgres_for_a_module, store_on
from support.simulator import reading

START = 1_700_000_000 // HOUR * HOUR
ROLLUPS = ("hourly", "traffic", "step_time", "step_day")
postgres = pytest.fixture(scope="module")(postgres_for_a_module)


@pytest.fixture(params=DIALECTS)
def store(request, tmp_path):
    return store_on(request.param, tmp_path, request)


def table(db, name):
    return sorted(db.rows(f"SELECT * FROM {name}"), key=lambda row: row[:4])


def hourly_from_rows(db):
    hours = defaultdict(list)
    query = "SELECT series_id, time, value FROM reading WHERE state = 1 AND time IS NOT NULL"
    for series, when, value in db.rows(query):
        hours[int(when // HOUR) * HOUR, series].append((when, value))
    for key, rows in sorted(hours.items()):
        values = [value for _, value in rows if value is not None and abs(value) < 1e100]
        low, high = min(values, default=None), max(values, default=None)
        yield (*key, len(rows), len(values), sum(values), low, high, max(t for t, _ in rows))


def any_reading(chance):
    """Few ids, so that most are corrections: of the value, of its kind, and of the hour."""
    id, series = chance.randrange(25), chance.choice("ab")
    if chance.random() < 0.05:
        return Record(Kind.READING, series, b'{"@iot.id":%d,"result":1}' % id)
    result = chance.choice([chance.randrange(-400, 400) / 4, 1e200, "off", True, "7"])
    when = chance.choice([START, -HOUR]) + chance.randrange(6) * HOUR / 2
    return reading(id, result, when, series)


@pytest.mark.parametrize("seed", range(3))
def test_roll_ups_equal_the_rows_whatever_the_order_and_the_corrections(store, seed):
    chance, db = random.Random(seed), store.db
    nodes = [store.enrol("a"), store.enrol("b", kem="ML-KEM-768")]
    sealed = [
        chance.choice(nodes).seal(*(any_reading(chance) for _ in range(12)), sequence=n)[0]
        for n in range(1, 30)
    ]
    sealed += chance.sample(sealed, 8)
    chance.shuffle(sealed)
    while sealed:
        size = chance.randint(1, 5)
        store.run_for(size * HOUR)
        store.handle(sealed[:size])
        del sealed[:size]
        assert table(db, "hourly") == list(hourly_from_rows(db))
    assert store.count("correction") > 100 and store.count("batch") == 29

    traffic, hours, days = defaultdict(list), Counter(), Counter()
    for when, node, profile, *rest in db.rows(
        "SELECT time, node, profile, 1, readings, payload_bytes, wire_bytes, encapsulate_ns,"
        " encrypt_ns, node_hash_ns, sign_ns, server_hash_ns, verify_ns, decapsulate_ns, decrypt_ns"
        " FROM batch LEFT JOIN batch_steps ON batch = id"
    ):
        traffic[when // HOUR * HOUR, node, profile].append(rest[:4])
        for step, ns in enumerate(rest[4:]):
            hours[when // HOUR * HOUR, profile, step, rollups.bucket(ns)] += 1
            days[when // DAY * DAY, profile, step, rollups.bucket(ns)] += 1
    sums = [(*key, *map(sum, zip(*rows, strict=True))) for key, rows in traffic.items()]
    assert table(db, "traffic") == sorted(sums)
    for name, counts in (("step_time", hours), ("step_day", days)):
        assert table(db, name) == sorted((*key, count) for key, count in counts.items())


def test_correcting_a_wild_value_leaves_no_trace_in_the_mean(store):
    node = store.enrol("pi")
    for records in ([reading(1, 1e99), reading(2, 20.5)], [reading(1, 21.5)]):
        node.capture(*records)
        node.drain()
    assert store.db.rows("SELECT total, low, high FROM hourly") == [(42, 20.5, 21.5)]


@given(st.integers(0, 2**62))
def test_a_bucket_is_within_a_sixteenth_of_its_times(ns):
    assert abs(rollups.bucket(ns) - ns) * 16 <= ns


def send(node, *records):
    node.capture(*records)
    node.settle()


def test_retention_is_off_by_default_and_keeps_the_roll_ups(store, monkeypatch):
    node = store.enrol("pi", checkpoint_interval=1e9)
    store.configure("rotate_days = 1e6")
    for n, days in enumerate((0, 1, 1, 7, 2, 29)):
        store.run_for(days * DAY)
        send(node, reading(n), reading(n, 100), Record(Kind.SERIES, "1", b"{}"))
    before = [table(store.db, name) for name in ROLLUPS]
    store.upkeep()
    assert store.count() == 6

    monkeypatch.setattr(retention, "BATCHES_A_STEP", 3)
    store.configure("retention_days = 30")
    assert store.count() == 3  # a step at a time
    store.upkeep()
    store.upkeep()
    assert store.values() == {"4": 100, "5": 100}
    counts = [store.count(name) for name in ("batch", "seal", "record", "correction", "versions")]
    assert counts == [2, 2, 2, 2, 4]
    assert all(before) and [table(store.db, name) for name in ROLLUPS] == before


def test_a_correction_in_a_partly_expired_hour_keeps_the_rest_of_it(store):
    node = store.enrol("pi")
    store.configure("retention_days = 1")
    for days, record in ((2, reading(1, 10)), (0, reading(2, 20)), (0, reading(2, 30))):
        send(node, record)
        store.run_for(days * DAY)
    assert store.count() == 1
    assert store.db.rows("SELECT readings, total, low, high FROM hourly") == [(2, 40, 10, 30)]


def test_a_reading_that_comes_again_after_retention_is_counted_once(store):
    node = store.enrol("pi")
    store.configure("retention_days = 1")
    send(node, reading(1, 10), reading(2, 20))
    store.run_for(2 * DAY)
    send(node, reading(1, 10), reading(2, 21), reading(3, 30))
    send(node, reading(2, 22))
    assert store.values() == {"1": 10, "2": 22, "3": 30}
    assert store.db.rows("SELECT readings, total FROM hourly") == [(3, 60)]
