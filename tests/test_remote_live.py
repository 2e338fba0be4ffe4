"""Real nodes are examined, and follow a real server to another machine as docs/moving.md says."""

import json
from contextlib import closing
from copy import copy
from itertools import count

import pytest
import requests

from pqcity_core.protocol.frames import Type, join
from pqcity_node.uplink.credentials import Credentials
from support.city import City, free_ports, observation, wait_for
from support.release import released
from support.sensorthings import Service

pytestmark = pytest.mark.system
TRANSPORTS = "mqtt", "http", "coap"
SECRET = "correct-horse-battery"


@pytest.fixture
def city(tmp_path):
    with closing(City(tmp_path, coap_port=free_ports(1)[0])) as city:
        yield city.start()


def start_nodes(city, toml=""):
    """One on each transport, by its name. Each reads a file, and hears of news within seconds."""
    nodes = {}
    for name in TRANSPORTS:
        (file := city.root / f"{name}.jsonl").touch()
        beats = "heartbeat_interval = 1\n" * (name != "mqtt")
        folder = city.enrol(name, f'transport = "{name}"\nflush_interval = 0\n{beats}')
        with (folder / "node.toml").open("a") as settings:
            settings.write(f'[[source]]\nurl = "{file}"\ninterval = 1\nsince = "all"\n{toml}')
        nodes[name] = city.start_node(folder)
    return nodes


def is_running(city, names):
    return city.count("nodes WHERE last_heartbeat IS NOT NULL") == len(names)


def stages(city):
    return {
        n["node"]: n["stage"] for n in json.loads(city.command("move", "--json").stdout)["nodes"]
    }


def test_a_node_is_examined_over_every_transport(city):
    with Service() as source:
        source.intercept = lambda _: (401, b"{}")
        start_nodes(city, f'[[source]]\nurl = "{source.url.replace("//", f"//city:{SECRET}@")}"\n')
        wait_for(lambda: city.count("nodes WHERE source_errors LIKE '%401%'") == 3)
        for name in TRANSPORTS:
            log = city.command("logs", name).stdout
            assert "synced: sealing with" in log and "401" in log and SECRET not in log
        found = city.command("doctor", "mqtt", check=False)
    assert found.returncode == 1 and "mqtt is running" in found.stdout
    assert "FAIL  source" in found.stdout and "the server proved itself" in found.stdout
    assert SECRET not in found.stdout
    assert (found.stdout + found.stderr).count("pqcity: ") == 1
    city.stop()
    assert "not running" in city.command("logs", "mqtt", check=False).stderr


def test_a_node_of_the_last_release_is_named_as_too_old(city):
    city.spawn("node", "run", "--dir", city.enrol("old"), log="old", program=released())
    wait_for(lambda: is_running(city, ["old"]))
    assert "too old" in city.command("logs", "old", check=False).stderr
    told = city.command("move", f"127.0.0.1:{free_ports(1)[0]}").stdout
    assert "1 too old" in told and "Upgrade" in told


def test_the_server_moves_to_a_new_machine_and_back(city):
    nodes, ids = start_nodes(city), count(1)
    gate, gate_port = city.enrol("gate"), free_ports(1)[0]
    city.spawn("gateway", "run", "--dir", gate, "--http-port", str(gate_port), log="gate")

    def measure(at=None):
        id = next(ids)
        for name in TRANSPORTS:
            with (city.root / f"{name}.jsonl").open("a") as file:
                file.write(json.dumps(observation(id)) + "\n")
        if at:
            wait_for(lambda: at.count() == 3 * id)

    measure(at=city)
    wait_for(lambda: is_running(city, [*nodes, "gate"]))
    new = copy(city)
    new.folder, (new.http_port, new.mqtt_port, new.web_port) = city.root / "new", free_ports(3)
    new.url, new.toml = f"http://127.0.0.1:{new.http_port}", new.folder / "server.toml"

    city.command("move", new.url, "--broker", f"127.0.0.1:{new.mqtt_port}")
    wait_for(lambda: city.count("node_address WHERE serial > 0") == 4)
    assert "Every node has heard" in city.command("move").stdout
    city.command("backup", backup := city.root / "city.backup")
    measure(at=city)  # which the backup lacks
    nodes["http"].terminate(), nodes["http"].wait(30)  # and this node is off meanwhile
    city.stop()
    measure()
    new.command("restore", backup)
    text = new.toml.read_text()
    for port in ("http_port", "mqtt_port", "web_port"):
        text = text.replace(f"{port} = {getattr(city, port)}", f"{port} = {getattr(new, port)}")
    new.toml.write_text(text)
    new.start()
    city.start_node(city.root / "http")
    measure(at=new)

    wait_for(lambda: new.count("node_address WHERE progress = 'arrived'") == 4)
    assert set(stages(new).values()) == {"changed over"}
    assert new.count("versions") == 12 and not new.refused("cloned")
    assert Credentials(city.root / "mqtt").membership.broker.port == new.mqtt_port
    assert "address" not in new.command("doctor").stdout
    relayed = requests.post(
        f"http://127.0.0.1:{gate_port}/v1/frames",
        join(Type.HELLO, b""),
        headers={"Content-Type": "application/octet-stream"},
        timeout=30,
    )
    assert relayed.content.startswith(Type.HINT.prefix)

    new.command("backup", backup)  # and the move is called off
    measure(at=new)
    new.stop()
    city.command("restore", backup)
    city.command("move", "--cancel")
    city.start()
    measure(at=city)
    assert city.count("versions") == 18


def test_a_new_name_for_the_same_broker_and_a_move_that_is_called_off(city):
    folder = city.enrol("pi")
    city.start_node(folder)
    wait_for(lambda: is_running(city, ["pi"]))
    for flags, host in ((["localhost"], "localhost"), (["--cancel"], "127.0.0.1")):
        city.command("move", *flags)
        wait_for(lambda: city.count(f"node_address WHERE knows LIKE 'http://{host}:%'"))  # noqa: B023
        assert Credentials(folder).membership.broker.host == host
