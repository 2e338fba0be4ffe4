"""A series' chart, and its downloads."""

import csv
import io
from statistics import fmean
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pqcity_core.protocol.proof import verify
from pqcity_server.publish.web import figures
from pqcity_server.publish.web.pages import charts, downloads, history, series, times
from pqcity_server.publish.web.pages.times import DAY, HOUR
from pqcity_server.query.history import Point
from support.simulator import reading
from support.web import START, chart_of, described, fill, link, parts, text_of, web_app, written

BERLIN = ZoneInfo("Europe/Berlin")


def drawn(client, path):
    """How many pieces the line has, and the values that can be read off."""
    (trace,) = chart_of(client, path)["traces"]
    rows = [row for line in trace["lines"] for row in line]
    ends = [sorted({*(row[3:] or row[1:])}) for row in rows]
    return len(trace["lines"]), [" to ".join(f"{n:g}" for n in each) for each in ends]


@pytest.mark.parametrize(("points", "raw"), [(600, 200), (30, 200), (30, 1)])
def test_gaps_and_extremes_survive_every_resolution(server, monkeypatch, points, raw):
    monkeypatch.setattr(series, "POINTS", points)
    monkeypatch.setattr(history, "RAW_READINGS", raw)
    node, odd = server.enrol("pi"), {40: 99.5, 250: -40}
    kept = [n for n in range(300) if not 100 <= n < 140]
    node.capture(*(reading(n, odd.get(n, 10), START + n * 600) for n in kept))
    node.drain()
    client = web_app(server).test_client()
    pieces, values = drawn(client, "/series/1")
    assert pieces == 2 and 10 < len(values) <= points + 1
    assert [sum(value.endswith("99.5") for value in values), str(values).count("-40")] == [1, 1]
    summary = parts(client, "/series/1", "section", "summary")[0]
    assert summary.endswith(
        "Lowest -40 16 Nov 2023, 15:53 Mean 10.2 of 260 values Highest 99.5 15 Nov 2023, 04:53"
    )


def test_one_outlier_leaves_the_mean_its_digits(server):
    node = server.enrol("pi")
    node.capture(*(reading(n, 65535 if n == 9 else 120, START + n * 13) for n in range(274)))
    node.drain()
    summary = parts(web_app(server).test_client(), "/series/1", "section", "summary")[0]
    assert "Lowest 120 14 Nov 2023, 22:13 Mean 359 of 274 values Highest 65,535" in summary


@settings(max_examples=200)
@given(st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 6)), min_size=1, max_size=5))
@example([120.4] * 50 + [124])
@example([0.1, 0.2, -0.3])
def test_a_shown_mean_is_near_the_true_one_and_between_the_extremes(values):
    mean, low, high = fmean(values), min(values), max(values)
    shown = figures.rounded(mean, low, high)
    assert low <= shown <= high
    assert shown == pytest.approx(mean, rel=0.0051, abs=max(high, -low) * 1e-12)


def test_a_mean_direction_outside_its_extremes_is_rounded_too():
    assert figures.rounded(4.987654321, 20, 350) == 4.99


def test_no_data_is_a_gap_and_not_a_value(server):
    node = server.enrol("pi")
    node.capture(described("1", no_data=-9999))
    node.capture(*(reading(n, -9999 if n == 3 else n + 0.5) for n in range(6)))
    node.drain()
    client = web_app(server).test_client()
    assert drawn(client, "/series/1") == (2, ["0.5", "1.5", "2.5", "4.5", "5.5"])
    assert "-9999 no value" in text_of(client.get("/series/1").text)


def test_hourly_figures_outlive_retention(server):
    node = server.enrol("pi")
    node.capture(*(reading(n, n, START + n * HOUR) for n in range(1, 7)))
    node.drain()
    server.configure("retention_days = 0.01")
    server.run_for(2000)
    assert server.count() == 0
    client = web_app(server).test_client()
    assert drawn(client, "/series/1") == (1, list("123456"))
    assert "Highest 6 in the hour from 15 Nov 2023, 04:00" in text_of(client.get("/series/1").text)
    assert "Retention has removed them" in client.get("/series/1").text


