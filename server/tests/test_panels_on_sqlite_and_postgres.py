"""What the panels and alerts say of staged histories, which arrive through real ingest."""

import math
import os
import re
import time
from pathlib import Path

import msgspec
import psycopg
import pytest

from pqcity_core.protocol.records import Kind, Record, SeriesInfo, Status
from pqcity_core.tabular import timestamp
from pqcity_server.publish.grafana.cryptography import STEPS
from pqcity_server.query import costs, means, overview
from support.grafana import DAY, DIALECTS, HOUR, Grafana, postgres_for_a_module, store_on
from support.simulator import reading

MANUAL = Path(__file__).parents[2] / "docs" / "operations.md"
postgres = pytest.fixture(scope="module")(postgres_for_a_module)


@pytest.fixture(params=DIALECTS)
def store(request, tmp_path):
    return store_on(request.param, tmp_path, request)


@pytest.fixture
def grafana(store):
    """On PostgreSQL, as the role that the manual's statements make."""
    db = store.db.connection if store.dialect == "sqlite" else None
    if not db:
        url, role = store.authority.config.database, f"reader_{os.urandom(4).hex()}"
        (statements,) = re.findall(r"```sql\n(CREATE ROLE.*?)```", MANUAL.read_text(), re.S)
        with psycopg.connect(url, autocommit=True) as owner:
            owner.execute(statements.replace("pqcity_grafana", role))
        db = psycopg.connect(url, user=role, password="choose one", autocommit=True)
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            db.execute("DELETE FROM reading")

    def execute(sql):
        cursor = db.execute(sql)
        return [column[0] for column in cursor.description], cursor.fetchall()

    yield Grafana(store.dialect, execute, store.watch)
    if store.postgres:
        db.close()


def send(node, *records):
    node.capture(*records)
    node.drain()


def about(series, **info):
    return Record(Kind.SERIES, series, msgspec.json.encode(SeriesInfo(**info)))


def beat(node, **status):
    node.sender.beat(msgspec.json.encode(Status(**{"version": "1.0", "interval": 900} | status)))
    node.settle()


def column(rows, *names):
    return [row[names[0]] if len(names) == 1 else tuple(row[n] for n in names) for row in rows]


def test_an_empty_store_gives_empty_panels(grafana):
    for seconds in (HOUR, 30 * DAY):
        filled = {title for title, rows in grafana.view(seconds).items() if rows}
        counters = {"Series now", "Nodes now", "In this range"}
        assert {t for t in filled if not t.startswith("alert")} - {"The server's keys"} == counters
    assert grafana.firing() == {}


def every(seconds, count, last):
    return [last + seconds * n for n in range(count)]


# The ages of each series' readings, in seconds, and whether it is silent.
CADENCES = {
    "minutely": (every(60, 150, 30), False),
    "minutely, stopped": (every(60, 150, HOUR), True),
    "minutely, a little late": (every(60, 150, 600), False),
    "young, stopped": (every(1, 5, HOUR), True),
    "hourly, one missed": (every(HOUR, 30, 2 * HOUR), False),
    "hourly, stopped": (every(HOUR, 30, 4 * HOUR), True),
    "daily": (every(DAY, 5, 20 * HOUR), False),
    "daily, stopped": (every(DAY, 5, 4 * DAY), True),
    "bursts": ([age + n for age in every(6 * HOUR, 8, 5 * HOUR) for n in (0, 0.001, 0.002)], False),
    "one reading": ([9 * DAY], False),
    "back after an outage": ([30, *every(300, 40, 20 * DAY)], False),
    "stopped after an outage": ([*every(300, 2, 2 * HOUR), *every(300, 40, 20 * DAY)], True),
    "stopped, with a reading in 2099": ([-2.3e9, *every(300, 40, 2 * HOUR)], True),
    "daily, with a reading in 2099": ([-2.3e9, *every(DAY, 5, 20 * HOUR)], False),
    "stopped, with a reading in 1970": ([*every(300, 40, 2 * HOUR), 1.75e9], True),
}


