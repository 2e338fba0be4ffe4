"""Each question about series and readings, asked through every outlet."""

import csv
import io
import json
import logging
import re
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from statistics import fmean
from typing import NamedTuple
from urllib.parse import urlencode

import openpyxl
import psycopg
import pytest
from click.testing import CliRunner

from pqcity.server import server as commands
from pqcity.verify import verify as verify_command
from pqcity_core.protocol.proof import verify
from pqcity_core.tabular import timestamp
from pqcity_server.publish.web import figures
from pqcity_server.query import overview
from pqcity_server.query.history import LineHistory
from pqcity_server.store import sqlite_path
from support.grafana import HOUR, Grafana
from support.overlays import average, mark, set_sections
from support.simulator import Server, reading
from support.targets import Hook, forward, pump
from support.web import always_fresh, described, parts, text_of, web_app

pytestmark = pytest.mark.usefixtures(always_fresh.__name__)

FIRST = 1_698_512_400  # 19:00 in Berlin, on the evening before clocks went back on 29 October 2023
NO_DATA = -999
# Every 20 minutes, and then every 6 hours until 2 December.
TIMES = [*range(FIRST, FIRST + 32 * HOUR, 1200), *range(FIRST + 36 * HOUR, 1_701_500_000, 6 * HOUR)]
VALUES = {when: NO_DATA if n == 20 else n * 37 % 101 + 0.5 for n, when in enumerate(TIMES)}
SERIES = {  # by node, source and id
    ("north-1", "air", "7"): {"name": "Market NO₂", "property": "NO₂", "no_data": NO_DATA},
    ("north-1", "air", "8"): {"name": "7", "property": "Noise"},
    ("north-2", "air", "7"): {"name": "Mühlweg NO₂", "property": "NO₂", "no_data": NO_DATA},
    ("north-2", "river", "level"): {"name": "Pegel", "property": "Depth"},
    ("south", "river", "3"): {"name": "Level", "property": "Depth"},
}
MARKET, NOISE, MILL, GAUGE, LEVEL = range(1, 6)
IDS = {place: id for id, place in enumerate(SERIES, 1)}
SETTINGS = """zone = "Europe/Berlin"
node = [
    {match = "south", label = "Harbour mast", district = "Hafen Süd"},
    {match = "north-*", district = "Old town"},
]"""


@pytest.fixture(scope="module")
def city(tmp_path_factory, new_database):
    """Each series has a reading of long ago, and `MARKET` those of `VALUES`. Each also has two of
    late that share their time, of which the second is its id plus a half, and one dated 2099."""
    with closing(Server(tmp_path_factory.mktemp("city"), database=new_database())) as server:
        server.configure(SETTINGS)
        nodes = {name: server.enrol(name) for name in ("north-1", "north-2", "south")}
        now = time.time()
        for (name, source, series), info in SERIES.items():
            id = IDS[name, source, series]
            own = [(FIRST - HOUR * 24, 1), *(VALUES.items() if id == MARKET else ())]
            own += [(now - 60, 900), (now - 60, id + 0.5), (4_070_908_800, 800)]
            records = (reading(n, value, when, series) for n, (when, value) in enumerate(own))
            nodes[name].capture(described(series, **info), *records, source=source)
            nodes[name].drain()
        server.upkeep()
        yield server
    logging.disable(logging.NOTSET)


def attempt(city, *words, **flags):
    given = [part for name, value in flags.items() for part in (f"--{name}", str(value))]
    return CliRunner().invoke(commands, [*words, *given, "--dir", city.folder])


def say(city, *words, **flags):
    done = attempt(city, *words, **flags)
    assert done.exit_code == 0, (done.stderr, done.exception)
    return done.stdout


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def proved(city, **flags):
    say(city, "prove", out=(path := city.root / "any.proof"), **flags)
    return verify(path.read_bytes(), city.authority.roots.fingerprints[-1])


def listed(city, query):
    page = web_app(city).test_client().get(f"/series?{urlencode(query)}").text
    return {int(id) for id in re.findall(r'id="series-(\d+)"', page)}


