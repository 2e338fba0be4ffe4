"""Forwarding to real InfluxDB, Mosquitto and SensorThings servers."""

import json
import os
import signal
import socket
import time
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import unquote

import pytest
import requests

from pqcity_broker import tls
from pqcity_core.tabular import timestamp
from pqcity_server.store import cursors, open_store
from support.city import alive, children, prepend, wait_for, write_page
from support.mqtt_peer import Peer
from support.overlays import mark, set_sections, unmark
from support.simulator import reading
from support.targets import Broker, Django, Endless, Hook, InfluxDb, forward, inline, pump
from support.web import HOSTILE, described, written

pytestmark = pytest.mark.system
ODD = "a/+#,= \"'é%41\n\\"


def fill(server):
    node = server.enrol("pi")
    node.capture(
        described("1", name=HOSTILE + "\\", unit="°C", latitude=52.5, longitude=13.4),
        *(reading(1, 10), reading(2, 20, series=HOSTILE), reading(3, 30, series=ODD)),
        written("1", 4, "2024-01-01T00:00:00Z/2024-01-01T01:00:00Z", 40),
        written("1", 5, "2024-01-02T00:00:00.5Z", 50),
        written("1", 6, "9999-01-01T00:00:00Z", '"NaN"'),  # which no target but MQTT can hold
        reading(7, 70),
    )
    node.drain()
    node.capture(reading(1, 11))
    node.drain()


def test_influxdb(server, tmp_path):
    with closing(InfluxDb(tmp_path / "influx")) as influx:
        server.configure(forward(type="influx", url=f"{influx.url}/write?db=city"))
        fill(server)
        assert pump(server, tries=1).error == "Connection refused"
        influx.start()
        assert pump(server, tries=1).error == "HTTP 404 Not Found"
        influx.query("CREATE DATABASE city")
        assert pump(server)[2:6] == (7, 1, 0, "")
        points = influx.query("SELECT * FROM readings")
        assert [each["value"] for each in points] == [11, 20, 30, 70, 40, 50]
        assert [unquote(each["series"]) for each in points[:3]] == ["1", HOSTILE, ODD]
        assert (points[0]["name"], points[0]["unit"]) == (HOSTILE + "\\", "°C")
        assert points[-1]["time"] == 1_704_153_600_500_000_000

        influx.query("ALTER RETENTION POLICY autogen ON city DURATION 8d")
        influx.query("DROP SERIES FROM readings")
        server.db.change("UPDATE forward SET position = 0, sent = 0, refused = 0")
        assert pump(server, tries=3)[2:5] == (0, 0, 0)
        server.nodes[-1].capture(written("1", 8, timestamp(time.time()), 80))
        server.nodes[-1].drain()
        assert pump(server)[2:6] == (1, 8, 0, "")


@pytest.mark.parametrize("path", ["/write?db=city", "/write?db=city&rp=other&precision=s"])
def test_influxdb_loses_a_withdrawn_value_and_no_other_point(server, tmp_path, path):
    def values(where, policy="other" if "rp=" in path else "autogen"):
        points = influx.query(f"SELECT * FROM {policy}.readings WHERE {where}")
        return [each["value"] for each in points]

    def write(policy, line):
        requests.post(f"{influx.url}/write?db=city&rp={policy}", line, timeout=30)

    with closing(InfluxDb(tmp_path / "influx")) as influx:
        influx.start().query("CREATE DATABASE city")
        for policy in "other", "means":
            influx.query(f"CREATE RETENTION POLICY {policy} ON city DURATION INF REPLICATION 1")
        server.configure(forward(type="influx", url=influx.url + path))
        for name in "pi", "next":
            node = server.enrol(name)
            node.capture(*(reading(n, n) for n in range(1, 6)), reading(9, 9, series=ODD))
            node.drain()
        pump(server)
        own, tags = "other" if "rp=" in path else "autogen", "node=pi,series=1,source=test"
        write(own, f"readings,{tags} value=21 1700000001999999999")
        write(own, f"readings,{tags} value=22 1700000002000000001")
        write(own, f"readings,{tags},copy=yes value=30 1700000003000000000")
        write("means", f"readings,{tags} value=40 1700000004000000000")
        mark(server, "pi", 1_700_000_002, None, "wasp")
        node.capture(reading(1, "broken"))
        node.drain()
        assert pump(server)[3:6] == (0, 0, "")
        # The points at 3 and 4 keep their values, since a delete would take their twins too.
        assert values("node = 'pi' AND has_value = false") == [None, 3, 4, None, None]
        assert values("node = 'pi' AND value > 20") == [21, 22, 30]
        assert values("node = 'pi'", "means") == [40]
        assert values("node = 'pi' AND has_value = true") == [1]
        assert values("node = 'next'") == [None, 2, 3, 4, 5, 9]


