"""Readings that bring their own place, as those of a sensor on a bus do."""

import json

from pqcity_core.protocol.records import Kind, Record
from support.web import web_app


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