def grafana(city, *range_, **choices):
    url = city.authority.config.database
    connection = psycopg.connect(url) if url else sqlite3.connect(sqlite_path(city.folder))

    def execute(sql):
        cursor = connection.execute(sql)
        return [column[0] for column in cursor.description], cursor.fetchall()

    with closing(connection):
        return Grafana(city.db.dialect.name, execute).view(*range_, **choices)


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("no2", {MARKET, MILL}),
        ("NO₂ muhlweg", {MILL}),
        ("harbour, depth", {LEVEL}),
        ("sud", {LEVEL}),
        ("level", {GAUGE, LEVEL}),
        ("active north-2", {MILL, GAUGE}),
        ("ozone", set()),
    ],
)
def test_a_search_finds_the_same_series(city, words, wanted):
    front = web_app(city).test_client().get(f"/?{urlencode({'q': words})}").text
    answers = {
        "command": {row["id"] for row in json.loads(say(city, "series", *words.split(), "--json"))},
        "list": listed(city, {"q": words}),
        "front page": {int(id) for id in re.findall(r'id="series-(\d+)"', front)},
    }
    assert answers == dict.fromkeys(answers, wanted)


@pytest.mark.parametrize(
    ("terms", "wanted"),
    [
        ({"node": "north-*"}, {MARKET, NOISE, MILL, GAUGE}),
        ({"node": "NORTH-2", "source": "riv*"}, {GAUGE}),
        ({"node": "harbour MAST"}, {LEVEL}),
        ({"series": "7"}, {MARKET, MILL}),  # on a node, an id hides another series' name
        ({"series": "level"}, {GAUGE, LEVEL}),  # but not on another node
        ({"series": "*no2"}, {MARKET, MILL}),
        ({"series": "muhlweg no2"}, {MILL}),
        ({"node": "north-1", "series": "[78]"}, {MARKET, NOISE}),
        ({"district": "hafen sud"}, {LEVEL}),
        ({"district": "old*", "source": "river"}, {GAUGE}),
    ],
    ids=str,
)
def test_terms_choose_the_same_series(city, terms, wanted):
    exported, means = (rows_of(say(city, "export", *more, **terms)) for more in ([], ["--daily"]))
    erased = say(city, "erase", **{"node": "*"} | terms)
    answers = {
        "command": {row["id"] for row in json.loads(say(city, "series", "--json", **terms))},
        "list": listed(city, terms),
        "export": {IDS[row["node"], row["source"], row["series"]] for row in exported},
        "means": {IDS[row["Node"], row["Source"], row["Series"]] for row in means},
        "erase": {IDS[place] for place in re.findall(r"(\S+), '(.*)', series '(.*)':", erased)},
    }
    if len({node for (node, *_), id in IDS.items() if id in wanted}) == 1:
        proof = proved(city, since="2023-10-27", until="2023-10-28", **terms)
        answers["proof"] = {IDS[proof.node, r.leaf.source, r.leaf.series] for r in proof.readings}
    else:
        assert "one node" in str(attempt(city, "prove", since="2023-10", **terms).exception)
    path = city.folder / "server.toml"
    before, flagged = path.read_text(), "SELECT id FROM series WHERE high = 1000 OR retired = 1"
    try:
        if "district" not in terms:  # in a section, that key sets the district
            keys = "".join(f'{key} = "{term}"\n' for key, term in terms.items())
            path.write_text(f"{before}\n[[series]]\n{keys}high = 1000\n")
            city.upkeep()
            answers["section"] = {id for (id,) in city.db.rows(flagged)}
            path.write_text(before)
        others = {key: term for key, term in terms.items() if key != "node"}
        say(city, "retire", terms.get("node", "*"), **others)
        city.upkeep()
        answers["retire"] = {id for (id,) in city.db.rows(flagged)}
    finally:
        path.write_text(before)
        city.upkeep()
    assert answers == dict.fromkeys(answers, wanted)


