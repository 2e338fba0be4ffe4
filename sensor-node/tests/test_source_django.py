"""Polling a real server: django-ogc-sensorthings."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from pqcity_node.inputs.sensorthings import SensorThingsInput, client
from support.captured import Captured

pytestmark = pytest.mark.system

SCRIPT = Path(__file__).parents[2] / "tests" / "support" / "django_service.py"


class Django:
    def __init__(self, process):
        self.process, self.expected, self.streams = process, {}, {}
        self.url = process.stdout.readline().strip()

    def put(self, stream, seconds_ago, result):
        print(stream, int(time.time()) - seconds_ago, result, file=self.process.stdin, flush=True)
        self.streams[stream], id = self.process.stdout.readline().split()
        self.expected[self.streams[stream], id] = result

    def of(self, streams):
        ids = [self.streams[stream] for stream in streams]
        return {key: result for key, result in self.expected.items() if key[0] in ids}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", (0,))


@pytest.fixture(scope="module")
def django(tmp_path_factory):
    command = [sys.executable, "-P", SCRIPT, tmp_path_factory.mktemp("django")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        django = Django(process)
        for n in range(200):
            django.put("aaabc"[n % 5], 600 * (n * 7 % 40), n)
        yield django


def test_the_whole_service_with_a_late_row(django, tmp_path):
    sink = Captured(tmp_path)
    assert SensorThingsInput(url=django.url).open(tmp_path).check().endswith("paged by id")
    sink.once(django.url, since="all")
    assert sink.results() == django.expected
    django.put("a", 29 * 3600, -1)
    sink.once(django.url, since="all")
    assert sink.results() == django.expected
    assert len(sink.records()) == 201
    assert sink.series()[django.streams["b"]] == {
        "name": "b",
        "property": "temperature",
        "unit": "°C",
        "latitude": 43.7,
        "longitude": -79.4,
    }


@pytest.mark.parametrize("choice", ["url", "list", "filter"])
def test_some_datastreams(django, tmp_path, choice):
    sink, (a, b, _) = Captured(tmp_path), django.streams.values()
    if choice == "url":
        sink.once(f"{django.url}/Datastreams('{a}')", since="all")
    elif choice == "list":
        sink.once(django.url, since="all", datastreams=[a, b])
    else:
        sink.once(django.url, since="all", filter="name eq 'a'")
    assert sink.results() == django.of("ab" if choice == "list" else "a")
    assert len(sink.records()) == len(sink.results())
    assert sink.series()[a]["unit"] == "°C"