def test_silence_goes_by_each_series_own_cadence(store, grafana):
    node, now = store.enrol("pi", batch_size=1000), time.time()
    for name, (ages, _) in CADENCES.items():
        readings = (reading(n, time=now - age, series=name) for n, age in enumerate(ages))
        node.capture(about(name, name=name), *readings)
    node.drain()
    store.db.change("UPDATE node SET active_since = ?", now - 30 * DAY)
    silent, view = {name for name, (_, is_) in CADENCES.items() if is_}, grafana.view()
    waits = dict(column(view["Silent series"], "Series", "Usual wait"))
    assert waits.keys() == silent
    assert waits["minutely, stopped"] == pytest.approx(60)
    assert waits["daily, stopped"] == pytest.approx(DAY)
    assert view["Series now"] == [{"Active": 7, "Silent": 7, "New": 1}]
    assert max(column(view["Latest readings"], "Last reading")) < now * 1000
    assert grafana.firing() == {
        "Silent series": {("pi", "test", name) for name in silent},
        "Other trouble": {("times", "pi", "test", name) for name in CADENCES if "2099" in name},
    }
    store.revoke("pi")
    assert grafana.firing() == {} and grafana.view()["Silent series"] == []


def test_a_node_is_silent_after_two_and_a_half_heartbeats(store, grafana):
    for name in ("late", "gone"):
        beat(store.enrol(name))
    store.enrol("in-its-box")
    assert grafana.firing() == {}
    for name, seconds in (("late", 2000), ("gone", 2400)):
        store.db.change("UPDATE node SET last_seen = last_seen - ? WHERE name = ?", seconds, name)
    assert grafana.firing() == {"Silent node": {("gone",)}}
    view = grafana.view()
    assert column(view["Nodes"], "State") == ["silent", "enrolled", "active"]
    assert column(view["Nodes now"], "Active", "Silent", "Never heard") == [(1, 1, 1)]
    assert column(grafana.view(node=["late"])["Nodes"], "Node") == ["late"]


def test_a_backlog_fires_while_it_is_old_and_growing(store, grafana):
    node = store.enrol("pi")
    for backlog, age, fires in [
        *((0, None, False), (50, 4, False), (9000, 1200, False), (8000, 2000, False)),
        *((8500, None, True), (0, None, False), (20, None, False)),
    ]:
        beat(node, backlog=backlog, backlog_age=age)
        assert grafana.firing() == ({"Growing backlog": {("pi",)}} if fires else {}), backlog
    assert column(grafana.view()["Nodes now"], "Backlog") == [20]


def test_tampering_stands_apart_from_resending(store, grafana):
    node = store.enrol("pi")
    frame = node.seal(reading(1))[0]
    for _ in range(3):
        store.exchange(frame)
    store.upkeep()
    assert grafana.firing() == {}
    store.exchange(frame[:2000] + bytes([frame[2000] ^ 1]) + frame[2001:])
    store.upkeep()
    assert grafana.firing() == {"Suspicious refusals": {("pi", "bad-signature")}}
    view = grafana.view()
    assert column(view["In this range"], "Suspicious refusals", "Benign refusals") == [(1, 2)]
    assert column(view["Suspicious refusals"], "value") == [1, 0]  # the 0 sets the bar's width
    first, following = column(view["Suspicious refusals"], "time")
    assert following - first == HOUR
    assert {row["line"] for row in view["Benign refusals"]} == {"duplicate"}
    assert column(view["Refusals by sender"], "Kind", "Frames") == [
        ("suspicious", 1),
        ("benign", 2),
    ]
    store.db.change("UPDATE refusal SET time = time - 3700")
    assert grafana.firing() == {}


def test_corrections_and_revocations_are_listed(store, grafana):
    node = store.enrol("pi")
    send(node, about("1", name="Square", unit="°C"), reading(7, 20.5))
    send(node, reading(7, 21.5))
    store.enrol("stolen")
    store.revoke("stolen")
    view = grafana.view()
    assert column(view["Corrections"], "Series", "Was", "Became") == [("Square", 20.5, 21.5)]
    assert column(view["Revoked nodes"], "Node") == ["stolen"]
    assert column(view["The nodes' keys"], "Node") == ["pi"]
    assert column(view["In this range"], "Corrections", "Nodes revoked") == [(1, 1)]
    assert grafana.view(end=time.time() - HOUR)["Corrections"] == []