@pytest.mark.parametrize(("rights", "left"), [("ALL", None), ("WRITE", 20)])
def test_influxdb_takes_a_mark_with_any_right_to_write(server, tmp_path, rights, left):
    with closing(InfluxDb(tmp_path / "influx")) as influx:
        influx.start().query("CREATE DATABASE city")
        influx.query("CREATE USER boss WITH PASSWORD 'boss' WITH ALL PRIVILEGES")
        influx.query("CREATE USER me WITH PASSWORD 'mine'")
        influx.query(f"GRANT {rights} ON city TO me")
        influx.close()
        influx.http = "auth-enabled = true\n"
        url = f"{influx.start().url}/write?db=city&u=me&p=mine"
        server.configure(forward(type="influx", url=url))
        (node := server.enrol("pi")).capture(reading(1, 10), reading(2, 20))
        node.drain()
        pump(server)
        mark(server, "pi", 1_700_000_002, None, "wasp")
        assert pump(server)[2:6] == (3, 0, 0, "")
        asked = {"db": "city", "q": "SELECT has_value, value FROM readings"}
        answer = requests.get(f"{influx.url}/query", asked, auth=("boss", "boss"), timeout=30)
        rows = answer.json()["results"][0]["series"][0]["values"]
        assert [row[1:] for row in rows] == [[True, 10], [False, left]]


def test_influxdb_loses_nothing_while_the_url_lacks_its_s(server, tmp_path):
    with closing(InfluxDb(tmp_path / "influx")) as influx:
        certificate, key = tls.certificate(tmp_path)
        influx.http = (
            f'https-enabled = true\nhttps-certificate = "{certificate}"\n'
            f'https-private-key = "{key}"\n'
        )
        server.configure(forward(type="influx", url=f"{influx.start().url}/write?db=city"))
        fill(server)
        report = pump(server, tries=3)
        assert (report.refused, report.waiting) == (0, 8) and "may need https://" in report.error


def test_forwarding_and_notices_hang_up_on_an_answer_that_never_ends(city, tmp_path):
    with ExitStack() as stack:
        target, recipient = (
            stack.enter_context(closing(Endless(b"HTTP/1.1 200 OK\r\n\r\n", b" "))) for _ in "ab"
        )
        prepend(city.toml, forward(type="webhook", url=f"http://{target.address}"))
        prepend(city.toml, f'notify = ["json://{recipient.address}"]')
        city.deliver(city.start().enrol("pi"), write_page(tmp_path / "page.json", range(1)))
        city.command("backup", tmp_path / "no folder" / "file", check=False)  # for a notice
        wait_for(lambda: target.hung_up and recipient.hung_up, 120)
        wait_for(lambda: city.rows("SELECT error FROM forward") == [("no answer in time",)])


def test_mosquitto(server, tmp_path):
    with closing(Broker(tmp_path / "broker")) as broker:
        rules = "topic readwrite city/#\ntopic deny city/pi/test/secret\n"
        (broker.folder / "acl").write_text(rules)
        broker.settings += f"acl_file {broker.folder}/acl\nmax_packet_size 2000\n"
        peer, topics = Peer(broker.start().port), []
        peer.client.on_message = lambda *got: topics.append((got[2].topic, got[2].payload))
        peer.subscribe("city/pi/test/+")
        server.configure(forward(type="mqtt", url=f"mqtt://127.0.0.1:{broker.port}/city"))
        node = server.enrol("large")
        node.capture(reading(1, "x" * 2000))
        node.drain()
        fill(server)
        server.nodes[-1].capture(reading(8, series="secret"), reading(9, 90))
        server.nodes[-1].drain()
        report = pump(server)
        assert report[2:6] == (9, 2, 0, "") and report.refusal.endswith("Not authorized")
        wait_for(lambda: peer.dropped() or len(topics) == 9)
        lines = [json.loads(payload) for _, payload in topics]
        assert [line["value"] for line in lines] == [10, 20, 30, 40, 50, None, 70, 11, 90]
        assert [unquote(t.split("/")[3]) for t, _ in topics] == [each["series"] for each in lines]


def test_sensorthings(server, tmp_path):
    with closing(Django(tmp_path / "django").start()) as django:
        server.configure(forward(type="sensorthings", url=f"{django.url}/v1.1/"))
        fill(server)
        for _ in range(2):  # the second time round must add nothing
            server.db.change("UPDATE forward SET position = 0, sent = 0, refused = 0")
            assert pump(server)[2:6] == (7, 1, 0, "")
            results = [each["result"] for each in django.all("Observations")]
            assert sorted(results) == [11, 20, 30, 40, 50, 70]
            streams = django.all("Datastreams")
            assert [each["properties"]["series"] for each in streams] == ["1", HOSTILE, ODD]
        assert streams[0]["unitOfMeasurement"]["symbol"] == "°C"
        assert django.all("Locations")[-1]["location"]["coordinates"] == [13.4, 52.5]


