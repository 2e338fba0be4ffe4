"""Keys, recovery and proofs as an operator meets them: commands, processes and a real Mosquitto."""

import json
import shutil
from contextlib import closing

import pytest

from pqcity_core.transport import mqtt
from pqcity_node.uplink.credentials import Credentials
from support.city import pqcity, wait_for, write_page

HASTE = "heartbeat_interval = 1\ncheckpoint_interval = 0.1\nflush_interval = 0"


def connect(folder):
    known = Credentials(folder).membership
    name, topic = mqtt.client_name(known.node), mqtt.down_topic(known.node)
    client = mqtt.MqttClient(known.broker, name, [topic], lambda *_: None, eager=True)
    client.start()
    return closing(client)


@pytest.mark.system
def test_a_lost_server_comes_back_and_its_readings_are_proved(city, tmp_path):
    def server(*arguments, **how):
        return pqcity("server", *arguments, "--dir", city.folder, cwd=tmp_path, **how)

    city.start()
    page, file = write_page(tmp_path / "page.json", range(300)), tmp_path / "city.backup"
    first_root = server("fingerprint").stdout.strip()
    stolen = city.enrol("stolen")
    for mode in ("message", "channel"):
        folder = city.enrol(mode, f'mode = "{mode}"\n{HASTE}')
        with (folder / "node.toml").open("a") as settings:
            settings.write(f'[[source]]\nurl = "{page}"\nname = "page"\ninterval = 1\n')
        city.start_node(folder)
    wait_for(lambda: city.count() == 600)
    with connect(stolen) as client:
        wait_for(lambda: client.ready)
        server("revoke", "stolen")
        wait_for(lambda: not client.ready)
    server("rotate", "--root", "--erase-now")
    server("backup", file)
    write_page(tmp_path / "next.json", range(500)).replace(page)
    wait_for(lambda: city.count("readings WHERE proved = 1") == 1000)
    assert "Stop it first" in server("restore", file, check=False).stderr

    city.stop()
    shutil.rmtree(city.folder)
    assert "revoke again" in server("restore", file).stderr
    assert city.count() == 600
    city.start()
    wait_for(lambda: city.count("readings WHERE proved = 1") == 1000, 120)
    assert city.rows("SELECT DISTINCT transport FROM timings") == [("mqtt",)]
    with connect(stolen) as client:
        wait_for(lambda: "account" in client.problem)
    assert server("audit").stdout == "Readings proved: 1,000. Not yet proved: 0. Findings: 0.\n"

    proof = tmp_path / server("prove", "--node", "channel", "--observation", 450).stdout.strip()
    city.stop()
    proved = json.loads(pqcity("verify", proof, "--root", first_root).stdout)
    assert (proved["node"], json.loads(proved["json"])["@iot.id"]) == ("channel", 450)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("server prove", "Give either"),
        ("server restore server/server.toml", "is not a backup"),
        ("server backup nowhere/file", "no folder nowhere"),
        ("server migrate mysql://x", "starts with postgresql://"),
        ("verify server/server.toml --root abc", "64 hexadecimal digits"),
        (f"verify server/server.toml --root {'A' * 64}", "proves nothing"),
    ],
)
def test_a_mistake_gets_one_line(city, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setenv("PQCITY_DIR", str(city.folder))
    done = pqcity(*arguments.split(), cwd=tmp_path, check=False)
    assert done.returncode and message in done.stderr and done.stderr.count("\n") == 1


def test_an_audit_with_a_finding_fails(server):
    server.db.insert("reading", [(7, 1, 1, 1, "x", None, None, 0, 0, None, "", "", "{}")])
    done = pqcity("server", "audit", "--dir", server.folder, check=False)
    assert done.returncode == 1 and done.stdout.startswith("added: id 7: 1 in no batch\n")
