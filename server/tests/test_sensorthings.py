import json
from contextlib import closing
from urllib.parse import quote

import frost_sta_client
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pqcity_server.publish.web.sensorthings import answer, budget, model
from pqcity_server.query import slices
from support.simulator import Server, reading
from support.web import HOSTILE, RESULTS, START, fill, served, web_app, written


@pytest.fixture(scope="module")
def store(tmp_path_factory, new_database):
    with closing(Server(tmp_path_factory.mktemp("store"), database=new_database())) as server:
        fill(server)
        yield server


@pytest.fixture(scope="module")
def client(store):
    return web_app(store).test_client()


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(slices, "SLICE", 17)


def get(client, path):
    response = client.get(path if "://" in path else f"/v1.1/{path}")
    assert response.status_code == 200, response.text
    return response.json


def walk(client, path):
    entities = []
    while path:
        page = get(client, path)
        assert page["value"] or not entities
        entities += page["value"]
        path = page.get("@iot.nextLink")
    return entities


def ids(client, path):
    return [entity["@iot.id"] for entity in walk(client, path)]


def expected(store, where="1 = 1", order="time, id"):
    query = f"SELECT id FROM readings WHERE time IS NOT NULL AND ({where}) ORDER BY {order}"
    return [id for (id,) in store.db.rows(query)]


def test_every_link_leads_somewhere(client):
    sets = get(client, "")["value"]
    assert [each["name"] for each in sets] == list(model.KINDS)
    counts = {}
    for each in sets:
        page = get(client, each["url"] + "?$count=true&$top=2")
        counts[each["name"]] = page["@iot.count"]
        for entity in page["value"]:
            assert get(client, entity["@iot.selfLink"]) == entity
            for key, link in entity.items():
                assert not key.endswith("navigationLink") or get(client, link)
    odd = {"Locations": 1, "HistoricalLocations": 1, "Observations": 260}
    assert counts == dict.fromkeys(model.KINDS, 3) | odd


@pytest.mark.parametrize(
    ("query", "where"),
    [
        ("phenomenonTime ge 2023-11-15T00:13:20Z", f"time >= {START + 7200}"),
        ("phenomenonTime gt 2023-11-15T01:13:20%2B01:00", f"time > {START + 7200}"),
        ("phenomenonTime lt 2023-11-15T01:13:20+01:00", f"time < {START + 7200}"),
        ("2023-11-14T23:13:20.25Z eq phenomenonTime", f"time = {START + 3600.25}"),
        ("phenomenonTime le 2023-11-16 sub duration'PT1H46M40S'", f"time <= {START + 86400}"),
        ("phenomenonTime lt now() and result lt -5", "value < -5"),
        ("not (result ge 0)", "value < 0 OR value IS NULL"),
        ("Datastream/@iot.id eq 2 or Datastream/id eq 3", "series != 'air'"),
        ("Datastream/id ne 1", "series != 'air'"),
        ("Datastream/ObservedProperty/name eq 'Noise'", "series = 'noise'"),
        ("Datastream/properties/district eq null", "series = 'odd'"),
        ("result eq 41 or result gt 27 and Datastream/id eq 1", "value IN (28, 29, 41)"),
        ("id gt 65600 and id le 65610", "id BETWEEN 65601 AND 65610"),
        ("id lt 1e999 and id gt -99999999999999999999", "1 = 1"),
    ],
)
def test_filters(store, client, query, where):
    wanted = expected(store, where)
    assert wanted
    assert ids(client, f"Observations?$filter={query}") == wanted
    counted = get(client, f"Observations?$filter={query}&$count=true&$top=0")
    assert counted == {"@iot.count": len(wanted), "value": []}


@pytest.mark.parametrize(
    ("orderby", "order"),
    [
        ("phenomenonTime desc", "time DESC, id DESC"),
        ("phenomenonTime desc,id asc", "time DESC, id"),
        ("id", "id"),
        ("@iot.id desc", "id DESC"),
        ("result desc, phenomenonTime", "value DESC NULLS LAST, time, id DESC"),
        ("result", "value NULLS FIRST, id"),
    ],
)
def test_pages_keep_their_order(store, client, orderby, order):
    assert ids(client, f"Observations?$orderby={orderby}&$top=41") == expected(store, order=order)
    own = ids(client, f"Datastreams(1)/Observations?$orderby={orderby}&$top=41&$skip=5")
    assert own == expected(store, "series = 'air'", order)[5:]


def test_readings_that_arrive_meanwhile_shift_no_page(server):
    node, client = fill(server)[0], web_app(server).test_client()
    before, first = expected(server), get(client, "Observations")
    node.capture(*(reading(1000 + n, time=START - 10, series="air") for n in range(5)))
    node.drain()
    assert ids(client, first["@iot.nextLink"]) == before[100:]


def test_a_corrected_reading_is_served_once(server):
    node, client = server.enrol("pi"), web_app(server).test_client()
    links = []
    for result in (1, 2):
        node.capture(reading(7, result))
        node.drain()
        (only,) = walk(client, "Observations")
        assert (only["result"], only["@pqcity.observation_id"]) == (result, "7")
        links.append(only["@iot.selfLink"])
    assert [client.get(link).status_code for link in links] == [404, 200]


