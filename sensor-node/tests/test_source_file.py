"""Saved responses, in every shape and as people save them."""

import json
import subprocess
import sys
from contextlib import closing
from datetime import UTC, date, datetime
from io import BytesIO
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from pqcity_core.errors import PqcityError
from pqcity_core.observation import interpret
from pqcity_node.inputs.sensorthings import SensorThingsInput
from pqcity_node.inputs.sensorthings.entities import Reader
from pqcity_node.readings import jsontext
from support.captured import Captured, until

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
A = '{"@iot.id":1,"phenomenonTime":"2026-01-01T00:00:00Z","result":"é }, {"}'
B = '{"@iot.id":2,"phenomenonTime":"2026-01-01T00:00:00Z","result":null}'
PAGE = f'{{"@iot.count": 2,\n "value": [\n  {A},\n  {B}\n ]\n}}\n'


@pytest.fixture
def sink(tmp_path):
    return Captured(tmp_path)


@pytest.fixture
def read(sink):
    def read(content, name="saved.json", **settings):
        (sink.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        sink.once(name, **settings)
        return [body.decode() for body in sink.bodies()]

    return read


def sample(name):
    if not (SAMPLES / name).exists():
        pytest.skip("the samples are not here")
    return SAMPLES / name


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("toronto-observations.json", 100),
        ("examind-mixed-results.json", 271),
        ("examind-dataarray.json", 54),
        ("examind-multidatastream.json", 28),
        ("examind-expand.json", 1),
    ],
)
def test_samples(sink, name, count):
    sink.once(sample(name), since="1h")
    exactly = {"parse_float": str, "parse_int": str}
    saved = json.loads(sample(name).read_bytes(), **exactly)
    rows = saved.get("value", [saved])
    if "dataArray" in rows[0]:
        rows = [dict(zip(b["components"], r, strict=True)) for b in rows for r in b["dataArray"]]
    assert [json.loads(body, **exactly) for body in sink.bodies()] == rows
    assert len(sink.current()) == count


def test_an_expanded_sample_describes_its_series(sink):
    sink.once(sample("examind-expand.json"))
    (info,) = sink.series().values()
    assert (info["property"], info["unit"], round(info["latitude"])) == ("Depth", "m", 42)


@pytest.mark.parametrize("name", ["toronto-datastreams.json", "tamba-things.json"])
def test_samples_without_observations_say_so(sink, name):
    with pytest.raises(PqcityError, match=r"no observations, only 10\d Datastreams"):
        sink.once(sample(name))
    assert sink.ready(1, flush=True) == []


def test_a_city_that_strays_from_the_standard(read, sink):
    things = json.loads(sample("tamba-things.json").read_bytes())
    things[0]["Datastreams"][0]["Observations"] = [json.loads(A)]
    read(json.dumps(things))
    assert sink.series()["1"] == {
        "name": "柏原自治会館_平均風速",
        "unit": "m/s",
        "latitude": 35.129368,
        "longitude": 135.079926,
    }


@pytest.mark.parametrize(
    ("text", "series"),
    [
        (PAGE, ""),
        (f"[{A},{B}]", ""),
        (f"{A}\n\n{B}", ""),
        (f'{{"value":[{A}]}}\n{{"value":[{B}]}}', ""),
        (f'[{{"value":[{A}]}},{{"value":[{B}]}}]', ""),
        (f'{{"Observations":[{A},{B}],"@iot.id":"a/b","name":"n"}}', "a/b"),
        (f'{{"@iot.id":7,"feature":{{}},"Observations":[{A},{B}]}}', ""),
        (f'{{"MultiDatastreams":[{{"@iot.id":7,"Observations":[{A},{B}]}}]}}', "multi-7"),
        (
            '{"value":[{"@iot.id":3,"Things":[{"properties":{"result":0},"Datastreams":[{'
            f'"phenomenonTime":null,"Observations":{{"value":[{A},{B}]}},"@iot.id":7}}]}}]}}]}}',
            "7",
        ),
        (
            '{"value":[{"dataArray":[[1,"2026-01-01T00:00:00Z","é }, {"],'
            '[2,"2026-01-01T00:00:00Z",null]],"components":["@iot.id","phenomenonTime","result"],'
            '"Datastream@iot.navigationLink":"http://a/v1.0/Datastreams(\'x\')"}]}',
            "x",
        ),
    ],
)
@pytest.mark.parametrize("window", [100, jsontext.WINDOW])
def test_shapes(read, sink, text, series, window, monkeypatch):
    monkeypatch.setattr(jsontext, "WINDOW", window)
    assert read(text) == [A, B]
    assert {record.series for _, record in sink.records()} == {series}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_saved_on_windows(read, encoding):
    read(PAGE)
    assert read(PAGE.replace("\n", "\r\n").encode(encoding), "windows.json") == [A, B]


