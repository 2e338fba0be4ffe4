"""What maps and standard clients ask of the API. test_ogc.py runs OGC's own suite."""

import json
from contextlib import closing
from threading import Semaphore

import pytest
from werkzeug.exceptions import ServiceUnavailable

from pqcity_server.publish.web.sensorthings import budget, conditions, geometry
from pqcity_server.query import slices
from pqcity_server.store.sqlite import Sqlite
from support.simulator import Server, reading
from support.web import START, described, web_app, written

QGIS = {"User-Agent": "Mozilla/5.0 QGIS/34407/Debian GNU/Linux 12 (bookworm)"}
# As QGIS 3.44 sent them, but for the names of the entities and of their geometry.
POINTS = "{0}/type%20eq%20'Point'%20or%20{0}/geometry/type%20eq%20'Point'"
IN_VIEW = (
    f"({POINTS})%20and%20(geo.intersects({{0}},%20geography'Polygon%20((9.09999999999999964%20"
    "48.70000000000000284,%209.25%2048.70000000000000284,%209.25%2048.79999999999999716,%20"
    "9.09999999999999964%2048.79999999999999716,%209.09999999999999964%2048.70000000000000284))'))"
)
LATEST = (
    "$expand=Things($orderby=id;$top=100;$expand=Datastreams($orderby=id;$top=100;"
    "$expand=Observations($orderby=phenomenonTime%20desc;$top=1)))"
)


@pytest.fixture(scope="module")
def store(tmp_path_factory, new_database):
    """Series n reads 10n + m in minute m. server.toml moves the second, and mends its unit."""
    with closing(Server(tmp_path_factory.mktemp("store"), database=new_database())) as server:
        server.configure(
            'series = [{series = "b", name = "Ölhafen", unit = "dB", latitude = 49, longitude = 9}]'
        )
        node = server.enrol("pi-secret")
        node.capture(
            described("a", name=" Market square", latitude=48.78, longitude=9.18, no_data=12),
            described("b", name="Harbour", unit="db", latitude=48.75, longitude=9.2),
            *(
                reading(m, 10 * n + m, START + 60 * m, series)
                for n, series in enumerate("abc", 1)
                for m in range(3)
            ),
            source="10.0.0.7:502/1",
        )
        node.drain()
        server.upkeep()
        yield server


@pytest.fixture(scope="module")
def client(store):
    return web_app(store).test_client()


def get(client, path, **more):
    response = client.get(path if "://" in path else f"/v1.1/{path}", **more)
    assert response.status_code == 200, response.text
    return response.json


def values(client, path, key="@iot.id"):
    page = get(client, path)
    rest = values(client, page["@iot.nextLink"], key) if "@iot.nextLink" in page else []
    return [entity[key] for entity in page["value"]] + rest


@pytest.mark.parametrize(
    ("kind", "field"),
    [("Locations", "location"), ("FeaturesOfInterest", "feature"), ("Datastreams", "observedArea")],
)
def test_qgis_finds_the_points_in_its_view(client, kind, field):
    for shape, count in {"Point": 2, "LineString": 0, "Polygon": 0}.items():
        query = f"$top=0&$count=true&$filter={POINTS.format(field).replace('Point', shape)}"
        assert get(client, f"{kind}?{query}", headers=QGIS)["@iot.count"] == count
    assert values(client, f"{kind}?$top=200&$count=false&$filter={IN_VIEW.format(field)}") == [1]


def test_qgis_maps_the_latest_readings(client):
    query = f"$top=200&$count=false&{LATEST}&$filter={POINTS.format('location')}"
    _, moved = get(client, f"Locations?{query}", headers=QGIS)["value"]
    (datastream,) = moved["Things"][0]["Datastreams"]
    assert moved["location"] == {"type": "Point", "coordinates": [9, 49]}
    assert (datastream["name"], datastream["unitOfMeasurement"]["symbol"]) == ("Ölhafen", "dB")
    assert [each["result"] for each in datastream["Observations"]] == [22]


def test_qgis_gets_as_text_the_numbers_that_it_would_misread(server):
    with server.db.transaction():
        server.db.skip_ids("batch", 40_000)
    node, result = server.enrol("pi"), '[1e999,2147483647,-3000000000,3e9,"\\" 1e999"]'
    node.capture(written("1", 1, "2020-01-01", result))
    node.drain()
    client, path = web_app(server).test_client(), "Observations?$select=id,result"
    (id,) = values(client, path)
    assert get(client, path, headers=QGIS)["value"] == [
        {"@iot.id": str(id), "result": ["1e999", 2147483647, "-3000000000", 3e9, '" 1e999']}
    ]