def test_districts_come_from_raw_readings_then_from_roll_ups(store, grafana):
    hour = int(time.time()) // HOUR * HOUR - 2 * HOUR
    odd = 'O\'Hare "$__timeFilter(x)" ${node} %s'
    rules = 'series = [{node = "a", district = "St John\'s"}, {node = "b", district = "Docks"}]'
    store.configure(rules)
    a, b = store.enrol("a"), store.enrol("b")
    heat = {"property": "Heat", "unit": "°C", "latitude": 53.5, "longitude": 10.0}
    send(a, *(reading(n, 10 + n % 2, hour + n * 30) for n in range(120)), about("1", **heat))
    send(a, reading(1, 20, hour + 5, "2"), reading(2, "off", hour + 9, "2"), about("2", **heat))
    send(b, reading(1, 3, hour + 5), reading(2, 1e308, hour + 4), about("1", **heat))
    send(b, reading(1, 99, hour, "2"), about("2", property=odd))

    def lines(title, seconds, **choices):
        rows = grafana.view(seconds, hour + HOUR, **choices)[title]
        return [(row["time"] - hour, row["line"], row["value"]) for row in rows]

    hourly = [(0, "Docks", 3), (0, "St John's", 15.25)]  # each series counts once
    assert lines("Measure by district", 30 * DAY) == hourly
    rest = [(start, "St John's", 10.5) for start in range(300, HOUR, 300)]
    assert lines("Measure by district", 2 * HOUR) == hourly + rest
    assert len(lines("Measure by series", HOUR, district=["St John's"])) == 121
    assert [value for *_, value in lines("Measure by series", 7 * DAY, node=["a"])] == [10.5, 20]
    assert len(lines("Measure by series", 7 * DAY, series=["test 2 · a"])) == 1
    assert lines("Measure by district", DAY, measure=[odd]) == [(0, "Docks", 99)]
    view = grafana.view(district=["Docks"])
    assert column(view["Measure now"], "latitude", "Value") == [(53.5, 3)]
    assert column(view["Latest readings"], "Value", "Unit") == [(3, "°C"), (99, None)]

    store.configure("retention_days = 1")
    store.run_for(2 * DAY)
    assert store.count() == 0 and lines("Measure by district", 2 * HOUR) == hourly


def test_costs_agree_with_the_raw_timings(store, grafana, monkeypatch):
    node, now = store.enrol("pi", kem="ML-KEM-768", batch_size=2), time.time()
    for n, hours_ago in enumerate([*range(101, 0, -3), 0, 0]):
        monkeypatch.setattr(store.authority.clock, "now", lambda at=now - hours_ago * HOUR: at)
        node.capture(reading(2 * n), reading(2 * n + 1))
        node.settle()
    steps = "encapsulate encrypt node_hash sign server_hash verify decapsulate decrypt".split()  # noqa: SIM905
    for hours in (0.5, 20.5, 50.5, 74.5, 720):
        view, since = grafana.view(hours * HOUR, now + 1), now - hours * HOUR
        query = f"SELECT wire_bytes, {'_ns, '.join(steps)}_ns FROM timings WHERE time > ?"
        wire, *times = zip(*store.db.rows(query, since), strict=True)
        assert column(view["Step times"], "Step") == list(STEPS)
        for row, exact in zip(view["Step times"], map(sorted, times), strict=True):
            assert (row["Pair"], row["Messages"]) == ("ML-KEM-768 + ML-DSA-65", len(exact))
            for name, stacks, percent in (("Median", "median", 50), ("p95", "p95", 95)):
                rank = math.ceil(len(exact) * percent / 100)
                assert row[name] == pytest.approx(exact[rank - 1], rel=0.0625)
                assert view[f"The eight steps, {stacks}"][0][row["Step"]] == row[name]
        assert column(view["Data used"], "Sent", "Readings") == [(sum(wire), 2 * len(wire))]
        assert view["Bytes"][0]["On the wire a frame"] == pytest.approx(sum(wire) / len(wire))
        bucket = 60 if hours < 3 else HOUR
        for title, total in [
            *(("Data received", sum(wire)), ("Bytes a second", sum(wire))),
            ("Readings a second", 2 * len(wire)),
        ]:
            assert sum(column(view[title], "value")) * bucket == pytest.approx(total)