def test_a_change_of_cadence_is_no_gap():
    moments = [*range(0, 600, 60), *range(600, 9000, 900), *range(20_000, 25_000, 900)]
    lines = charts.split_at_gaps([Point.single(time, 1) for time in moments], 900, 0)
    assert [line[0].first for line in lines] == [0, 20_000]
    assert len(charts.split_at_gaps([Point.single(n // 3, 1) for n in range(30)], None, 0)) == 1
    assert len(charts.split_at_gaps([Point.single(0, 1), Point.single(DAY, 1)], 60, 0)) == 2


def test_figures_keep_the_digits_that_differ():
    values = (1013.4, 12345678.125, 0.1 + 0.2, -0.0, 0.00004, 9876543210123)
    assert list(map(figures.number, values)) == [
        *("1,013.4", "12,345,678.125", "0.3", "0", "4e-05", "9,876,543,210,123")
    ]


@pytest.mark.parametrize(
    ("rule", "lines", "above", "below"),
    [
        ("high = 9000, low = 499", [[499, "low 499 m"]], ["high 9,000 m"], []),
        ("high = 40, low = -3", [], [], ["low -3 m", "high 40 m"]),
    ],
)
def test_a_limit_far_from_the_values_is_named_at_the_edge(server, rule, lines, above, below):
    server.configure(f"series = [{{{rule}}}]")
    node = server.enrol("pi")
    node.capture(described("1", unit="m"), *(reading(n, 500 + n) for n in range(5)))
    node.drain()
    (scale,) = chart_of(web_app(server).test_client(), "/series/1")["scales"]
    assert [*scale.values()] == ["m", 500, 504, lines, above, below]


def test_a_range_with_a_mistake_is_told_beside_the_form(server):
    fill(server)
    client = web_app(server).test_client()
    for query, words in (("from=2023-11-16&to=2023-11-15", "before"), ("last=soon", "“soon”")):
        (message,) = parts(client, f"/series/1?{query}", "p", "range-mistake")
        assert words in message and "The usual range is shown" in message
        assert drawn(client, f"/series/1?{query}") == drawn(client, "/series/1")
        assert client.get(f"/series/1/readings.csv?{query}").status_code == 400


def test_times_follow_the_citys_clocks_when_they_change():
    def span(since, until):
        return times.asked_range({"from": since, "to": until}, BERLIN, None, 0)

    night = span("2026-10-25", "2026-10-26")
    assert night.seconds == 25 * HOUR
    twice = [times.written(night.since + hours * HOUR, BERLIN) for hours in (2.5, 3.5)]
    assert twice == ["25 Oct 2026, 02:30 CEST", "25 Oct 2026, 02:30 CET"]


def test_the_csv_and_the_proof_hold_the_same_readings(server, monkeypatch):
    monkeypatch.setattr(downloads, "ROWS_AT_ONCE", 7)
    fill(server)
    client, page = web_app(server).test_client(), "/series/1?from=2023-11-15&to=2023-11-15T12:13:20"
    with client.get(f"/series/{link(client, page, 'CSV in UTC')}") as answer:
        assert answer.headers["Content-Disposition"].endswith("pi-01-market-square-2023-11-15.csv")
        assert answer.data.startswith(b"\xef\xbb\xbfnode,source,")
        rows = list(csv.DictReader(io.StringIO(answer.data.decode("utf-8-sig"))))
    wanted = [n for n in range(150) if 4 <= n * 37 % 50 < 28]
    assert sorted(int(row["observation_id"]) for row in rows) == wanted
    assert [row["time"] for row in rows] == sorted(row["time"] for row in rows)
    assert rows[0]["unit"] == "°C"
    proof = client.get(f"/series/{link(client, page, 'Their proof')}").data
    proved = verify(proof, server.authority.roots.fingerprints[-1])
    assert sorted(each.leaf.body.decode() for each in proved.readings) == sorted(
        row["json"] for row in rows
    )
    assert client.get("/series/1/proof?last=1h").status_code == 409
    assert client.get("/series/1/proof", headers={"X-Forwarded-For": "::1"}).status_code == 403


def test_the_table_pages_through_tied_times(server):
    node = server.enrol("pi")
    node.capture(*(written("1", n, f"2026-01-0{n % 2 + 1}T00:00:00Z", n) for n in range(40)))
    node.drain()
    client, query, seen = web_app(server).test_client(), "?last=all", []
    while query:
        seen += (int(row.split()[4]) for row in parts(client, f"/series/1{query}", id="reading-"))
        query = link(client, f"/series/1{query}", "Older")
    assert seen == [*range(39, 0, -2), *range(38, -1, -2)]


def test_only_so_many_downloads_run_at_once(server):
    fill(server)
    statuses = []

    def prove(node, selection, seconds):
        statuses.append(client.get("/series/1/proof").status_code)
        return b"proof"

    client = web_app(server, prove=prove).test_client()
    assert [client.get("/series/1/proof").status_code for _ in range(2)] == [200, 200]
    assert statuses == [503, 503]
    unread = [client.get("/series/1/readings.csv") for _ in range(downloads.DOWNLOADS_AT_ONCE + 1)]
    assert [answer.status_code for answer in unread[-2:]] == [200, 503]
    for answer in unread:
        answer.close()
    with client.get("/series/1/readings.csv") as answer:
        assert answer.status_code == 200