@pytest.mark.parametrize(
    ("term", "wanted"),
    [("north-*", ["north-1", "north-2"]), ("harbour mast", ["south"]), ("SOUTH", ["south"])],
)
def test_a_term_chooses_the_same_nodes(city, term, wanted):
    shown = json.loads(say(city, "nodes", term, "--json"))
    page = web_app(city).test_client().get(f"/nodes?{urlencode({'node': term})}").text
    assert [row["node"] for row in (shown if "*" in term else [shown])] == wanted
    assert re.findall(r'href="[./]*nodes/(.*?)"', page) == wanted


def test_a_lists_links_and_search_keep_its_terms(city):
    page = web_app(city).test_client().get("/series?node=south&node=north-2&source=river").text
    assert re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page) == [
        ("node", "south"),
        ("node", "north-2"),
        ("source", "river"),
    ]
    assert "?node=south&amp;node=north-2&amp;source=river&amp;show=active" in page
    assert "Only node south or north-2 , source river ." in text_of(page)


RANGES = [  # as typed, and as meant
    ("2023-11", "2023-12", "2023-10-31T23:00Z", "2023-11-30T23:00Z"),
    ("2023-10-29", "2023-10-30", "2023-10-28T22:00Z", "2023-10-29T23:00Z"),  # of 25 hours
    ("2023-10-29 01:40", "2023-10-29T03:10", "2023-10-28T23:40Z", "2023-10-29T02:10Z"),
    ("2023-10-29T02:20", "2023-10-29T02:20+01:00", "2023-10-29T00:20Z", "2023-10-29T01:20Z"),
    ("2023-10-29T05:10Z", "2023-10-29T06:50", "2023-10-29T05:10Z", "2023-10-29T05:50Z"),
]


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def within(start, end):
    return {when: value for when, value in VALUES.items() if seconds(start) <= when < seconds(end)}


@pytest.mark.parametrize(("since", "until", "start", "end"), RANGES)
def test_a_typed_range_holds_the_same_readings(city, since, until, start, end):
    flags = {"node": "north-1", "series": "market no2", "since": since, "until": until}
    client, typed = web_app(city).test_client(), urlencode({"from": since, "to": until})
    say(city, "export", out=city.root / "any.xlsx", **flags)
    _, *cells = openpyxl.load_workbook(city.root / "any.xlsx").active.values
    with client.get(f"/series/{MARKET}/readings.csv?{typed}") as answer:
        downloaded = rows_of(answer.text)
    root = city.authority.roots.fingerprints[-1]
    ends = f"ge {timestamp(seconds(start))} and phenomenonTime lt {timestamp(seconds(end))}"
    api = client.get(
        f"/v1.1/Datastreams({MARKET})/Observations?$top=1000&$filter=phenomenonTime {ends}"
    )
    shown, query = [], typed
    while query:
        page = client.get(f"/series/{MARKET}?{query}").text
        shown += map(int, re.findall(r'id="reading-(\d+)"', page))
        older = re.search(r'id="older" href="\?([^#]*)', page)
        query = older and older[1].replace("&amp;", "&")
    time_of = dict(city.db.rows("SELECT id, time FROM readings"))

    def times(proof):
        return sorted(json.loads(each.leaf.body)["phenomenonTime"] for each in proof.readings)

    answers = {
        "csv": [row["time"] for row in rows_of(say(city, "export", **flags))],
        "jsonl": [
            json.loads(line)["time"]
            for line in say(city, "export", format="jsonl", **flags).splitlines()
        ],
        "workbook": [f"{clock.isoformat()}{offset[3:]}" for clock, offset, *_ in cells],
        "prove": times(proved(city, **flags)),
        "page": [timestamp(time_of[id]) for id in reversed(shown)],
        "download": [row["time"] for row in downloaded],
        "downloaded proof": times(verify(client.get(f"/series/{MARKET}/proof?{typed}").data, root)),
        "API": [each["phenomenonTime"] for each in api.json["value"]],
    }
    wanted = list(within(start, end))
    assert {outlet: list(map(seconds, each)) for outlet, each in answers.items()} == dict.fromkeys(
        answers, wanted
    )
    erased = f"{len(wanted)} readings, {timestamp(wanted[0])} to {timestamp(wanted[-1])}"
    assert erased in say(city, "erase", **flags)