def test_tokens_are_kept_as_written(read):
    tokens = ["1e999", "-0.0", "0.1234567890123456789012345", "1E+2", "9" * 5000, "NaN"]
    tokens += [r'"\u00e9\/ \\"', r'"\ud800"', '{"a":1,"a":2}']
    time = '"2026-01-01T09:00:00.123456789+09:00/2026-01-01T10:00:00"'
    rows = [
        f'{{"@iot.id":{2**53 + n},"phenomenonTime":{time},"result":{token}}}'
        for n, token in enumerate(tokens)
    ]
    assert read(f"[{','.join(rows)}]".replace('":', '" :\t')) == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no observations"),
        ('{"value": []}', "no observations"),
        (PAGE[:-20], "cut short"),
        (f"[{A},\n{B[:-5]}oops}}]", r"from line 2"),
        (PAGE.replace("},\n", "}\n"), r"',' is missing \(from line 4"),
        ("<html>", "'<html>' is not valid JSON"),
        (f"```json\n{PAGE}```", "'```json' is not valid JSON"),
        ("time,result\n2026-01-01,4\n", "not SensorThings JSON"),
        ('{"components":["result"],"dataArray":[[1,2]]}', "2 values for 1 components"),
        ("[" * 5000 + "]" * 5000, "nested over 64"),
        (PAGE.encode("cp1252"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_are_named(read, content, cause):
    with pytest.raises(PqcityError, match=cause):
        read(content)


@pytest.mark.parametrize(
    "id", ["0", "-0", "7", "1.0", "9" * 600, '""', '"\\u00e9"', '"\\u0000"', "null", "[1]", "true"]
)
def test_the_node_knows_a_reading_as_the_server_does(id):
    times = ['"2026-01-01 00:00+01:00"', '"soon"', "null", "5"]
    for time, result in product(times, ["1", "[" * 70 + "]" * 70]):
        body = f'{{"@iot.id":{id},"phenomenonTime":{time},"result":{result}}}'.encode()
        with closing(Reader(strict=True)) as reader:
            (item,) = reader.read([Raw(body)])
        assert (item.record.body, item.key, item.time) == (body, *interpret(body)[:2])


@pytest.mark.parametrize(
    ("coordinates", "latitude"), [(["4.5", "52"], 52), ([[[4, 52]]], 52), ([155e3, 463e3], None)]
)
def test_coordinates_count_only_in_degrees(read, sink, coordinates, latitude):
    stream = {"@iot.id": 1, "name": "n", "observedArea": {"coordinates": coordinates}}
    read(json.dumps(json.loads(A) | {"Datastream": stream}))
    assert sink.series()["1"].get("latitude") == latitude


def test_a_missing_file(tmp_path):
    with pytest.raises(PqcityError, match=r"No such file.*https://"):
        SensorThingsInput(url="city.example/v1.1").open(tmp_path).check()


@pytest.mark.parametrize("form", ['{"value":[%s]}', "%s"])
def test_poison_holds_up_nothing(read, sink, form):
    results = list(map(str, range(9000)))
    results[5], results[4000] = '"' + '\\"[' * 1_700_000 + '"', "[" * 9000 + "]" * 9000
    rows = [f'{{"@iot.id":{n},"result":{result}}}' for n, result in enumerate(results)]
    assert read(form % ("," if "[" in form else "\n").join(rows)) == rows[:5] + rows[6:]
    assert sink.summary().quarantined == 1


def test_a_file_that_is_copied_edited_or_moved_stays_one_source(read, sink):
    read(PAGE)
    read(PAGE, "copy.json")
    read(PAGE.replace("null", "5"), "copy.json")
    read(PAGE.replace("null", "5"), "moved.json")
    assert len(read(PAGE)) == 4
    assert len(sink.current()) == 2
    assert sink.results()["", "2"] is None


@pytest.mark.parametrize(
    ("hosts", "count"), [(["a", "b"], 2), (["localhost", "localhost"], 2), (["a", "u:p@A:80"], 1)]
)
def test_ids_collide_only_within_a_service(read, sink, hosts, count):
    for n, host in enumerate(hosts):
        link = f"http://{host}/v1.{n}/Observations(1)"
        read(json.dumps({"@iot.id": 1, "@iot.selfLink": link, "result": n}), f"{n}.json")
    assert len(sink.current()) == count


def test_rows_with_no_id_and_one_time_are_all_kept(read, sink):
    rows = "\n".join(f'{{"phenomenonTime":"2026-01-01T00:00:00Z","result":{n}}}' for n in "1213")
    read(rows)
    assert len(read(rows)) == 3
    assert {key[0]: result for key, result in sink.results().items()} == {"": 1, "#2": 2, "#3": 3}


def test_a_running_node_reads_a_file_again_when_it_changes(sink):
    path = sink.folder / "log.jsonl"
    with sink.running(path, interval=0.01):
        until(sink.errors)
        path.write_text(A)
        until(lambda: sink.backlog() == 1)
        path.write_text(f"{A}\n{B}")
        until(lambda: sink.backlog() == 2 and not sink.errors())


def test_a_node_loads_requests_only_for_http():
    code = "import sys, pqcity_node.service; sys.exit('requests' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


VALUES = st.recursive(
    st.none() | st.integers() | st.text('\\"[]{},: é'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('\\"}'), inner),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(VALUES, max_size=8), st.integers(16, 200), st.sampled_from([None, 1]))
def test_splitting_agrees_with_a_json_parser_at_any_window(values, window, indent):
    def span(text):
        return jsontext.Span(BytesIO(text.encode()), 0, len(text))

    padded = [["\\" * 511, "x" * window, value] for value in values] + values
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsontext, "WINDOW", window)
        array = jsontext.elements(span(json.dumps(padded, indent=indent)))
        lines = jsontext.documents(span("\n".join(json.dumps(v, indent=indent) for v in padded)))
        assert [json.loads(bytes(value)) for value in array] == padded
        assert [json.loads(bytes(value)) for value in lines] == padded


@pytest.mark.parametrize(
    ("since", "start"),
    [
        (None, 96_400),
        ("90 min", 94_600),
        ("1970-01-02", 86_400),
        (date(1970, 1, 2), 86_400),
        ("1970-01-02T01:00:00+01:00", 86_400),
        (datetime(1970, 1, 2, tzinfo=UTC), 86_400),
    ],
)
def test_since(since, start):
    assert SensorThingsInput(url="a.json", since=since).start(100_000) == start


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"since": "2026-01-01T00:00"}, "no time zone"),
        ({"since": "01/02/2026"}, "since cannot be"),
        ({"since": 5}, "since cannot be"),
        ({"interval": 0}, "interval must be"),
        ({"look_back": "soon"}, "look_back must be"),
        ({"url": "mqtt://a"}, "must start with http"),
        ({"url": "http://a:port"}, "valid port"),
        ({"username": "ann"}, "go together"),
        ({"client_id": "a"}, "needs all"),
    ],
)
def test_a_wrong_setting_is_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        SensorThingsInput(**{"url": "http://a"} | settings)


@pytest.mark.parametrize("space", [b" ", b"\t", b"\r", b"\n"])
def test_each_kind_of_white_space_between_tokens_is_dropped(space):
    with closing(Reader(strict=True)) as reader:
        (item,) = reader.read([Raw(b'{"@iot.id":1,%b"result":2}' % space)])
    assert item.record.body == b'{"@iot.id":1,"result":2}'
