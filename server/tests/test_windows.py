"""Windows as a node works them out, under the server's calibrations, marks and limits."""

import json

import pytest
from click.testing import CliRunner

from pqcity.verify import verify
from pqcity_core.tabular import timestamp
from pqcity_node.readings.reading import Reading, to_items
from pqcity_node.readings.rule import MappingRule
from pqcity_server.evidence.audit import Audit
from pqcity_server.query import idle_sections
from support.overlays import mark, say, set_sections, stretch, unmark

HOUR = 3600
START = 1_700_006_400  # 2023-11-15T00:00:00Z
ALL = ["mean", "min", "max", "sum", "last"]
LIMIT = 'limit = [{property = "NO2", mean = "1h", high = 200}]'


@pytest.fixture
def node(server):
    return server.enrol("pi")


def measure(node, values, series="no2", **keys):
    """`values` are by the minute."""
    readings = [
        Reading(series, value, timestamp(START + 60 * minute), series.upper(), "ppb")
        for minute, value in values.items()
    ]
    node.outbox.capture("air", to_items(readings, MappingRule(**keys)))
    node.outbox.close_windows(all_open=True)
    node.drain()


def values_at(server, hour):
    query = "SELECT series, value FROM readings WHERE time = ?"
    return dict(server.db.rows(query, START + hour * HOUR))


def marked(server):
    query = "SELECT series, time FROM readings WHERE value_flag = 'marked'"
    return {(series, (time - START) / HOUR) for series, time in server.db.rows(query)}


def test_a_calibration_and_a_range_reach_each_statistic(server, node):
    set_sections(
        server,
        'series = "no2"\nname = "Market"',
        'series = "Market"\nvalid = [0, 70]\n'
        "calibration = [{gain = 2}, {since = 2023-11-15T01:00:00, gain = 2, offset = 1}]",
    )
    measure(node, {0: 30, 30: 20, 60: 10, 90: 40}, window="1h", statistics=ALL)
    wanted = {"no2": 50, "no2/min": 40, "no2/max": 60, "no2/sum": 100, "no2/last": 40}
    assert values_at(server, 0) == wanted
    wanted = {"no2": 51, "no2/min": 21, "no2/max": None, "no2/sum": 50, "no2/last": None}
    assert values_at(server, 1) == wanted
    flags = server.db.rows("SELECT value_flag FROM readings WHERE series = 'no2/sum' ORDER BY time")
    assert [flag for (flag,) in flags] == ["calibrated", None]


def test_a_section_reaches_what_is_sent_in_place_of_its_series_and_nothing_else(server, node):
    measure(node, {0: 30, 30: 20}, window="1h", statistics=["min", "max"])
    measure(node, {-1: 100, 0: 107}, "rain", counters=["rain"])
    measure(node, {0: 5}, "no2/last")
    laid = "calibration = [{gain = 2, offset = 1}]\nvalid = [20, 99]"
    set_sections(
        server,
        f'series = "no2"\n{laid}',
        f'series = "rain"\n{laid}',
        'series = "no2/min"\ncalibration = []',
    )
    wanted = {"no2/min": 20, "no2/max": 61, "rain/increase": 14, "no2/last": 5}
    assert values_at(server, 0) == wanted
    assert not [*idle_sections.find(server.db, server.authority.config)]


def test_a_mark_reaches_each_statistic_and_each_window_that_it_touches(server, node):
    keys = {"window": "1h", "statistics": ["mean", "max"]}
    measure(node, {0: 1}, **keys)
    mark(server, "pi", START + 1.5 * HOUR, START + 3.2 * HOUR, "wasps", "--series", "no2")
    measure(node, dict.fromkeys(range(60, 300, 30), 7), **keys)
    measure(node, {70: 1}, "o3", **keys)
    assert marked(server) == {(id, hour) for id in ("no2", "no2/max") for hour in (1, 2, 3)}
    assert "wasps" in say(server, "marks", "--series", "no2/max")

    chosen = "--node", "pi", "--series", "no2/max", *stretch(START + HOUR, START + 2 * HOUR)
    say(server, "prove", *chosen, "--out", out := server.root / "p")
    root = server.authority.roots.fingerprints[-1].hex()
    (proved,) = json.loads(CliRunner().invoke(verify, [str(out), "--root", root]).stdout)[
        "readings"
    ]
    assert (proved["value"], proved["published_value"], proved["mark_reason"]) == (7, None, "wasps")
    assert not [*Audit(server.folder).findings()]

    unmark(server, "pi", START, START + 2.5 * HOUR, "--series", "no2")
    unmark(server, "pi", START + 3 * HOUR, None, "--series", "no2/max")
    assert marked(server) == {("no2", 2), ("no2", 3), ("no2/max", 2)}