def numbers(start, end):
    return [value for value in within(start, end).values() if value != NO_DATA]


@pytest.mark.parametrize(("since", "until", "start", "end"), RANGES)
def test_a_pages_figures_are_those_of_the_exported_readings(city, since, until, start, end):
    rows = rows_of(say(city, "export", series="market no2", since=since, until=until))
    values = [float(row["value"]) for row in rows if row["value"]]
    assert values == numbers(start, end)
    low, high = min(values), max(values)
    mean = figures.number(figures.rounded(fmean(values), low, high))
    path = f"/series/{MARKET}?{urlencode({'since': since, 'until': until})}"
    (summary,) = parts(web_app(city).test_client(), path, "section", "summary")
    for words in f"Lowest {low} ", f"Mean {mean} of {len(values)} values", f"Highest {high} ":
        assert words in summary


def test_means_are_the_same(city):
    since, until, start, end = RANGES[1]
    flags = {"series": "market no2", "since": since, "until": until}
    hours = range(int(seconds(start)), int(seconds(end)), HOUR)
    wanted = [fmean(numbers(timestamp(hour), timestamp(hour + HOUR))) for hour in hours]
    view = grafana(city, len(hours) * HOUR - 1, seconds(end) - 1, measure=["NO₂"], node=["north-1"])
    wide = rows_of(say(city, "export", "--hourly", "--wide", **flags))
    answers = {
        "export": [float(row["Mean"]) for row in rows_of(say(city, "export", "--hourly", **flags))],
        "wide export": [float(row["Market NO₂"]) for row in wide],
        "Grafana, by series": [row["value"] for row in view["Measure by series"]],
        "Grafana, by district": [row["value"] for row in view["Measure by district"]],
    }
    assert answers == dict.fromkeys(answers, pytest.approx(wanted, rel=1e-5))
    (day,) = rows_of(say(city, "export", "--daily", **flags))
    assert float(day["Mean"]) == pytest.approx(fmean(numbers(start, end)), rel=1e-5)
    assert (day["Readings"], day["Coverage (%)"]) == ("74", "98.7")  # one of 75 has no value


def test_the_latest_value_and_the_state_are_the_same(city):
    client, view = web_app(city).test_client(), grafana(city)
    by_name = {info["name"]: IDS[place] for place, info in SERIES.items()}
    listing = json.loads(say(city, "series", "--json"))
    past = "$filter=phenomenonTime lt now()&$orderby=phenomenonTime desc&$top=1"
    newest = rows_of(say(city, "export", since="1h", until="0s"))

    answers = {
        "command": {row["id"]: row["value"] for row in listing},
        "list": {
            int(id): float(text_of(value))
            for id, value in re.findall(
                r'id="series-(\d+)".*?"Latest"[^>]*>(.*?)</td>', client.get("/series").text, re.S
            )
        },
        "page": {
            id: float(parts(client, f"/series/{id}", "section", "summary")[0].split()[1])
            for id in IDS.values()
        },
        "API": {
            id: client.get(f"/v1.1/Datastreams({id})/Observations?{past}").json["value"][0][
                "result"
            ]
            for id in IDS.values()
        },
        "export": {by_name[row["name"]]: float(row["value"]) for row in newest},
        "Grafana": {by_name[row["Series"]]: row["Value"] for row in view["Latest readings"]},
    }
    wanted = {id: id + 0.5 for id in IDS.values()}
    assert answers == dict.fromkeys(answers, wanted)
    metric = re.search(r'pqcity_series\{state="active"\} (\d+)', client.get("/metrics").text)
    active = {
        "command": sum(row["state"] == "active" for row in listing),
        "list": len(listed(city, {"show": "active"})),
        "metrics": int(metric[1]),
        "Grafana": view["Series now"][0]["Active"],
    }
    assert active == dict.fromkeys(active, len(SERIES))


