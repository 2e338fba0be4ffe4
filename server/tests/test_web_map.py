"""What the server gives the map, a comparison and the report's form."""

import base64
import gzip
import io
import json
import time
from contextlib import closing

import pytest
from openpyxl import load_workbook

from pqcity_core.errors import PqcityError
from pqcity_server import doctor
from pqcity_server.config.map import MapConfig
from pqcity_server.publish import base_map
from pqcity_server.publish.web.pages import compare, report_downloads
from pqcity_server.query import places, series
from pqcity_server.query.restricted import Restricted, Share
from support import maps
from support.grafana import DIALECTS, postgres_for_a_module, store_on
from support.maps import BUS, HARBOUR, HIDDEN, MARKET, MARKET_HEAT, RING, UNPLACED
from support.simulator import Server, reading
from support.web import always_fresh, chart_of, parts, text_of, web_app  # noqa: F401

pytestmark = pytest.mark.usefixtures("always_fresh")
LOGIN = {"Authorization": f"Basic {base64.b64encode(b'me:secret').decode()}"}


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("town"))) as server:
        maps.build(server)
        server.configure('web = {password = "secret"}')
        yield server


@pytest.fixture(scope="module")
def public(town):
    return web_app(town).test_client()


@pytest.fixture(scope="module")
def client(town):
    made = web_app(town).test_client()
    made.environ_base["HTTP_AUTHORIZATION"] = LOGIN["Authorization"]
    return made


def points(client, query=""):
    return {id: rest for id, *rest in client.get(f"/map/points.json?{query}").json["points"]}


def test_each_point_has_its_latest_value_and_state(client):
    found = points(client)
    assert found.keys() == {MARKET, RING, HARBOUR, HIDDEN}
    assert found[MARKET] == [48.78, 9.18, 21.5, "µg/m³", "good", "Market square", "Old town", ""]
    assert (found[RING][4], found[RING][-1]) == ("danger", "active, past a limit")
    assert (found[HARBOUR][4], found[HARBOUR][-1]) == ("quiet", "silent")
    listed = parts(client, "/map", "li", "series-")
    assert listed[0].startswith("Ring road") and listed[1].startswith("Harbour")
    assert parts(client, "/map", "p", "unplaced")[0].startswith("1 series has no place")
    packed = client.get("/map/points.json", headers={"Accept-Encoding": "gzip"})
    assert len(json.loads(gzip.decompress(packed.data))["points"]) == 4


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ("measure=Temperature (°C)", {MARKET_HEAT}),
        ("measure=no2&district=riverside", {HIDDEN}),
        ("measure=all&node=pi-2", {HIDDEN, BUS}),
        ("measure=all&q=market", {MARKET, MARKET_HEAT}),
        ("measure=Radon", set()),
        ("district=Nowhere", set()),
    ],
)
def test_an_address_chooses_the_same_for_map_and_comparison(client, query, ids):
    assert points(client, query).keys() == ids
    assert client.get(f"/map?{query}").status_code == 200
    page = client.get(f"/compare?{query.replace('measure=all&', '')}").text
    assert {id for id in range(1, 8) if f'id="compared-{id}"' in page} - {UNPLACED} == ids


def test_the_public_finds_public_series_alone(public):
    assert points(public, "measure=all").keys() == {MARKET, RING, HARBOUR, MARKET_HEAT, BUS}
    assert points(public, "measure=all&node=pi-1") == {}
    traces = chart_of(public, f"/compare?id={MARKET},{HIDDEN},{UNPLACED}")["traces"]
    assert [each["name"] for each in traces] == ["Market square"]
    for path in ("/map?measure=all", f"/map?at={HIDDEN}", f"/map?at={BUS}", "/compare?q=e"):
        page = public.get(path).text
        assert "Market" in page or "Bus 42" in page
        assert not any(word in page for word in ("pi-1", "pi-2", "DROP TABLE", "Cellar")), path
    assert {public.get(path).status_code for path in ("/report", "/report.xlsx")} == {401}


def test_a_moving_sensor_is_where_it_last_was_and_has_a_track(client):
    assert points(client, "measure=noise")[BUS][:3] == [pytest.approx(48.795), 9.15, 79]
    assert "joins 20 places" in parts(client, f"/map?at={BUS}", "p", "track")[0]
    assert parts(client, f"/map?at={MARKET}", "p", "track") == []


@pytest.fixture(scope="module")
def postgres():
    yield from postgres_for_a_module()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_long_track_is_thinned_evenly_for_every_visitor(dialect, tmp_path, request):
    maps.build(server := store_on(dialect, tmp_path, request))
    for db in (server.db, Restricted(server.db, Share())):
        (bus,) = series.lines(db, [BUS])
        track = places.track(db, bus, 0, time.time() + 1, 5)
        assert track.is_thinned and [each.value for each in track.visits] == [63, 67, 71, 75, 79]


def test_a_series_is_chosen_by_one_that_it_continues(server):
    server.configure('series = [{series = "new", continues = "old", latitude = 1, longitude = 2}]')
    node = server.enrol("pi")
    node.capture(reading(1, 5, time.time() - 60, "old"), reading(2, 6, time.time(), "new"))
    node.drain()
    server.upkeep()
    client = web_app(server).test_client()
    for query in ("series=old", "series=new", "id=1"):
        assert points(client, query).keys() == {2}