def test_results_are_as_the_source_wrote_them(client):
    text = client.get("/v1.1/Datastreams(3)/Observations?$select=result").text
    assert text == '{"value":[' + ",".join(f'{{"result":{r}}}' for r in RESULTS) + "]}"


def test_what_ingest_forgives_comes_out_as_valid_json(server):
    cases = {
        "NaN": '"NaN"',
        '[-Infinity,1.0,"a \\"NaN"]': '["-Infinity",1.0,"a \\"NaN"]',
        '"\\ud800 \\ud83d\\ude00 \\\\ud800"': '"\ufffd \\ud83d\\ude00 \\\\ud800"',
    }
    node = server.enrol("pi")
    node.capture(*(written("1", n, "2020-01-01", result) for n, result in enumerate(cases)))
    node.drain()
    text = web_app(server).test_client().get("/v1.1/Observations?$select=result").text
    assert text == '{"value":[' + ",".join(f'{{"result":{r}}}' for r in cases.values()) + "]}"


def test_times_are_in_the_standard_form(server):
    cases = {
        "0001-01-01T00:00+05:00": "0000-12-31T19:00:00Z",
        "2020-01-01 10:00": "2020-01-01T10:00:00Z",
        "2020-01-02T10:00:00.5+02:00": "2020-01-02T10:00:00.5+02:00",
        "2020-01-03T00:00:00Z/2020-01-04T00:00:00Z": "2020-01-03T00:00:00Z/2020-01-04T00:00:00Z",
        "2020-01-05T00:00/2020-01-06T00:00": "2020-01-05T00:00:00Z/2020-01-06T00:00:00Z",
        "2020-01-07T00:00:00Z/later": "2020-01-07T00:00:00Z",
        "2020-01-08T00:00:00\\u005a": "2020-01-08T00:00:00Z",
    }
    node, more = server.enrol("pi"), ',"resultTime":5,"parameters":{"depth":1.50}'
    node.capture(*(written("1", n, when, 1, more) for n, when in enumerate(cases)))
    node.drain()
    client = web_app(server).test_client()
    found = walk(client, "Datastreams(1)/Observations?$top=2")
    assert [each["phenomenonTime"] for each in found] == list(cases.values())
    assert (found[0]["resultTime"], found[0]["parameters"]) == (None, {"depth": 1.5})
    assert client.get("/").status_code == 200


def test_expansions(store, client):
    latest = "Observations($top=1;$orderby=phenomenonTime desc;$select=id)"
    query = f"$expand=Locations,Datastreams/ObservedProperty($select=name),Datastreams/{latest}"
    thing = get(client, f"Things(1)?{query}")
    assert thing["Locations"][0]["location"] == {"type": "Point", "coordinates": [9.18, 48.78]}
    (datastream,) = thing["Datastreams"]
    assert datastream["unitOfMeasurement"]["symbol"] == "°C"
    assert datastream["ObservedProperty"] == {"name": "Temperature"}
    newest_first = expected(store, "series = 'air'", "time DESC, id DESC")
    assert datastream["Observations"] == [{"@iot.id": newest_first[0]}]
    following = get(client, datastream["Observations@iot.nextLink"])
    assert following["value"] == [{"@iot.id": newest_first[1]}]


def test_names_are_values_and_never_sql(client):
    name = quote(HOSTILE.replace("'", "''"))
    assert [each["name"] for each in walk(client, f"Things?$filter=name eq '{name}'")] == [HOSTILE]
    assert ids(client, "Datastreams?$orderby=name desc&$top=1") == [2, 1, 3]


def test_a_heavy_page_ends_early_and_loses_nothing(store, client, monkeypatch):
    monkeypatch.setattr(answer, "PAGE_BYTES", 20_000)
    assert 1 < len(get(client, "Observations?$top=9999")["value"]) < 100
    assert ids(client, "Observations?$top=9999") == expected(store)


def test_a_search_that_takes_too_long_is_refused(client, monkeypatch):
    monkeypatch.setattr(budget, "SEARCH_SECONDS", -1)
    assert "Narrow it" in client.get("/v1.1/Observations").json["message"]