# Series with an overlay or another kind of mean. Each has a reading every ten minutes for 30 hours.
LAID = {  # its unit, its raw values in turn, and what they are once calibrated
    "Gas": ("ppb", [10, 20.5, 30, 700, 50, 60], [14, 29.75, 44, None, 74, 89]),
    "Noise": ("dB(A)", [40, 45, 90, 50, 55, 41], [40, 45, 90, 50, 55, 41]),
    "Wind direction": ("°", [340, 350, 5, 300, 359, 20], [355, 5, 20, 315, 14, 35]),
}
LAID_SECTIONS = (
    'district = "Harbour"',
    'series = "Gas"\ncalibration = [{gain = 1.5, offset = -1}]\nvalid = [0, 500]',
    'series = "Wind direction"\ncalibration = [{since = 2020-01-01, offset = 15}]',
)
STEP, STEPS = 600, 180


def measure(name):
    return f"{name} ({LAID[name][0]})"


class Laid(NamedTuple):
    server: Server
    hook: Hook
    end: int

    def wanted(self, name):
        """Each time's value, raw value, flag and reason. The last but one is marked."""
        _, raws, values = LAID[name]
        found = {}
        for at, when in enumerate(range(self.end - STEPS * STEP, self.end, STEP)):
            raw, value = raws[at % 6], values[at % 6]
            flag = None if value == raw else "out_of_range" if value is None else "calibrated"
            found[when] = value, raw, flag, None
        found[self.end - 2 * STEP] = None, raws[4], "marked", "Wasp in the inlet"
        return found


@pytest.fixture(scope="module")
def laid(tmp_path_factory, new_database):
    """The overlay comes after the readings, and after they were forwarded."""
    folder, end = tmp_path_factory.mktemp("laid"), int(time.time()) // HOUR * HOUR
    with closing(Server(folder, database=new_database())) as server, closing(Hook()) as hook:
        server.configure(forward(type="webhook", url=hook.url))
        node, laid = server.enrol("pi"), Laid(server, hook, end)
        for name, (unit, *_) in LAID.items():
            node.capture(described(name, name=name, property=name, unit=unit))
            node.capture(*(reading(at, row[1], at, name) for at, row in laid.wanted(name).items()))
        node.drain()
        pump(server)
        mark(server, "pi", end - 2 * STEP, end - STEP, "Wasp in the inlet")
        set_sections(server, *LAID_SECTIONS)
        pump(server)
        yield laid
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize(("id", "name"), [*enumerate(LAID, 1)])
def test_a_value_its_raw_value_and_the_reason_are_the_same(laid, id, name):
    city, wanted = laid.server, laid.wanted(name)
    client, keys = web_app(city).test_client(), ("value", "raw_value", "value_flag", "mark_reason")

    def by_time(rows, keys=keys):
        def cell(text):
            return float(text) if re.fullmatch(r"[0-9.]+", str(text)) else text or None

        return {seconds(row["time"]): tuple(cell(row[key]) for key in keys) for row in rows}

    def from_api(query=""):
        path = f"/v1.1/Datastreams({id})/Observations?$top=1000{query}"
        return {
            seconds(each["phenomenonTime"]): (
                each["result"],
                each.get("@pqcity.raw_result", each["result"]),
                each.get("@pqcity.value_flag"),
                each.get("@pqcity.mark_reason"),
            )
            for each in client.get(path).json["value"]
        }

    say(city, "prove", node="pi", series=name, since="9d", out=(path := city.root / "any.proof"))
    root = city.authority.roots.fingerprints[-1].hex()
    verified = CliRunner().invoke(verify_command, [str(path), "--csv", "--root", root]).stdout
    with client.get(f"/series/{id}/readings.csv?last=7d") as answer:
        downloaded = rows_of(answer.text)
    view = city.db.rows(f"SELECT time, {', '.join(keys)} FROM readings WHERE series = ?", name)
    lines = say(city, "export", format="jsonl", series=name).splitlines()
    answers = {
        "view": {when: tuple(rest) for when, *rest in view},
        "csv": by_time(rows_of(say(city, "export", series=name))),
        "jsonl": by_time(map(json.loads, lines)),
        "download": by_time(downloaded),
        "API": from_api(),
        "webhook": by_time(line for line in laid.hook.lines() if line["series"] == name),
        "proof": by_time(rows_of(verified), ("published_value", "value", *keys[2:])),
    }
    assert answers == dict.fromkeys(answers, wanted)
    above = {when: row for when, row in wanted.items() if (row[0] or 0) > 44}
    assert from_api("&$filter=result gt 44") == above
    deepest = "result gt 1 and (result lt 0 or " * 14 + "result gt 44" + ")" * 14
    assert from_api(f"&$filter={deepest}") == above
    highest = max(row[0] or 0 for row in wanted.values())
    assert next(iter(from_api("&$orderby=result desc").values()))[0] == highest

    table = grafana(city, 40 * HOUR, laid.end, measure=[measure(name)])[
        "Calibrated and invalid readings"
    ]
    assert {
        row["Time"] / 1000: (row["Value"], row["Raw value"], row["Why"], row["Reason"] or None)
        for row in table
    } == {when: row for when, row in wanted.items() if row[2]}
    raw, why = wanted[laid.end - 2 * STEP][1], "marked invalid: Wasp in the inlet"
    assert f"{raw} {why}" in parts(client, f"/series/{id}", "section", "readings")[0]
    assert why in parts(client, f"/series/{id}", "section", "overlay")[0]
    for flags in ([], ["--wide"]):
        row = rows_of(say(city, "export", *flags, series=name, format="excel-csv"))[-2]
        assert [*row.values()][-2:] == [f"{raw}.0", why]
    (listed,) = json.loads(say(city, "series", "--json", series=name))
    assert listed["value"] == wanted[laid.end - STEP][0]