@pytest.mark.parametrize(
    ("test", "ids"),
    [
        ("substringof('ket sq', name)", [1]),
        ("contains(name, '%25') or contains(name, '_')", []),
        ("startswith(name, 'Öl') eq true", [2]),
        ("not endswith(name, 'square')", [2, 3]),
        ("tolower(name) eq 'ölhafen' and toupper(name) eq 'ÖLHAFEN' and length(name) eq 7", [2]),
        ("trim(name) eq 'Market square' and indexof(trim(name), 'Market') eq 1", [1]),
        ("substring(name, 2) eq 'hafen' and substring(name, 1, 2) eq 'lh'", [2]),
        ("substring(name, 1e999, -1) eq '' and id gt 2", [3]),
        ("concat(concat(name, ' in '), unitOfMeasurement/symbol) eq 'Ölhafen in dB'", [2]),
        ("length(unitOfMeasurement/symbol) ne 2", [1, 3]),
        ("name gt 'Z' and name ne description", [2, 3]),
        ("Thing/Locations/name eq null", [3]),
        ("Thing/HistoricalLocations/time lt now()", [1, 2]),
        ("st_intersects(geography'POINT(9 49)', Thing/Locations/location)", [2]),
        ("st_within(observedArea, geography'SRID=4326;POLYGON((9 48,10 48,10 50,9 50))')", [1]),
    ],
)
def test_functions(client, test, ids):
    assert values(client, f"Datastreams?$top=1&$filter={test}") == ids


@pytest.mark.parametrize(
    ("at", "intersects", "contains"),
    [
        *((at, True, True) for at in [(1, 1), (1, 2), (1, 4), (21, 1), (22, 2)]),
        *((at, True, False) for at in [(0, 0), (3, 6), (6, 1), (2, 3), (21, 2)]),
        *((at, False, False) for at in [(3, 3), (-1, 0), (-1, 6), (7, 3), (20, 4)]),
    ],
)
def test_a_shape_with_a_hole_and_an_island(at, intersects, contains):
    shape = geometry.parse(
        "MultiPolygon (((0 0, 6 0, 6 6, 0 6, 0 0), (2 2, 4 2, 4 4, 2 4, 2 2)),"
        " ((20 0, 2.4e1 0, 22 4, 20 0)))"
    )
    assert (shape.intersects(at), shape.contains(at)) == (intersects, contains)


@pytest.mark.parametrize("few_series", [1, 1000])
@pytest.mark.parametrize(
    ("query", "results"),
    [
        ("$filter=result lt 20", [10, 11]),
        ("$filter=not (result ge 0)", [12]),
        ("$filter=Datastream/id lt 3&$orderby=result", [12, 10, 11, 20, 21, 22]),
        (f"$filter={IN_VIEW.format('FeatureOfInterest/feature')}&$orderby=id desc", [12, 11, 10]),
        ("$filter=startswith(Datastream/name, 'Öl') or result gt 31", [20, 21, 22, 32]),
        ("$filter=not (Datastream/id gt 1 and result gt 20)", [10, 20, 11, 12]),
        ("$filter=Datastream/name eq 'none'", []),
    ],
)
def test_observations_by_series_and_without_no_data(
    client, monkeypatch, few_series, query, results
):
    monkeypatch.setattr(slices, "FEW_SERIES", few_series)
    assert values(client, f"Observations?$top=2&{query}", "result") == results
    assert get(client, f"Observations?$count=true&{query}")["@iot.count"] == len(results)


def test_data_arrays(client):
    page = get(client, "Observations?$resultFormat=dataArray&$top=4&$select=result,resultTime")
    assert page["value"][0] == {
        "Datastream@iot.navigationLink": "http://localhost/v1.1/Datastreams(1)",
        "components": ["result", "resultTime"],
        "dataArray@iot.count": 2,
        "dataArray": [[10, None], [11, None]],
    }
    assert [len(rows) for rows in values(client, page["@iot.nextLink"], "dataArray")] == [
        2,
        1,
        1,
        1,
    ]
    (block,) = get(client, "Datastreams(2)/Observations?$resultFormat=dataArray")["value"]
    assert block["components"] == ["id", "phenomenonTime", "resultTime", "result"]
    assert block["dataArray"] == [
        [each["@iot.id"], each["phenomenonTime"], None, each["result"]]
        for each in get(client, "Datastreams(2)/Observations")["value"]
    ]