def test_a_trial_fills_the_panels_as_it_does_the_pages(store, grafana):
    node = store.enrol("pi", mode=None, trial_mb_a_month=None)
    beat(node)
    store.trial(["pi"], ("ML-KEM-768", "ML-DSA-44"), ("X-Wing", "ML-DSA-65"), messages=20)
    beat(node)
    view, shown = grafana.view(HOUR, time.time() + 1), costs.of_fleet(store.db, time.time())
    assert column(view["Pairs"], "Pair", "Nodes", "Own bytes", "Messages", "Mode") == [
        ("X-Wing + ML-DSA-65", 1, 1120 + 3309, 20, "trial"),
        ("ML-KEM-768 + ML-DSA-44", 0, 1088 + 2420, 20, "trial"),
    ]
    assert column(view["Pairs"], "Own time", "From", "To") == [cost.own for cost in shown]
    for rank, cost in zip(column(view["Pairs"], "Rank"), shown, strict=True):
        assert rank.endswith("as long") if cost.ratio else rank == cost.ranking
    assert column(view["The eight steps, median"], "Sign") == [c.steps[3].median for c in shown]
    assert [len(costs.of_trial(store.db, 1)), len(costs.of_node(store.db, 1)[0])] == [2, 2]


def append(store, toml):
    with (store.folder / "server.toml").open("a") as file:
        file.write(toml)
    store.upkeep()


def test_limits_and_losses_show_and_fire_until_the_node_is_retired(store, grafana):
    node, now = store.enrol("pi"), time.time()
    values = {"flood": (5, 60), "dry": (-1, 60), "fine": (4, 60), "long ago": (9, 2 * DAY)}
    send(node, *(reading(1, value, now - age, name) for name, (value, age) in values.items()))
    beat(node, lost=3)
    append(store, '[[series]]\nhigh = 4\nlow = 0\n[[node]]\nmatch = "pi"\nlabel = "Pier"\n')
    store.listen_for(30)  # after which old readings are taken to be all there are
    view = grafana.view()
    assert sorted(column(view["Beyond a limit"], "Series", "State", "Limit", "Node")) == [
        ("test dry", "low", 0, "pi · Pier"),
        ("test flood", "high", 4, "pi · Pier"),
        ("test long ago", "high", 4, "pi · Pier"),  # which is no news, and so does not fire
    ]
    limits = [row["value"] for row in view["Measure by series"] if " limit " in row["line"]]
    assert limits == [4, 0, 4, 0] and column(view["Nodes now"], "Lost readings") == [3]
    assert grafana.firing() == {
        "Beyond a limit": {("pi", "test", "flood", "high"), ("pi", "test", "dry", "low")},
        "Lost readings": {("pi",)},
    }
    append(store, "retired = true\n")
    store.db.change("UPDATE node SET last_seen = 1")
    view = grafana.view()
    assert grafana.firing() == {} and not view["Latest readings"] and view["Measure by series"]
    assert column(view["Nodes now"], "Silent", "Retired", "Lost readings") == [(0, 1, 0)]


def test_a_continued_series_is_one_line_and_is_not_silent(store, grafana):
    hour = int(time.time()) // HOUR * HOUR - 5 * HOUR
    send(store.enrol("old"), *(reading(n, 10, hour + n * 600) for n in range(9)))
    send(store.enrol("new"), *(reading(n, 20, hour + n * 600) for n in range(6, 31)))
    append(store, '[[series]]\nnode = "new"\ncontinues = "old"\ndistrict = "Docks"\n')
    for seconds, values in [(6 * HOUR, [10] * 6 + [20] * 12), (7 * DAY, [10, 20, 20])]:
        view = grafana.view(seconds, hour + 3 * HOUR - 2)
        assert column(view["Measure by series"], "line", "value") == [
            ("test 1 · new #2", value) for value in values
        ]
        assert column(view["Measure by district"], "value") == [10, 20, 20]
    assert column(view["$district"], "__text") == ["Docks"] and grafana.firing() == {}


def test_a_quiet_default_fleet_fills_the_eight_steps(store, grafana):
    node, empty = store.enrol("pi", mode=None), 0
    for n in range(12):  # a reading every five hours, so checkpoints are over a day apart
        node.capture(reading(n))
        node.settle()
        store.clocks.passed += 5 * HOUR
        node.now += 5 * HOUR
        now = store.clocks.true_time()
        signed = "SELECT count(*) FROM timings WHERE mode = 'message' AND time > ?"
        if not store.db.value(signed, now - DAY - HOUR):
            (row,) = grafana.view(DAY, now)["The eight steps, median"]
            assert all(row[step] > 0 for step in STEPS)
            empty += 1
    assert empty


