"""A store with awkward content, and the web port over it."""

import html
import json
import math
import re
import time
from contextlib import contextmanager
from threading import Thread

import pytest
from jinja2 import MemcachedBytecodeCache
from werkzeug.serving import make_server

from pqcity_core.protocol.records import Kind, Record
from pqcity_server.control import moves
from pqcity_server.evidence.asking import Prover
from pqcity_server.publish.web import app, shared_survey

from .simulator import reading

START = 1_700_000_000  # 2023-11-14T22:13:20Z
HOSTILE = "=1+1\"'><script>document.title='run'</script><img src=x>{{7*7}}'); DROP TABLE node;--%s?"
RESULTS = [
    "0.10000000000000000555111512312578270211815834045410156250",
    "1e999",
    "-12.50",
    "123456789012345678901234567890",
    '"NaN"',
    "\"=cmd|' /C calc'!A0\"",
    '"-2+3"',
    '{"a":[1.0,null]}',
    "true",
    "null",
]
UNINTERPRETED = [
    b"not JSON\nat all",
    b'{"@iot.id":"nan","result":NaN}',
    b'{"@iot.id":"timeless","result":4}',
    b'{"@iot.id":"yesterday","phenomenonTime":"yesterday","result":4}',
    b'{"result":' + b"[" * 5000 + b"]" * 5000 + b"}",
    b"[1,\n2]",
    b"",
]


class _Memory(dict):
    def set(self, key, value):
        self[key] = value


_COMPILED = MemcachedBytecodeCache(_Memory())  # so that each test need not compile the templates


def described(series, **info):
    return Record(Kind.SERIES, series, json.dumps(info).encode())


def written(series, id, when, result, more=""):
    text = f'{{"@iot.id":{id},"phenomenonTime":"{when}","result":{result}{more}}}'
    return Record(Kind.READING, series, text.encode())


def fill(server):
    """Datastreams 1 (air) and 2 (noise) have 150 and 100 readings, tied in time and sent out of
    order. Datastream 3 has a hostile name, a reading for each of `RESULTS`, and `UNINTERPRETED`.
    """
    server.configure('series = [{node = "pi-01", district = "Old town"}]')
    one, two = server.enrol("pi-01"), server.enrol("pi-02", kem="ML-KEM-768")
    place = {"latitude": 48.78, "longitude": 9.18}
    one.capture(
        described("air", name="Market square", property="Temperature", unit="°C", **place),
        described("noise", name="Ring road", property="Noise", unit="dB"),
        *(reading(n, n % 40 - 10, START + n * 37 % 50 * 1800, "air") for n in range(150)),
        *(reading(n, 40 + n % 7, START + n * 3600.25, "noise") for n in range(100)),
    )
    one.drain()
    two.capture(
        described("odd", name=HOSTILE, property=HOSTILE, unit=HOSTILE),
        *(written("odd", n, f"2023-11-15T01:00:0{n}+01:00", r) for n, r in enumerate(RESULTS)),
        *(Record(Kind.READING, "odd", text) for text in [*UNINTERPRETED, b"\xff\0"]),
    )
    two.drain()
    return one, two


def hourly(node, series, hours_ago, name):
    now = time.time()
    readings = (reading(n, n % 9, now - n * 3600, series) for n in hours_ago)
    node.capture(described(series, name=name, property="Level", unit="m"), *readings)
    node.drain()


def web_app(server, healthy=True, prove=None, settings=None):
    parts = app.Server(
        server.folder,
        settings=lambda: settings or server.authority.config,
        healthy=lambda: healthy,
        prove=prove or Prover(server.folder).of_range,
        progress=lambda db: moves.progress(server.authority, db),
        invited=lambda: server.authority.invited(),
        secret="secret",
        is_labelled=lambda: server.ingest.upkeep.is_labelled(),
    )
    made = app.create(parts)
    made.jinja_env.bytecode_cache = _COMPILED
    return made


@pytest.fixture(scope="module")
def always_fresh():
    """Every page then surveys the city anew, however busy the machine is."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shared_survey, "REST", 0)
        patch.setattr(shared_survey, "QUICK_SECONDS", math.inf)
        yield


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def chart_of(client, path):
    """What the browser is given to draw."""
    return json.loads(re.search("data-chart='(.*?)'", client.get(path).text)[1])


def parts(client, path, tag="tr", id=""):
    """The text of each element of the page that has this tag, and an id that starts with `id`."""
    answer = client.get(path)
    assert answer.status_code == 200, answer.text
    found = re.findall(rf'<{tag}\b[^>]* id="{id}.*?</{tag}>', answer.text, re.S)
    return [text_of(each) for each in found]


def link(client, path, text):
    href = re.search(f'href="([^"#]*)[^"]*">{text}', client.get(path).text)
    return href and html.unescape(href[1])


@contextmanager
def served(server):
    """Gives the address."""
    listener = make_server("127.0.0.1", 0, web_app(server), threaded=True)
    Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{listener.port}"
    finally:
        listener.shutdown()
        listener.server_close()