@pytest.mark.parametrize(("id", "name"), [*enumerate(LAID, 1)])
def test_each_kind_of_mean_is_the_same(laid, id, name):
    city, end = laid.server, laid.end
    client = web_app(city).test_client()

    def mean(since, until):
        own = [row[0] for when, row in laid.wanted(name).items() if since <= when < until]
        return average(LAID[name][0], [value for value in own if value is not None])

    wanted = [mean(hour, hour + HOUR) for hour in range(end - 30 * HOUR, end, HOUR)]
    view = grafana(city, 30 * HOUR - 1, end - 1, measure=[measure(name)])
    line = LineHistory(city.db, id, end - 30 * HOUR, end)
    exported, wide = (
        rows_of(say(city, "export", "--hourly", *more, series=name)) for more in ([], ["--wide"])
    )
    answers = {
        "export": [float(row["Mean"]) for row in exported],
        "wide export": [float(row[measure(name)]) for row in wide],
        "chart, from readings": [point.mean for point in line.from_readings(HOUR)],
        "chart, from hours": [point.mean for point in line.from_hours(HOUR)],
        "Grafana, by series": [row["value"] for row in view["Measure by series"]],
        "Grafana, by district": [row["value"] for row in view["Measure by district"]],
    }
    assert answers == dict.fromkeys(answers, pytest.approx(wanted, rel=1e-5))
    assert float(exported[-1]["Raw mean"]) == pytest.approx(average(*LAID[name][:2]), rel=1e-5)
    assert exported[-1]["Note"].endswith("left out; marked invalid: Wasp in the inlet")
    recent = grafana(city, HOUR - 1, end - 1, measure=[measure(name)])["Measure by series"]
    values = [row[0] for row in laid.wanted(name).values()][-6:]
    assert [row["value"] for row in recent] == pytest.approx([*filter(None, values)])

    since, until = end - 3 * HOUR - 1500, end - 500
    path = f"/series/{id}?{urlencode({'since': timestamp(since), 'until': timestamp(until)})}"
    shown = re.search(r"Mean ([0-9.]+)", parts(client, path, "section", "summary")[0])
    assert float(shown[1]) == pytest.approx(mean(since, until), abs=0.5)
    districts = overview.survey(city.db, city.folder, end - 1).districts.find(name)
    assert [each.mean for each in districts] == [pytest.approx(mean(end - 2 * HOUR, end))]
