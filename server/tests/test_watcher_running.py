"""The watcher of a running server, whose broker or whose own process hangs."""

import json
import os
import signal

import pytest
import requests

from pqcity_broker import mosquitto
from support.city import need, prepend, wait_for

pytestmark = pytest.mark.system


def kinds(city):
    return [each["kind"] for each in json.loads(city.command("troubles", "--json").stdout)]


@pytest.mark.parametrize(("hangs", "kind"), [("mosquitto", "broker"), ("server", "ingest")])
def test_a_hang_is_blamed_on_the_server_and_on_no_node(city, hangs, kind):
    need(mosquitto.find(), "Mosquitto")
    city.start_node(city.start().enrol("pi", "heartbeat_interval = 1"))
    wait_for(lambda: city.count("nodes WHERE last_heartbeat IS NOT NULL"))
    pid = city.server.pid if hangs == "server" else city.broker_pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(lambda: city.count(f"troubles WHERE kind = '{kind}'"))
        if hangs == "mosquitto":
            answer = requests.get(f"{city.url}/healthz", timeout=30)
            assert answer.status_code == 503 and "broker" in answer.text
        assert "NOT ingesting" in city.command("status").stdout and kinds(city) == [kind]
    finally:
        os.kill(pid, signal.SIGCONT)
    wait_for(lambda: not kinds(city))
    assert city.count("troubles WHERE node IS NOT NULL") == 0


def test_a_setting_that_waits_for_a_restart_and_a_stop_show_in_status(city):
    prepend(city.start().toml, 'listen = "localhost"')
    wait_for(lambda: "`listen` in server.toml waits for a restart" in city.command("status").stdout)
    city.stop()
    assert kinds(city) == ["stopped"]
    city.start()
    wait_for(lambda: not kinds(city))