def forwarders(city):
    commands = {pid: Path(f"/proc/{pid}/cmdline") for pid in children(city.server.pid)}
    return [
        pid
        for pid, file in commands.items()
        if alive(pid) and b"publish.forward" in file.read_bytes()
    ]


def test_every_reading_arrives_through_kills_and_outages(city, tmp_path):
    def reports():
        with open_store(city.folder, read_only=True) as db:
            return {each.name: each for each in cursors.reports(db, 0)}

    def deliver(ids):
        city.deliver(node, write_page(tmp_path / "page.json", ids))

    def received():
        while not peer.dropped() and peer.messages:
            ids.update(json.loads(peer.messages.pop())["id"] for _ in range(len(peer.messages)))
        return len(ids)

    with ExitStack() as stack:
        hook = stack.enter_context(closing(Hook()))
        hung = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        influx, broker, django = programs = [
            stack.enter_context(closing(kind(tmp_path / kind.__name__))).start()
            for kind in (InfluxDb, Broker, Django)
        ]
        influx.query("CREATE DATABASE city")
        peer, ids = Peer(broker.port), set()
        peer.subscribe("pqcity/readings/#")
        node = city.start().enrol("pi")
        deliver(range(20))
        assert not forwarders(city)
        targets = {
            "hung": ("webhook", f"http://127.0.0.1:{hung.getsockname()[1]}/s3cret"),
            "hook": ("webhook", hook.url),
            "influx": ("influx", f"{influx.url}/write?db=city&u=me&p=s3cret"),
            "mqtt": ("mqtt", f"mqtt://me:s3cret@127.0.0.1:{broker.port}"),
            "things": ("sensorthings", f"{django.url}/v1.1?key=s3cret"),
        }
        tables = [inline({"name": n, "type": t, "url": url}) for n, (t, url) in targets.items()]
        before = city.toml.read_text()
        prepend(city.toml, f"forward = [{', '.join(tables)}]")
        wait_for(lambda: received() == 20 and reports()["mqtt"].sent == 20)

        hook.answer = lambda _: 503
        for program in programs:
            program.close()
        deliver(range(20, 80))
        wait_for(lambda: all(each.error for each in reports().values() if each.name != "hung"))
        assert reports()["mqtt"].waiting == 60
        city.server.kill()
        for program in programs:
            program.start()
        peer = Peer(broker.port)
        peer.subscribe("pqcity/readings/#")
        # The webhook takes the readings, and the process dies before it hears so.
        hook.answer = lambda _: (len(hook.taken) < 2 and os.kill(*forwarders(city), 9)) or 204
        city.start()
        wait_for(lambda: len(django.all("Observations")) > 25)
        os.kill(*wait_for(lambda: forwarders(city)), signal.SIGKILL)
        wait_for(lambda: [name for name, each in reports().items() if each.waiting] == ["hung"])

        wait_for(lambda: received() == 80)
        assert {line["id"] for line in hook.lines()} == ids and len(hook.lines()) > 80
        assert {point["id"] for point in influx.query("SELECT id FROM readings")} == ids
        stored = [each["parameters"]["pqcity_id"] for each in django.all("Observations")]
        assert sorted(stored) == sorted(ids)
        assert "s3cret" not in city.log("server") + repr(city.rows("SELECT * FROM forward"))
        assert "Traceback" not in city.log("server")
        city.toml.write_text(before)
        wait_for(lambda: not forwarders(city) and not reports())


@pytest.mark.parametrize("kind", ["influx", "sensorthings"])
def test_a_calibration_and_a_mark_change_what_a_target_holds(server, tmp_path, kind):
    with closing((InfluxDb if kind == "influx" else Django)(tmp_path / kind)) as target:
        target.start()
        if kind == "influx":
            target.query("CREATE DATABASE city")
        url = f"{target.url}/write?db=city" if kind == "influx" else f"{target.url}/v1.1/"
        server.configure(forward(type=kind, url=url))
        (node := server.enrol("pi")).capture(reading(1, 10), reading(2, 20))
        node.drain()

        def held():
            assert not pump(server).error
            if kind == "influx":
                points = target.query("SELECT * FROM readings")
                return [(p["value"], p.get("mark_reason") or None) for p in points]
            found = sorted(target.all("Observations"), key=lambda each: each["phenomenonTime"])
            return [(each["result"], each["parameters"].get("mark_reason")) for each in found]

        assert held() == [(10, None), (20, None)]
        set_sections(server, "calibration = [{gain = 1.5}]")
        mark(server, "pi", 1_700_000_002, None, "wasp")
        # This service takes no null result.
        assert held() == [(15, None), (None, "wasp")][: 1 if kind == "sensorthings" else 2]
        set_sections(server)
        unmark(server, "pi")
        assert held() == [(10, None), (20, None)]
