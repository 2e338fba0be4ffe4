"""Readings that bring their own place, as those of a sensor on a bus do."""

import json
import re

import pytest

from pqcity_core.protocol.records import Kind, Record
from pqcity_server.publish.web.sensorthings import conditions
from support.city import observation
from support.grafana import DIALECTS, postgres_for_a_module, store_on
from support.simulator import reading
from support.web import described, web_app

postgres = pytest.fixture(scope="module")(postgres_for_a_module)


def test_the_api_returns_each_readings_own_feature(server):
    point = {"type": "Point", "coordinates": [9.1, 48.7]}
    given = [{"feature": point}, {"name": "Pier", "feature": point, "@iot.id": 4}, {"@iot.id": 4}]
    bodies = (
        {"phenomenonTime": f"2026-03-01T12:0{n}:00Z", "result": n, "FeatureOfInterest": feature}
        for n, feature in enumerate(given)
    )
    node = server.enrol("bus")
    node.capture(*(Record(Kind.READING, "pm", json.dumps(one).encode()) for one in bodies))
    node.drain()
    client = web_app(server).test_client()

    def get(path):
        return client.get(path if "://" in path else f"/v1.1/{path}").json

    first, second, third = get("Observations?$expand=FeatureOfInterest&$orderby=id")["value"]
    own = first["FeatureOfInterest"]
    assert own["feature"] == point and second["FeatureOfInterest"]["name"] == "Pier"
    assert third["FeatureOfInterest"] == get("FeaturesOfInterest")["value"][0]
    assert own == get(own["@iot.selfLink"]) == get(first["FeatureOfInterest@iot.navigationLink"])
    assert [one["result"] for one in get(own["Observations@iot.navigationLink"])["value"]] == [0]
    missing = f"/v1.1/FeaturesOfInterest({2**52 + third['@iot.id']})"
    assert client.get(missing).status_code == 404


@pytest.mark.parametrize("dialect", DIALECTS)
def test_filters_and_the_list_go_by_a_readings_own_place(dialect, tmp_path, request, monkeypatch):
    def send(first, *features):
        for n, feature in enumerate(features, first):
            own = {"FeatureOfInterest": {"name": f"Stop {n}", "feature": feature}}
            body = observation(n, n) | (own if feature else {})
            node.capture(Record(Kind.READING, "bus", json.dumps(body).encode()))
        node.drain()

    def listed(path, key):
        found = []
        while path:
            page = client.get(path if "://" in path else f"/v1.1/{path}").json
            found += [each[key] for each in page["value"]]
            path = page.get("@iot.nextLink")
        return found

    server = store_on(dialect, tmp_path, request)
    node, client = server.enrol("pi"), web_app(server).test_client()
    node.capture(described("bus", name="Bus", latitude=48.5, longitude=9.5))
    node.capture(described("mast", name="Mast", latitude=1.5, longitude=1.5))
    node.capture(reading(9, 9, series="mast"))
    send(0, None)
    assert listed("FeaturesOfInterest", "name") == ["Bus", "Mast"]
    near, far = ({"type": "Point", "coordinates": at} for at in ([9.1, 48.7, 300], [1.2, 1.2]))
    send(1, near, far, {"type": "Feature", "geometry": far}, {"coordinates": [[1, "a"]]}, 10**400)

    inside = "st_within({}feature, geography'POLYGON((1 1, 2 1, 2 2, 1 2, 1 1))')"
    there = inside.format("FeatureOfInterest/")
    for test, results in {
        there: [2, 3, 9],
        f"not {there}": [0, 1, 4, 5],
        f"{there} and result lt 3": [2],
        f"not ({there} and result gt 2)": [0, 1, 2, 4, 5],
        f"{there} and Datastream/name eq 'Bus'": [2, 3],
        f"{there} and phenomenonTime gt 2023-11-14T22:13:22Z": [3, 9],
        "FeatureOfInterest/id eq 1": [0],
        "FeatureOfInterest/name eq 'Stop 4' or result eq 0": [0, 4],
    }.items():
        assert listed(f"Observations?$top=2&$filter={test}", "result") == results, test
    assert listed(f"Datastreams(1)/Observations?$filter={there}", "result") == [2, 3]
    with monkeypatch.context() as patch:  # as for a bus that has stood in very many places
        patch.setattr(conditions, "MAX_LISTED", 2)
        assert listed("FeaturesOfInterest(1)/Observations", "result") == [0]
    assert listed("FeaturesOfInterest(1)/Observations?$filter=result gt 0", "result") == []
    expanded = listed("FeaturesOfInterest?$expand=Observations", "Observations")
    assert [[one["result"] for one in each] for each in expanded] == [
        [n] for n in (0, 9, 1, 2, 3, 4, 5)
    ]
    names = ["Bus", "Mast", *(f"Stop {n}" for n in range(1, 6))]
    assert listed("FeaturesOfInterest?$top=3", "name") == names
    assert listed("FeaturesOfInterest?$top=3&$orderby=name desc", "name") == names[::-1]
    assert client.get("/v1.1/FeaturesOfInterest?$count=true&$top=0").json["@iot.count"] == 7
    ids = listed(f"FeaturesOfInterest?$filter={inside.format('')}", "@iot.id")
    assert len(ids) == 3
    assert listed(f"FeaturesOfInterest?$filter=id eq {ids[-1]}", "name") == ["Stop 3"]
    assert listed(f"Observations?$filter=FeatureOfInterest/id eq {ids[-1]}", "result") == [3]


def test_the_fields_of_a_position_take_no_card_on_the_front_page(server):
    place = {"FeatureOfInterest": {"feature": {"type": "Point", "coordinates": [9.1, 48.7]}}}
    node, body = server.enrol("bus"), json.dumps(observation(1, 1) | place).encode()
    ids = "7/lat", "7/GPS_Longitude/max", "7/latency"
    node.capture(*(Record(Kind.READING, id, body) for id in ids), reading(1, series="long wave"))
    node.drain()
    page = web_app(server).test_client().get("/").text
    assert sorted(re.findall(r'id="card-(\d+)"', page)) == ["3", "4"]