def test_a_mark_within_a_window_takes_no_earlier_raw_reading(server, node):
    measure(node, {0: 1, 30: 2}, window="1h")
    measure(node, {0: 1, 30: 2}, "o3")
    mark(server, "pi", START + 1200, START + 2400)
    assert marked(server) == {("no2", 0), ("o3", 0.5)}
    unmark(server, "pi", START + 1200, START + 2400)
    assert not marked(server)


def counted(server):
    return say(server, "limits", "--year", 2023)


@pytest.mark.parametrize("window", [None, "15m", "1h"])
def test_an_hour_with_too_few_readings_does_not_count_whatever_the_window(server, node, window):
    server.configure(LIMIT)
    values = dict.fromkeys(range(0, 180, 5), 50)
    values |= dict.fromkeys(range(180, 240, 15), 300)  # a third of those due
    values |= dict.fromkeys(range(240, 285, 5), 300)  # three quarters
    measure(node, values, window=window)
    rows = say(server, "export", "--hourly").splitlines()
    at = rows[0].split(",").index('"Coverage (%)"')
    assert [float(row.split(",")[at]) for row in rows[1:]] == [100, 100, 100, 33.3, 75]
    assert "1 hour in 2023" in counted(server)


def test_windows_longer_than_a_limits_period_are_not_judged(server, node):
    server.configure(LIMIT)
    measure(node, dict.fromkeys(range(0, 360, 60), 300), window="6h")
    assert "its windows of 6 hours give no hourly mean" in counted(server)


def test_an_erasure_takes_each_window_that_it_touches_and_no_earlier_plain_reading(server, node):
    measure(node, {-30: 10, 0: 30, 40: 50, 60: 70}, window="1h")
    measure(node, {0: 5, 40: 6}, series="o3")
    say(server, "erase", "--node", "pi", *stretch(START + 1800, START + HOUR), "--yes")
    assert server.db.rows("SELECT value FROM readings ORDER BY time") == [(10,), (5,), (70,)]
    assert list(Audit(server.folder).findings()) == []


def test_an_erasure_takes_a_series_statistics_with_it(server, node):
    measure(node, {0: 30}, window="1h", statistics=["mean", "max"])
    measure(node, {0: 5}, series="o3", window="1h", statistics=["max"])
    assert "Erased 2 readings" in say(server, "erase", "--node", "pi", "--series", "no2", "--yes")
    assert values_at(server, 0) == {"o3/max": 5}


@pytest.mark.parametrize("choice", ["rain*/*", ["rain/increase", "RAINFALL (sum)"]])
def test_an_offset_misses_totals_that_are_chosen_without_their_series(server, node, choice):
    measure(node, {-1: 100, 0: 107, 60: 207}, "rain", counters=["rain"])
    measure(node, {0: 3, 30: 2}, "rainfall", window="1h", statistics=["sum"])
    laid = "calibration = [{gain = 2, offset = 1}]\nvalid = [0, 50]"
    set_sections(server, f"series = {json.dumps(choice)}\n{laid}")
    assert values_at(server, 0) == {"rain/increase": 14, "rainfall/sum": 5}
    assert values_at(server, 1) == {"rain/increase": None}  # a range of its own holds


@pytest.mark.parametrize("choice", ['source = "air"', 'series = "rain*"'])
def test_an_offset_misses_totals_however_a_section_chooses_them(server, node, choice):
    measure(node, {-1: 100, 0: 107}, "rain", counters=["rain"])
    measure(node, {0: 3, 30: 2}, "rainfall", window="1h", statistics=["mean", "sum"])
    set_sections(server, f"{choice}\ncalibration = [{{gain = 2, offset = 1}}]\nvalid = [0, 9]")
    assert values_at(server, 0) == {"rain/increase": 14, "rainfall": 6, "rainfall/sum": 5}
