"""Stations of one make send series of one name, which every page must tell apart."""

import io
import time
from contextlib import closing

import pytest
from msgspec import structs
from openpyxl import load_workbook

from pqcity_server.query import series
from pqcity_server.query.namesakes import tell_apart
from support.simulator import Server, reading
from support.web import always_fresh, chart_of, described, parts, web_app  # noqa: F401

pytestmark = pytest.mark.usefixtures("always_fresh")
RULES = """web = {password = "secret"}
series = [
    {series = "quay", district = "Harbour", public = true, high = 1},
    {series = "mill", district = "Hills", public = true},
]"""
NAMES = ["NO2 · quay", "NO2 · mill", "NO2 · cellar"]


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("town"))) as server:
        server.configure(RULES)
        node = server.enrol("pi")
        for n, station in enumerate(("quay", "mill", "cellar")):
            about = described(station, name="NO2", property="NO2", latitude=48 + n, longitude=9)
            node.capture(about, reading(n, 30 - n, time.time() - 1, station), source=station)
        node.drain()
        server.upkeep()
        yield server


@pytest.fixture
def client(town):
    made = web_app(town).test_client()
    made.environ_base["HTTP_AUTHORIZATION"] = "Basic bWU6c2VjcmV0"  # me:secret
    return made


def on_the_map(client):
    return [point[6] for point in client.get("/map/points.json").json["points"]]


def test_every_page_names_the_station(client):
    assert on_the_map(client) == NAMES
    assert [each["name"] for each in chart_of(client, "/compare?id=1,2,3")["traces"]] == NAMES
    month = time.strftime("%Y-%m", time.gmtime())
    for path in ("/", "/map", "/compare", "/series", "/nodes/pi", f"/report.html?month={month}"):
        with client.get(path) as page:
            assert all(name in page.text for name in NAMES), path
    assert "NO2 · quay" in parts(client, "/", "li", "series-limit")[0]
    assert "quay" in parts(client, "/series/1", "p", "state")[0]
    with client.get(f"/report.xlsx?month={month}") as download:
        assert load_workbook(io.BytesIO(download.data))["Charts"]["A1"].value == "NO2 · quay, pi"


def test_the_public_gets_districts_and_no_source(town):
    app = web_app(town)
    assert on_the_map(app.test_client()) == ["NO2 · Harbour", "NO2 · Hills"]


@pytest.mark.parametrize(
    ("origins", "expected"),
    [
        ("a/x/1", [""]),
        ("a/x/1 b/y/1", ["a", "b"]),
        ("a/x/1 a/y/1 b/z/1", ["x", "y", "z"]),
        ("a/x/1 a/y/1 b/x/1", ["a x", "a y", "b"]),
        ("a/x/1 a/x/2", ["1", "2"]),
        ("//1 //1", ["no. 0", "no. 1"]),
    ],
)
def test_as_few_words_as_will_do(town, origins, expected):
    model, keys = series.load(town.db, [1])[0], ("node", "source", "series")
    lines = [
        structs.replace(model, id=id, **dict(zip(keys, each.split("/"), strict=True)))
        for id, each in enumerate(origins.split())
    ]
    tell_apart(lines)
    assert [" ".join(each.apart) for each in lines] == expected