@pytest.mark.parametrize(
    ("status", "path"),
    [
        *((400, f"Observations?{query}") for query in ("$top=-1", "$top=1.5", "$skip=100001")),
        *((400, f"Observations?{query}") for query in ("$count=1", "$tops=1", "$top=1&$top=2")),
        *((400, f"Things?${option}=nope") for option in ("select", "expand", "orderby", "filter")),
        (400, "Observations?$orderby=id sideways"),
        (400, "Observations?$skiptoken=[1]"),
        (400, "Observations?$filter="),
        (400, "Observations?$filter=phenomenonTime gt '2020-01-01T00:00:00Z'"),
        (400, "Observations?$filter=phenomenonTime gt 2020-13-01T00:00:00Z"),
        (400, "Observations?$filter=id eq 1; DROP TABLE node"),
        (400, "Things?$filter=name eq 'a%00'"),
        (400, "Things?$filter=sleep(9) eq 1"),
        pytest.param(400, "Things?$filter=" + "(" * 900, id="deep"),
        pytest.param(400, "Things?$filter=" + "id eq 1 or " * 400 + "id eq 1", id="long"),
        pytest.param(400, "Things?$expand=" + "Locations/Things/" * 500, id="circular"),
        *((404, path) for path in ("Nope", "Things(9)", "Things('1')", "Things/Datastreams")),
        *((404, path) for path in ("Locations(2)", "Things(1)/Datastreams(2)", "Observations(1)")),
        (400, "Things?$resultFormat=dataArray"),
        (400, "Observations?$resultFormat=dataArray&$expand=Datastream"),
        (400, "Things?$filter=name"),
        (400, "Things?$filter=startswith(name, 1)"),
        (400, "Things?$filter=length(name) eq 'a'"),
        (400, "Things?$orderby=" + ",".join(f"properties/{n}" for n in range(13))),
        pytest.param(400, "Things?$filter=" + "trim(" * 500, id="deep functions"),
        (400, "Locations?$filter=st_within(location, geography'POLYGON((1 2, 3 4))')"),
        (400, "Locations?$filter=location eq geography'POINT(1 2)'"),
        *((404, f"Things(1)/{path}") for path in ("name/x", "name/$ref", "$value", "$ref/name")),
        (501, "Observations?$resultFormat=CSV"),
        (501, "Observations?$filter=startswith(result, 'a')"),
        (501, "Observations?$filter=year(phenomenonTime) eq 2023"),
        (501, "Observations?$filter=result add 1 gt 2"),
        (501, "Observations?$filter=resultTime gt 2020-01-01T00:00:00Z"),
        (501, "Observations?$filter=result eq 'NaN'"),
        (501, "Observations?$orderby=Datastream/name"),
        (501, "Locations?$filter=st_within(location, geography'SRID=3857;POINT(1 2)')"),
        (501, "Datastreams?$filter=Observations/result gt 1"),
    ],
)
def test_refusals(client, status, path):
    response = client.get(f"/v1.1/{path}")
    assert (response.status_code, response.json["code"]) == (status, status)


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_nothing_writes(client, method):
    response = client.open("/v1.1/Things(1)", method=method, json={})
    assert response.status_code == 405
    assert "GET" in response.headers["Allow"]


PROPERTIES = st.sampled_from(
    [
        *("id", "result", "phenomenonTime", "Datastream/id", "Datastream/name"),
        *("length(Datastream/properties/district)", "FeatureOfInterest/feature/geometry/type"),
    ]
)
VALUES = st.sampled_from(["1", "-1.5", "1e999", "9" * 18, "null", "true", "'a'", "0001-01-01", ")"])
COMPARISONS = st.tuples(PROPERTIES, st.sampled_from(["eq", "ne", "gt", "le"]), VALUES).map(" ".join)
FILTERS = st.recursive(
    COMPARISONS,
    lambda inner: st.builds("({}) {} {}".format, inner, st.sampled_from(["and", "or not"]), inner),
    max_leaves=3,
)


def test_a_filter_and_its_negation_share_out_the_readings(client):
    @settings(max_examples=60)
    @given(FILTERS)
    def check(text):
        path = "/v1.1/Observations?$top=0&$count=true&$filter="
        yes, no = client.get(path + text), client.get(f"{path}not ({text})")
        assert yes.status_code in (200, 400, 501)
        if yes.status_code == 200:
            assert yes.json["@iot.count"] + no.json["@iot.count"] == 260

    check()


@pytest.mark.filterwarnings("ignore:furl.pathstr")
def test_a_public_client_reads_it(store):
    with served(store) as url:
        frost = frost_sta_client.SensorThingsService(f"{url}/v1.1")
        things = list(frost.things().query().expand("Locations").list())
        assert [thing.name for thing in things] == ["Market square", "Ring road", HOSTILE]
        assert things[0].locations.entities[0].location["coordinates"] == [9.18, 48.78]
        assert frost.datastreams().find(1).unit_of_measurement.symbol == "°C"
        assert [each.id for each in frost.observations().query().list()] == expected(store)
        noise = frost.datastreams().find(2).get_observations().query()
        latest = noise.filter("phenomenonTime ge 2023-11-19T00:00:00Z").orderby("phenomenonTime")
        assert [each.result for each in latest.list()] == [41, 40]


@pytest.mark.system
def test_our_own_node_copies_it_to_another_deployment(store, city):
    city.start()
    with served(store) as url:
        city.deliver(city.enrol("mirror"), f"{url}/v1.1", "--since", "all")
    query = (
        "SELECT name, property, unit, latitude, time, json FROM readings"
        " JOIN series USING (node, source, series) WHERE time IS NOT NULL"
    )

    def content(rows):
        result = lambda text: json.loads(text, parse_float=str, parse_int=str)["result"]  # noqa: E731
        return sorted(repr((*row[:-1], result(row[-1]))) for row in rows)

    assert len(content(city.rows(query))) == 260
    assert content(city.rows(query)) == content(store.db.rows(query))