def test_a_sensor_that_loses_its_fix_stays_where_it_last_was(server):
    node, now = server.enrol("pi"), int(time.time())
    node.capture(*(maps.at(n, n, now - 1000 + n * 100, "1", 48 + n, 9) for n in range(9)))
    node.capture(maps.at(9, 9, now - 100, "1", 0, 0), reading(10, 10, now))
    node.drain()
    assert points(web_app(server).test_client())[1][:3] == [56, 9, 10]


def test_each_unit_of_a_comparison_has_its_own_scale(client, monkeypatch):
    path = f"/compare?id={RING},{MARKET_HEAT}&id={MARKET},{BUS}&last=24h"
    chart = chart_of(client, path)
    assert [(each["unit"], each["low"], each["high"]) for each in chart["scales"]] == [
        ("µg/m³", 18.5, 55),
        ("°C", 16, 19),
        ("dB", 60, 79),
    ]
    assert chart["scales"][0]["limits"] == [[40, "high 40 µg/m³, for Ring road"]]
    assert [each["scale"] for each in chart["traces"]] == [0, 1, 0, 2]
    assert "60 72.8 79 dB" in parts(client, path, id=f"compared-{BUS}")[0]  # by energy
    monkeypatch.setattr(compare, "MOST", 2)
    assert "4 series match, and a chart holds the first 2" in text_of(client.get(path).text)


@pytest.mark.parametrize("path", ["/compare?id=x", "/map?at=-1", f"/compare?id={'1,' * 101}"])
def test_a_mistaken_id_is_refused(client, path):
    assert "numbers of series" in client.get(path).json["message"]


def test_a_months_report_is_a_download(client, monkeypatch):
    month = time.strftime("%Y-%m", time.gmtime(time.time() - 60))
    assert f'value="{month}"' in client.get("/report").text
    answer = client.get(f"/report.xlsx?month={month}&district=Old+town")
    assert answer.headers["Content-Disposition"].endswith(f"report-{month}-old-town.xlsx")
    names = [row[0] for row in load_workbook(io.BytesIO(answer.data))["Summary"].values]
    assert {"Market heat", "Market square", "Ring road"} <= {*names} and "Cellar" not in names
    assert "Bus 42" in client.get(f"/report.html?month={month}").text
    monkeypatch.setattr(report_downloads, "MOST_SERIES", 3)
    for query, words in (("month=May", "not a month"), ("node=x", "no node"), ("", "up to 3")):
        answer = client.get(f"/report.html?{query}")
        assert answer.status_code == 400 and words in answer.json["message"]


def test_the_base_map_gives_only_shapes_and_names_and_tiles_only_when_asked(server):
    client = web_app(server).test_client()
    assert client.get("/map/base").status_code == 204
    assert "http" not in client.get("/map").headers["Content-Security-Policy"]
    tiles = "https://{s}.tiles.example/{z}/{x}/{y}.png"
    server.configure(f'map = {{file = "city.json", tiles = "{tiles}", attribution = "Us"}}')
    assert "It is missing" in parts(client, "/map", "p", "base-fault")[0]
    assert [each.verdict for each in doctor.examine(server.folder) if each.subject == "map"] == [
        "warn"
    ]
    (server.folder / "city.json").write_text(json.dumps(maps.SHAPES), encoding="utf-16")
    (shape,) = (answer := client.get("/map/base")).json["features"]
    assert shape == maps.SHAPES | {"properties": {"name": "Old town <b>"}}
    assert (
        client.get("/map/base", headers={"If-None-Match": answer.headers["ETag"]}).status_code
        == 304
    )
    assert "blob: https://*.tiles.example;" in client.get("/map").headers["Content-Security-Policy"]
    assert "tiles.example" not in client.get("/compare").headers["Content-Security-Policy"]


def test_a_file_that_is_no_map_is_never_served(server):
    server.configure('map = {file = "server.toml"}')
    assert web_app(server).test_client().get("/map/base").status_code == 404


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.geojson", b'{"type": "Topology"}', "not GeoJSON"),
        ("b.geojson", b'{"type": "Point", "coordinates": [513000, 5403000]}', "EPSG:4326"),
        ("c.geojson", b'{"type": "Polygon", "coordinates": [[9, 48]]}', "not lists of numbers"),
        ("d.geojson", b"[" * 100_000, "too deeply"),
        ("e.geojson", b'{"name": "M\xfcnchen"}', "UTF-8"),
        ("f.geojson", b"", "not JSON at line 1"),
        ("g.pmtiles", b"SQLite format 3", "pmtiles convert"),
        ("h.pmtiles", maps.pmtiles(maps.png())[:-1], "cut short"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_wrong_with_a_base_map_is_named(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PqcityError, match=words):
        base_map.load(tmp_path / name)


@pytest.mark.parametrize(
    "settings",
    [
        {"file": "https://example.org/city.pmtiles"},
        {"tiles": "https://example.org/{z}/{x}/{y}.png"},
        {"tiles": "https://example.org/{z}/{x}.png", "attribution": "Us"},
        {"tiles": "https://example.org;script-src/{z}/{x}/{y}", "attribution": "Us"},
    ],
)
def test_a_mistake_under_map_is_refused(settings):
    with pytest.raises(ValueError, match=r"`file`|`tiles`"):
        MapConfig(**settings)
