"""The HTTP interface, over a real outbox."""

import json
import tracemalloc

import pytest
from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_gateway import config, devices
from pqcity_gateway.app import create_app
from pqcity_node.readings import clock
from support.captured import Captured

TIME = '"phenomenonTime":"2026-01-01T09:00:00.123456789+09:00"'
ONE = "/v1.1/Datastreams(1)/Observations"


@pytest.fixture
def sink(tmp_path):
    (tmp_path / config.FILE).write_text(config.TEMPLATE)
    return Captured(tmp_path)


def client(sink, loopback=True):
    return create_app(sink, devices.Devices(sink.folder, loopback), None).test_client()


@pytest.mark.parametrize(
    ("path", "more", "series"),
    [
        (ONE, "", "1"),
        ("/v1.0/Datastreams('a%2Fb%20c')/Observations/", "", "a/b c"),
        ("/v1.1/MultiDatastreams(1)/Observations", "", "multi-1"),
        ("/v1.1/Observations", ',"Datastream":{"@iot.id":9007199254740993}', "9007199254740993"),
    ],
)
def test_an_observation_is_kept_as_written(sink, path, more, series):
    body = f'{{{TIME},"result":[1e999,0.10,"é"]{more}}}'
    answer = client(sink).post(path, data="\ufeff" + body.replace(",", " ,\r\n"))
    assert answer.status_code == 201
    assert "/Observations('2026-01-01T09:00:00" in answer.location
    assert [(r.series, r.body.decode()) for _, r in sink.records()] == [(series, body)]


def test_posts_with_no_time_stay_apart_and_wait_for_the_clock(sink, monkeypatch):
    post = client(sink).post
    monkeypatch.setattr(clock, "now", lambda: clock.Moment(60, 60))
    for body in ('{"result":1.50}', '{"result":1.50,"phenomenonTime":null}'):
        assert post(ONE, data=body).status_code == 201
    assert sink.backlog() == 0
    monkeypatch.setattr(clock, "now", lambda: clock.Moment(1_772_366_400, 120))
    sink.date_waiting_readings()
    assert len(sink.current()) == 2
    for body in sink.bodies():
        assert b'"result":1.50,"phenomenonTime":"2026-03-01T11:59:00Z"' in body


def test_plain_messages_follow_their_rule_and_a_useless_one_is_counted(sink):
    post = client(sink).post
    assert post("/roof", json={"wind": {"speed": 4.2}}).json == {"readings": 1, "unusable": 0}
    key = devices.add(sink.folder, "a")
    with (sink.folder / config.FILE).open("a") as file:
        file.write('[[post]]\npath = "/well/+"\ndevice = "{2}"\nfields = ["level"]\ntime = "t"')
    assert post("/well/7", json={"level": 1}).status_code == 401
    for path in ("/well/7", "/well/7/", "/"):
        assert post(path, json={"level": 1, "t": 1_772_366_400}, auth=("", key)).status_code == 201
    refused = post("/well/7", json={"depth": 1}, auth=("", key))
    assert refused.status_code == 400 and "no value for 'level'" in refused.json["message"]
    kept = sorted(series for series, _ in sink.results())
    assert kept == ["a/7/level", "a/level", "a/t", "roof/wind.speed"] and sink.summary().lost == 1


def test_data_arrays_answer_for_each_row(sink):
    rows = [["2026-01-01T00:00:00Z", 1], ["yesterday", 2], [None, 3], [None, 4]]
    block = {"components": ["phenomenonTime", "result"], "dataArray": rows}
    blocks = [block | {"Datastream": {"@iot.id": id}} for id in (1, "b")]
    answer = client(sink).post("/v1.1/CreateObservations", json=blocks)
    assert answer.status_code == 201
    assert [link == "error" for link in answer.json] == [False, True, False, False] * 2
    kept = sorted((series, result) for (series, _), result in sink.results().items())
    assert kept == [(series, result) for series in "1b" for result in (1, 3, 4)]


