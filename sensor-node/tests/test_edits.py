"""Edits of `node.toml`, and a new enrolment, beside a running node."""

import json
import os
import re
from contextlib import closing, suppress
from threading import Event

import pytest
import requests

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_node.inputs import threads
from pqcity_node.inputs.base.serial_line import PortInUse, open_port
from pqcity_node.inputs.sensorthings import SensorThingsInput
from pqcity_node.inputs.serial_port import SerialInput
from pqcity_node.inputs.types import parse_sources
from pqcity_node.upkeep import doctor, enrol, status
from pqcity_node.uplink.credentials import LOCK, Credentials
from support.captured import Captured, until
from support.city import free_ports, pqcity, wait_for, write_page
from support.sensors import Bench, in_background, terminal


@pytest.mark.parametrize(
    "edits",
    [
        [{"units": {"n": "m"}}],
        [{"name": "renamed"}],
        [{"port": "alias"}],
        [{"name": "a"}, {"name": "b", "interval": 5}, {"timeout": 60}],
    ],
    ids=["units", "name", "another name of the port", "three at once"],
)
def test_an_edit_of_a_serial_source_loses_no_line(tmp_path, edits):
    def sources(edit):
        return parse_sources([{"type": "serial", "port": "port", "interval": 0.02} | edit])

    def speak():
        """Each write ends in mid-line, and has several whole ones."""
        first = len(sent)
        sent.extend(range(first, first + 3))
        os.write(device, b"".join(b' %d}\n{"n":' % n for n in sent[first:]))

    bench, sent = Bench(tmp_path), []
    (tmp_path / "alias").symlink_to("port")
    with (
        terminal(tmp_path / "port") as device,
        closing(threads.SourceThreads(tmp_path, [], sources({}))) as running,
    ):
        running.start(bench, False, lambda: None, lambda: True)
        until(lambda: os.write(device, b'{"ready": 1}\n') and bench.backlog())
        os.write(device, b'{"n":')
        with in_background(speak):
            for _ in range(2):
                for edit in [*edits, {}]:
                    running.apply(running.plan(sources(edit)))
                before = len(sent)
                until(lambda before=before: bench.latest().get("n", 0) > before)
        until(lambda: bench.latest()["n"] == sent[-1])
        kept = [json.loads(r.body)["result"] for _, r in bench.records() if r.series == "n"]
        assert sorted(kept) == sent and not bench.errors()
        running.apply(running.plan(sources(edits[0])))
        running.apply([])
        until(lambda: not is_locked(tmp_path / "port"))


def is_locked(port):
    with suppress(PortInUse), open_port(port, SerialInput(port="any"), 0):
        return False
    return True


def test_only_edited_sources_restart(tmp_path, monkeypatch):
    events, old_may_end = [], Event()

    class Recorder:
        def __init__(self, settings, folder):
            self.name, self.url = settings.name, settings.url

        def run(self, sink, stop, once):
            events.append(f"start {self.url}")
            stop.wait()
            old_may_end.wait()
            sink.report(self.name, "interrupted")
            events.append(f"stop {self.url}")

    def sources(**urls):
        return parse_sources([{"name": name, "url": url} for name, url in urls.items()])

    monkeypatch.setattr(SensorThingsInput, "open", lambda *arguments: Recorder(*arguments))
    sink = Captured(tmp_path)
    with closing(threads.SourceThreads(tmp_path, [], sources(a="a1", b="b1", c="c1"))) as running:
        running.start(sink, False, lambda: None, lambda: False)
        wait_for(lambda: len(events) == 3)
        with pytest.raises(PqcityError, match="Two sources are called 'a'"):
            running.plan(sources(a="a1") + sources(a="a2"))
        running.apply(running.plan(sources(b="b2", a="a1", d="d1")))
        wait_for(lambda: "start d1" in events)  # though two others are slow to stop
        old_may_end.set()
        wait_for(lambda: len(events) == 7 and not sink.errors())
        assert events.index("stop b1") < events.index("start b2")
        assert "stop c1" in events and "stop a1" not in events


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"url": "a", "intervall": 1}, "'source.intervall'. Did you mean 'interval'"),
        ({"url": "a", "type": "sensorthing"}, "Did you mean 'sensorthings'"),
        ({"url": "a", "typ": "w1"}, "Did you mean 'type'"),
        ({"url": "a", "since": "soon"}, "since cannot be"),
        ({}, "`url`"),
    ],
)
def test_a_wrong_table_is_named(table, cause):
    with pytest.raises(PqcityError, match=re.escape(cause)):
        parse_sources([table])


@pytest.mark.optional
def test_a_running_gateway_follows_edits_and_a_new_enrolment(city):
    folder, (port,) = city.start().enrol("old"), free_ports(1)

    def save(text):
        files.write(folder / "node.toml", f"flush_interval = 0\n{text}".encode())

    def post(result):
        try:
            url = f"http://127.0.0.1:{port}/v1.1/Datastreams(1)/Observations"
            answer = requests.post(url, json={"result": result}, timeout=30)
        except requests.ConnectionError:
            return False
        assert answer.status_code == 201
        return True

    def errors():
        return city.rows("SELECT source_errors FROM nodes WHERE node = 'old'")[0][0] or ""

    save("")
    gateway = city.spawn("gateway", "run", "--dir", folder, "--http-port", port, log="gateway")
    wait_for(lambda: post(1))
    save("[[source]]\nurll = 'page.json'")
    wait_for(lambda: "Did you mean 'url'" in errors())
    save(f"[[source]]\nurl = {json.dumps(str(write_page(city.root / 'page.json', range(3))))}")
    wait_for(lambda: city.count() == 4 and not status.report(folder).heartbeat.source_errors)

    save("")
    pqcity("gateway", "enroll", "--again", "--dir", folder, city.invite("new").text())
    wait_for(lambda: post(2))
    query = "SELECT value FROM readings WHERE node = 'new'"
    assert wait_for(lambda: city.rows(query)) == [(2,)]
    assert gateway.poll() is None and "Traceback" not in city.log("gateway")


def test_a_node_that_does_not_make_way_keeps_its_files(server, monkeypatch):
    folder = server.enrol("old").folder
    monkeypatch.setattr(enrol, "STOP_SECONDS", 0)
    with files.lock(folder / LOCK), pytest.raises(PqcityError, match="does not make way"):
        server.enrol("new", folder)
    assert Credentials(folder).membership.node == "old" and (folder / "outbox.db").exists()


def test_the_doctor_fails_on_an_outbox_that_cannot_be_written(server, monkeypatch):
    folder = server.enrol("pi").folder
    (folder / "outbox.db").chmod(0o400)
    if os.geteuid() == 0:
        os.chown(folder, 999, 999)
    monkeypatch.setattr(doctor, "_uplink", lambda *_: [])
    (failure,) = [one for one in doctor.examine(folder, "node", list) if one.verdict == "FAIL"]
    assert failure.subject == "outbox" and "read-only" in failure.text
