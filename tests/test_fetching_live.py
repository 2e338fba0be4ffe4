"""A release reaches a running node over each transport, from a server that is a real process."""

from contextlib import closing, contextmanager
from random import Random
from threading import Thread

import pytest

from pqcity_node import service
from pqcity_node.settings.config import NodeConfig
from pqcity_node.upkeep.versions.layout import Layout, Outcome, Stage
from pqcity_node.upkeep.versions.updates import Updates
from support.city import City, free_ports, pqcity, wait_for
from support.postgres import Postgres
from support.release import released
from support.signed_release import new_key, write_release
from support.updating import install

pytestmark = pytest.mark.system
KEY, PROGRAM = new_key(), Random(1).randbytes(600_000)
TRANSPORTS = "mqtt", "http", "coap"


def roll_out(city, *names):
    """Each name has a version of its own, so that none waits for another."""
    paths = []
    for serial, name in enumerate(names, 2):
        paths.append(write_release(city.root / f"{name}.release", KEY, serial, {"a": PROGRAM}))
        with city.toml.open("a") as toml:
            toml.write(f'\n[[node]]\nmatch = "{name}"\nversion = "2.0.{serial}"\n')
    city.command("update", "add", *paths)


def state(city, name):
    return city.rows("SELECT update_state FROM nodes WHERE node = ?", name)[0][0]


@contextmanager
def packaged_node(city, transport, monkeypatch):
    folder = city.enrol(transport)
    layout = install(folder / "root", KEY, {})
    monkeypatch.setattr(service, "Updates", lambda *_: Updates(folder, layout, layout.package))
    node = service.Service(folder, lambda: NodeConfig(transport=transport, heartbeat_interval=1))
    (thread := Thread(target=node.run)).start()
    try:
        yield node
    finally:
        node.stop()
        thread.join()


def assert_fetches(city, transport, monkeypatch):
    with packaged_node(city, transport, monkeypatch) as node:
        wait_for(lambda: node.updates.wanted)
    assert [p.read_bytes() for p in (city.root / transport).glob("update/files/*")] == [PROGRAM]
    wait_for(lambda: state(city, transport) == "switching")


def test_every_transport_carries_a_release_and_an_old_node_is_shown(tmp_path, monkeypatch):
    with closing(City(tmp_path, coap_port=free_ports(1)[0])) as city:
        roll_out(city, *TRANSPORTS, "old")
        city.start()
        for transport in TRANSPORTS:
            assert_fetches(city, transport, monkeypatch)
        old, token = tmp_path / "old", city.command("invite", "old").stdout.strip()
        pqcity("node", "enroll", token, "--dir", old, program=released())
        city.spawn("node", "run", "--dir", old, log="old", program=released())
        wait_for(lambda: state(city, "old") == "cannot update")
        assert "Traceback" not in city.log("server") + city.log("old")


def test_a_crash_is_reported_without_the_nodes_own_secrets(tmp_path, monkeypatch):
    with closing(City(tmp_path)) as city, packaged_node(city.start(), "http", monkeypatch) as node:
        (city.root / "http/gateway.toml").write_text('mqtt.password = "correct horse"')
        crash = Outcome(Stage.RETURNED, "2.0.2", "It crashed. OSError: correct horse", 2)
        Layout("node", city.root / "http/root").save_outcome(crash)
        assert node.updates.outcome().reason == "It crashed. OSError: ***"


@pytest.mark.optional
def test_several_workers_share_a_roll_out(tmp_path, monkeypatch):
    with closing(Postgres()) as postgres, closing(City(tmp_path, database=postgres.url())) as city:
        roll_out(city, "mqtt")
        assert_fetches(city.start("--workers", "3"), "mqtt", monkeypatch)
        assert city.rows("SELECT turns FROM node_update") == [(1,)]
        city.stop()
        assert "Traceback" not in city.log("server")