def arrays(components, rows):
    return json.dumps([{"Datastream": {"@iot.id": 1}, "components": components, "dataArray": rows}])


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        (ONE, "", 400, "JSON"),
        (ONE, '{"result": 1', 400, "truncated"),
        (ONE, '[{"result": 1}]', 400, "one Observation"),
        (ONE, b'{"result": "\xe9"}', 400, "UTF-8"),
        (ONE, '{"value": 1}', 400, "result"),
        (ONE, '{"result": 1, "phenomenonTime": 1767225600}', 400, "phenomenonTime"),
        (ONE, '{"result": %s}' % ("[" * 9000 + "]" * 9000), 400, "nested"),
        (ONE, '{"result": "%s"}' % ("x" * 1_100_000), 413, "at most"),
        (ONE, " " * 2_000_000, 413, "limit"),
        ("/v1.1/Observations", '{"result": 1}', 400, "Datastream"),
        ("/v1.1/Observations", '{"result": 1, "Datastream": 4}', 400, "Datastream"),
        (f"/v1.1/Datastreams({'1' * 501})/Observations", '{"result": 1}', 400, "500 characters"),
        ("/v1.1/Things(1)/Observations", '{"result": 1}', 404, "Datastreams"),
        ("/v1.1/CreateObservations", "[1]", 400, "array of"),
        ("/v1.1/CreateObservations", "[{}]", 400, "dataArray"),
        ("/v1.1/CreateObservations", arrays(["result"], [[1], [1, 2]]), 400, "2 values for 1"),
        ("/v1.1/CreateObservations", arrays(["result"], 5), 400, "array of"),
        ("/v1.1/CreateObservations", arrays(["result"], [[1]] * 10_001), 413, "rows"),
        ("/v1.1/CreateObservations", arrays(["x" * 10**5], [[1]] * 999), 413, "8 MB"),
        ("/v1/frames", "x", 404, "does not relay"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_refusal_names_its_cause_and_keeps_nothing(sink, path, body, status, cause):
    answer = client(sink).post(path, data=body)
    assert (answer.status_code, sink.backlog()) == (status, 0)
    assert cause in answer.json["message"]


def test_a_full_outbox_gives_no_201(sink):
    sink.config.outbox = structs.replace(sink.config.outbox, max_mb=0.001)
    answer = client(sink).post(ONE, json={"result": 1})
    assert (answer.status_code, answer.headers["Retry-After"], sink.backlog()) == (503, "60", 0)


def test_without_a_key_only_programs_on_loopback_may_post(sink):
    assert client(sink, loopback=False).post(ONE, json={"result": 1}).status_code == 401
    from_page = client(sink).post(ONE, json={"result": 1}, headers={"Origin": "http://a.example"})
    assert (from_page.status_code, sink.backlog()) == (403, 0)


@pytest.mark.parametrize("loopback", [True, False])
def test_keys_count_at_once_and_keep_devices_apart(sink, loopback):
    path, post = sink.folder / config.FILE, client(sink, loopback).post

    def status(**how):
        return post(ONE, data=f'{{{TIME},"result":1}}', **how).status_code

    a, b = devices.add(sink.folder, "a"), devices.add(sink.folder, "b")
    assert a not in path.read_text()
    assert [status(), status(auth=("a", "")), status(auth=("a", "é" + a))] == [401] * 3
    assert status(headers={"Authorization": f"Bearer {a}"}) == status(auth=("a", b)) == 201
    assert {series for series, _ in sink.results()} == {"a/1", "b/1"}
    with pytest.raises(PqcityError, match="has a key"):
        devices.add(sink.folder, "a")

    path.write_text("[[half an edit")
    assert [status(), status(auth=("", a))] == [401, 201]
    path.write_text("")
    assert [status(), status(auth=("", a))] == [401, 401]


@pytest.mark.parametrize("key", ["@iot.id", "id"])
@pytest.mark.parametrize("ids", [[*range(10)] * 2, ["well-3"] * 20])
@pytest.mark.parametrize("timed", [True, False])
def test_a_devices_id_that_starts_over_or_is_its_name_replaces_nothing(sink, key, ids, timed):
    post = client(sink).post
    for number, id in enumerate(ids):
        time = {"phenomenonTime": clock.iso(1_772_366_400 + number)} if timed else {}
        for _ in range(1 + timed):  # with a retry
            assert post(ONE, json={key: id, "result": number} | time).status_code == 201
    assert sorted(sink.results().values()) == list(range(20))


@pytest.mark.system
def test_the_largest_message_takes_little_memory(sink):
    post, body = client(sink).post, json.dumps({f"f{n}": n + 0.5 for n in range(10_000)})
    tracemalloc.start()
    answer = post("/meter", data=body)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert answer.json["readings"] == sink.backlog() == len(sink.series()) == 10_000
    assert peak < 4_500_000


def test_a_form_comes_by_get_or_post_with_the_key_as_its_password(sink):
    key, web = devices.add(sink.folder, "roof"), client(sink, loopback=False)
    assert web.get(f"/up.php?ID=7&PASSWORD={key}&a=1").status_code == 200
    assert web.post("/up", data={"PASSWORD": key, "b": "2"}).status_code == 201
    assert web.post(f"/up?key={key}", data={"PASSKEY": "0A1B", "c": "3"}).status_code == 201
    parts = {"data": {"key": key, "d": "4"}, "content_type": "multipart/form-data"}
    assert web.post("/up", **parts).status_code == 201
    assert web.get("/up?PASSWORD=wrong&a=9").status_code == 401
    assert web.get(f"/upID=7&PASSWORD={key}&a=1?x=1").status_code == 400
    assert web.post(f"/token={key}?key={key}", data=f'{{"secret": "{key}"').status_code == 400
    observation = {"result": 5, "parameters": {"apiKey": key}}
    assert web.post(ONE, json=observation, auth=("", key)).status_code == 201
    assert sorted(sink.results().values()) == [1, 2, 3, 4, 5, 7]
    assert key not in repr((sink.records(), sink.cursor("\tunusable http")))


def test_no_web_page_or_mere_look_stores_a_reading(sink):
    web = client(sink)
    for headers in ({"Sec-Fetch-Site": "cross-site"}, {"Referer": "http://a.example/"}):
        assert web.get("/roof?a=1", headers=headers).status_code == 403
    assert web.head("/roof?a=1").status_code == web.get("/favicon.ico").status_code == 404
    assert (sink.backlog(), sink.summary().lost) == (0, 0)