def test_references(client):
    assert get(client, "Datastreams(2)/Thing/$ref") == {
        "@iot.selfLink": "http://localhost/v1.1/Things(2)"
    }
    links = values(client, "Datastreams(3)/Observations/$ref?$top=2", "@iot.selfLink")
    assert [client.get(f"{link}/result/$value").text for link in links] == ["30", "31", "32"]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("Things(2)/name", "Ölhafen"),
        ("Things(2)/Datastreams(2)/unitOfMeasurement/symbol", "dB"),
        ("Locations(2)/location", {"type": "Point", "coordinates": [9, 49]}),
        ("Things(1)/HistoricalLocations(1)/time", "2023-11-14T22:00:00Z"),
        ("Datastreams(3)/observedArea", None),
    ],
)
def test_properties_and_their_values(client, path, value):
    assert get(client, path) == {path.rpartition("/")[2]: value}
    raw = client.get(f"/v1.1/{path}/$value")
    assert raw.mimetype == "text/plain"
    assert (raw.text if isinstance(value, str) else json.loads(raw.text)) == value


def test_a_datastream_is_searched_through_its_own_index(store, client, monkeypatch):
    if not isinstance(store.db, Sqlite):
        pytest.skip("PostgreSQL scans so small a table")
    run, plans = Sqlite.run, []

    def explained(db, sql, bound):
        plans.extend(row[3] for row in run(db, f"EXPLAIN QUERY PLAN {sql}", bound)[0])
        return run(db, sql, bound)

    monkeypatch.setattr(Sqlite, "run", explained)
    since = "phenomenonTime gt 2023-11-14T22:14:00Z"
    get(client, f"Datastreams(2)/Observations?$count=true&$filter={since} and result gt 1")
    get(client, f"Observations?$orderby=phenomenonTime desc&$filter=Datastream/id ne 1 and {since}")
    assert any("reading_by_series (series_id=? AND time>? AND time<?)" in plan for plan in plans)
    assert not [plan for plan in plans if "reading_by_time" in plan or plan.startswith("SCAN r")]


def test_a_filter_that_lists_too_many_series_is_refused(client, monkeypatch):
    monkeypatch.setattr(conditions, "MAX_LISTED", 2)
    assert "too many" in client.get("/v1.1/Observations?$filter=Datastream/id gt 0").json["message"]


def test_the_public_learns_nothing_of_the_fleet_and_may_not_be_slow(server, monkeypatch):
    server.configure('web = {password = "a long phrase", public_api = true}')
    node = server.enrol("pi-secret")
    node.capture(reading(1, series="air"), source="10.0.0.7:502/1")
    node.drain()
    client = web_app(server).test_client()
    everything = "Things?$expand=Locations,Datastreams($expand=Sensor,ObservedProperty)"
    guess = "Observations?$filter=startswith(Datastream/properties/source, '10.')"
    for login, shown in {("", "a long phrase"): True, None: False}.items():
        text = client.get(f"/v1.1/{everything}", auth=login).text
        assert "Series air" in text
        assert ("pi-secret" in text, "10.0.0.7" in text) == (shown, shown)
        assert bool(get(client, guess, auth=login)["value"]) == shown
    monkeypatch.setattr(budget, "QUICK_SECONDS", -1)
    monkeypatch.setattr(budget, "SLOW_AT_ONCE", 0)
    client = web_app(server).test_client()
    assert client.get("/v1.1/Things").status_code == 503
    assert client.get("/v1.1/Things", auth=("", "a long phrase")).status_code == 200


def test_slow_requests_share_few_places(monkeypatch):
    places = Semaphore(1)
    first, second, operator = budget.Budget(places), budget.Budget(places), budget.Budget(None)
    monkeypatch.setattr(budget, "QUICK_SECONDS", -1)
    first.check(), first.check(), operator.check()
    with pytest.raises(ServiceUnavailable):
        second.check()
    first.close(), second.close()
    assert [places.acquire(blocking=False) for _ in range(2)] == [True, False]
