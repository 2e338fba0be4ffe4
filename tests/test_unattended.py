"""A real node left alone: what it shows, what the doctor finds, and what it costs the card."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import closing

import pytest
from msgspec import structs

from pqcity_broker import tls
from pqcity_broker.supervisor import tied
from pqcity_core.disk import files
from pqcity_node.outbox import Outbox, Settled, State
from pqcity_node.readings.items import Item
from pqcity_node.settings import config
from pqcity_node.upkeep import doctor, health, status
from pqcity_node.uplink import probe
from pqcity_node.uplink.credentials import Credentials, membership_path
from pqcity_server.control import registry
from support.city import PQCITY, City, need, pqcity, prepend, wait_for, write_page
from support.sensorthings import Service
from support.simulator import reading

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    """It listens off loopback, so its broker speaks TLS. Nodes still come by loopback."""
    with closing(City(tmp_path_factory.mktemp("city"))) as city:
        prepend(city.toml, 'listen = "0.0.0.0"')
        yield city.start()


@pytest.fixture
def source():
    with Service() as service:
        service.now = None
        service.put(1, int(time.time()) - 60, 21.5)
        yield service


def enrol(city, name, source=None, toml=""):
    folder = city.enrol(name, f"flush_interval = 0\n{toml}")
    if source:
        with (folder / "node.toml").open("a") as file:
            file.write(f'[[source]]\nurl = "{source.url}"\ninterval = 0.1\n')
    return folder


def seen(city, name, columns):
    return city.rows(f"SELECT {columns} FROM nodes WHERE node = ?", name)[0]


def stored(city, name):
    return city.count(f"readings WHERE node = '{name}'")


def examine(folder):
    """The failures, by subject."""
    findings = doctor.examine(folder, "node", lambda: None)
    return {subject: text for verdict, subject, text in findings if verdict == "FAIL"}


def change_broker(folder, **changes):
    known = Credentials(folder).membership
    broker = structs.replace(known.broker, **changes)
    files.save(membership_path(folder), structs.replace(known, broker=broker))


def test_tls_works_with_the_clock_at_1970(city, tmp_path):
    need(shutil.which("faketime"), "faketime")
    folder, page = tmp_path / "node", write_page(tmp_path / "page.json", range(3))

    def in_1970(*arguments):
        command = ["faketime", "--exclude-monotonic", "1970-01-02", *PQCITY, "node", *arguments]
        environment = os.environ | {"NO_FAKE_STAT": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"}
        how = {"capture_output": True, "text": True, "timeout": 120, "env": environment}
        return subprocess.run([*command, "--dir", folder], **how)

    assert in_1970("enroll", city.invite("pi-1970").text()).returncode == 0
    assert Credentials(folder).membership.broker.certificate
    assert in_1970("run", "--once", "--source", page).returncode == 0
    assert stored(city, "pi-1970") == 3
    assert city.rows("SELECT DISTINCT transport FROM timings WHERE node = 'pi-1970'") == [("mqtt",)]
    done = in_1970("doctor")
    failures = [line for line in done.stdout.splitlines() if line.startswith("FAIL")]
    assert len(failures) == 1 and "1970-01-0" in failures[0] and "set-ntp" in failures[0]
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)


def test_a_broker_with_another_certificate_is_refused(city, tmp_path):
    folder = enrol(city, "pi-pinned")
    assert examine(folder) == {}
    change_broker(folder, certificate=tls.certificate(tmp_path)[0].read_text())
    failures = examine(folder)
    assert list(failures) == ["broker"] and "certificate" in failures["broker"]


def test_the_heartbeat_tells_a_dead_sensor_a_dead_source_and_a_dead_pi_apart(city, source):
    folder = enrol(city, "pi-heart", source)
    node = city.start_node(folder)

    def view():
        state, errors = seen(city, "pi-heart", "state, source_errors")
        return state, errors and "HTTP 401" in errors

    # A dead sensor: all is well but for the age of its series.
    query = "SELECT last_time FROM series WHERE node = 'pi-heart' AND last_time IS NOT NULL"
    assert wait_for(lambda: city.rows(query)) == [(source.rows[1][1],)]
    wait_for(lambda: seen(city, "pi-heart", "version")[0])
    assert view() == ("active", None)
    # A dead source, and its recovery, are told long before the next heartbeat is due.
    source.intercept = lambda _: (401, b"{}")
    wait_for(lambda: view() == ("active", True), 30)
    assert "HTTP 401" in "".join(status.lines(status.report(folder)))
    source.intercept = lambda _: None
    wait_for(lambda: view() == ("active", None), 30)
    # A dead Pi.
    prepend(folder / "node.toml", "heartbeat_interval = 0.3")
    wait_for(lambda: city.rows("SELECT 1 FROM heartbeat WHERE heartbeat_interval = 0.3"))
    node.kill()
    wait_for(lambda: view() == ("silent", None))


@pytest.mark.parametrize("mode", ["message", "channel"])
def test_an_idle_node_writes_nothing_and_loads_no_server(city, source, mode):
    name = f"pi-idle-{mode}"
    toml = f'heartbeat_interval = 0.2\ncheckpoint_interval = 0.2\nmode = "{mode}"'
    folder = enrol(city, name, source, toml)
    with (city.root / f"{name}.log").open("w") as log:
        command = tied([*PQCITY, "node", "run", "--dir", folder])
        node = subprocess.Popen(command, stderr=log, env=os.environ | {"PYTHONVERBOSE": "1"})
    city.processes.append(node)

    def let_pass(count):
        polls = len(source.requests) + count
        for _ in range(count):
            last = seen(city, name, "last_seen")
            wait_for(lambda last=last: seen(city, name, "last_seen") != last)
        wait_for(lambda: len(source.requests) > polls)

    def snapshot():
        return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}

    wait_for(lambda: stored(city, name) and status.report(folder).last_receipt)
    let_pass(4)
    before, said = snapshot(), city.log(name)
    let_pass(4)
    assert status.report(folder).running
    assert snapshot() == before
    assert city.log(name) == said  # the journal is on the card too
    node.kill()
    assert "import 'pqcity_node.uplink.sender'" in said
    for heavy in ("pqcity_server", "pqcity_broker", "pqcity_bench", "flask", "waitress", "rich"):
        assert f"import '{heavy}'" not in said


def test_status_doctor_and_retry_do_not_disturb_a_running_node(city, source):
    folder = enrol(city, "pi-busy", source)
    with closing(Outbox(folder, config.load(folder))) as outbox:
        outbox.capture("old", [Item(reading(7))])
        outbox.settle({1: Settled(State.REJECTED)}, 0)
    node = city.start_node(folder)
    wait_for(lambda: stored(city, "pi-busy") and not status.report(folder).heartbeat.backlog)
    standing = "SELECT epoch, run, kem, device FROM node WHERE name = 'pi-busy'"
    before = city.rows(standing)

    shown = json.loads(pqcity("node", "status", "--json", "--dir", folder).stdout)
    wanted = {"node": "pi-busy", "running": True, "backlog": 0, "quarantined": 1, "kem": "X-Wing"}
    assert {key: shown[key] for key in wanted} == wanted
    found = pqcity("node", "doctor", "--dir", folder).stdout
    passed = {line.split()[1] for line in found.splitlines() if line.startswith("ok")}
    assert passed >= {"config", "source", "node", "broker", "sync"} and "node retry" in found
    assert status.retry(folder) == 1
    wait_for(lambda: stored(city, "pi-busy") == 2)
    assert city.rows(standing) == before
    assert city.log("pi-busy").count("\n") == 1, city.log("pi-busy")

    prepend(folder / "node.toml", 'kem = "ML-KEM-1024"')  # a sync, at which a clone would show
    wait_for(lambda: seen(city, "pi-busy", "kem") == ("ML-KEM-1024",))
    node.terminate()
    assert node.wait(30) == 0
    city.stop()  # which writes down the refusals
    city.start()
    assert city.rows("SELECT reason FROM refusals WHERE node = 'pi-busy'") == []
    assert not status.report(folder).running


@pytest.mark.parametrize(
    ("toml", "subject", "remedy"),
    [
        ("bach_size = 5", "config", "Did you mean 'batch_size'"),
        ('source = [{url = "a.json"}, {url = "a.json"}]', "config", "`name` of its own"),
        ('source = [{url = "missing.json"}]', "source", "missing.json"),
        ('broker.password = "wrong"', "broker", "check [broker]"),
        ("broker.port = CLOSED", "broker", 'transport = "http"'),
        ('transport = "http"\nserver = "http://127.0.0.1:CLOSED"', "sync", "pqcity server run"),
        ('kem = "X25519"', "sync", "`allow` in server.toml"),
    ],
)
def test_the_doctor_finds_one_fault_and_its_remedy(city, monkeypatch, toml, subject, remedy):
    monkeypatch.setattr(probe, "GRACE_SECONDS", 0 if "wrong" in toml else probe.WAIT_SECONDS)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        toml = toml.replace("CLOSED", str(closed.getsockname()[1]))
        failures = examine(enrol(city, f"pi-{os.urandom(4).hex()}", toml=toml))
    assert list(failures) == [subject] and remedy in failures[subject]


def test_the_doctor_names_a_revoked_or_replaced_card(city, tmp_path):
    folder = enrol(city, "pi-gone", toml='transport = "http"')
    registry.revoke(city.folder, "pi-gone")
    assert "has revoked" in examine(folder)["sync"]
    shutil.move(folder, tmp_path / "old")
    assert examine(city.enrol("pi-gone", replace=True)) == {}
    assert "revoked or replaced" in examine(tmp_path / "old")["sync"]


def test_the_doctor_of_a_gateway_reads_its_settings_and_the_board(tmp_path, monkeypatch):
    (tmp_path / "gateway.toml").write_text("http_prot = 1")
    done = pqcity("gateway", "doctor", "--dir", tmp_path, check=False)
    assert "'http_port'" in done.stdout and "Failed: config, identity" in done.stderr
    monkeypatch.setattr(health, "_throttled", lambda: 0x50005)
    assert "power" in [finding.subject for finding in doctor.examine(tmp_path, "gateway", list)]