def written(series, id, **members):
    return Record(Kind.READING, series, msgspec.json.encode({"@iot.id": id, **members}))


def test_the_map_leaves_out_the_series_of_a_revoked_node(store, grafana):
    for name in ("kept", "stolen"):
        info = about("1", name=name, latitude=53.5, longitude=10.0)
        send(store.enrol(name), info, reading(1, 5, time.time() - 60))
    store.revoke("stolen")
    assert column(grafana.view()["Measure now"], "Series") == ["kept"]


def test_the_map_puts_a_moving_sensor_where_the_pages_do(store, grafana):
    def point(*coordinates):
        return {"type": "Point", "coordinates": coordinates}

    node, now = store.enrol("pi", batch_size=1000), time.time()
    depot, stop, pier = {"latitude": 1.5, "longitude": 2.5}, point(9.1, 48.7), point(-9, 1e-7, 30)
    area = {"type": "Polygon", "coordinates": [[[1, 1], [2, 1], [2, 2], [1, 1]]]}
    journeys = {  # each series' own position, and its readings' features, three minutes apart
        "bus": ({}, [pier, stop]),
        "left its depot": (depot, [stop, {"type": "Feature", "geometry": pier}]),
        "in a tunnel": ({}, [pier, stop, None]),
        "in a long tunnel": ({}, [pier] * 9 + [stop] + [None] * 15),
        "back at its depot": (depot, [stop, None]),
        "area": (depot, [area]),
        "no fix": (depot, [point(0, 0)]),
        "off the globe": (depot, [point(9, 91)]),
        "nowhere": ({}, [None]),
    }
    for name, (position, features) in journeys.items():
        node.capture(about(name, name=name, **position))
        for n, feature in enumerate(features):
            own = {"FeatureOfInterest": {"feature": feature}} if feature else {}
            at = timestamp(int(now) - 180 * (len(features) - n))
            node.capture(written(name, n, phenomenonTime=at, result=n, **own))
    node.drain()
    lines = overview.survey(store.db, store.folder, now).series.items
    on_pages = {each.name: each.place() for each in lines if each.place()}
    assert on_pages["in a long tunnel"] == (48.7, 9.1) and len(on_pages) == len(journeys) - 1
    rows = grafana.view()["Measure now"]
    assert {row["Series"]: (row["latitude"], row["longitude"]) for row in rows} == on_pages


def test_a_window_of_shifting_wind_weighs_less_than_a_steady_one(store, grafana):
    hour = int(time.time()) // HOUR * HOUR - 2 * HOUR
    node, wind = store.enrol("pi"), "wind/direction"
    node.capture(about(wind, name="Wind", unit="°", statistic="direction"))
    for n, (degrees, more) in enumerate([(0, {}), (90, {"resultant": 0.25})]):
        window = f"{timestamp(hour + 60 * n)}/{timestamp(hour + 60 * n + 60)}"
        parameters = {"count": 60, **more}
        node.capture(written(wind, n, phenomenonTime=window, result=degrees, parameters=parameters))
    node.drain()
    store.upkeep()
    mean = means.between(store.db, None, hour, hour + HOUR)[1].mean()
    assert mean == pytest.approx(math.degrees(math.atan(0.25)))
    for seconds in (2 * HOUR, 30 * DAY):
        rows = grafana.view(seconds, hour + HOUR)["Measure by district"]
        assert column(rows, "value") == [pytest.approx(mean)]


def test_invalid_readings_are_listed_for_the_whole_of_a_continued_series(store, grafana):
    hour = int(time.time()) // HOUR * HOUR - 5 * HOUR
    send(store.enrol("old"), reading(1, 900, hour), reading(2, 901, hour + HOUR + 60))
    send(store.enrol("new"), about("1", name="Square"), reading(1, 20, hour + HOUR))
    append(store, '[[series]]\nnode = "old"\nvalid = [0, 500]\n')
    append(store, '[[series]]\nnode = "new"\ncontinues = "old"\n')
    rows = grafana.view()["Calibrated and invalid readings"]
    assert column(rows, "Series", "Raw value", "Why", "Node") == [
        ("Square", 900, "out_of_range", "old")
    ]
