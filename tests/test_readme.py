"""The README's steps on one machine, with its own commands and settings.

Only the ports, the sensor's folder and the address for notices differ from what it says.
"""

import json
import re
import subprocess
from contextlib import ExitStack, closing, suppress

import pytest
import requests

from pqcity_broker import mosquitto
from pqcity_broker.supervisor import tied
from support.city import PQCITY, free_ports, need, pqcity, prepend, wait_for
from support.manual import README, blocks, commands
from support.sensors import W1, probe
from support.targets import Hook

pytestmark = pytest.mark.system


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Runs a command in the background until the test ends."""
    need(mosquitto.find(), "Mosquitto")
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start(arguments):
            process = stack.enter_context(subprocess.Popen(tied([*PQCITY, *arguments])))
            stack.callback(process.terminate)

        yield start


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_from_a_new_server_to_a_proof(start, tmp_path):
    *_, setting_up, looking = map(commands, blocks(README, "sh"))
    sensor, swap, notice = blocks(README, "toml")
    server, node = (tmp_path / ".pqcity" / role / f"{role}.toml" for role in ("server", "node"))

    def run(arguments, **pasted):
        """Naming the default folder keeps the test off an installed service's."""
        folder = [] if arguments[0] == "verify" else ["--dir", tmp_path / ".pqcity" / arguments[0]]
        return pqcity(*(pasted.get(word, word) for word in arguments), *folder).stdout

    init, run_server, invite, enroll, run_node = setting_up
    http, mqtt, web = free_ports(3)
    run([*init, f"--http-port={http}", f"--mqtt-port={mqtt}", f"--web-port={web}"])
    start([*run_server, "--dir", server.parent])
    wait_for(lambda: is_healthy(http))
    run(enroll, TOKEN=run(invite).strip())
    start([*run_node, "--dir", node.parent])

    series, nodes, notify, prove, fingerprint, verify = looking
    probe(tmp_path, "28-0316a2795aff", 31_500)
    append(node, f'{sensor}path = "{tmp_path / W1}"\n')
    wait_for(lambda: re.search(r"31\.5 +°C", run(series)))

    append(server, swap)
    wait_for(lambda: re.search(r"pi-01 .* ML-KEM-1024 +ML-DSA-87 .* applied", run(nodes)))

    with closing(Hook()) as hook:
        top, end = notice.split("\n\n")
        append(server, end)
        prepend(server, re.sub(r'mailtos://[^"]+', f"json://{hook.address}", top))
        wait_for(lambda: b"above its high limit of 30" in b"".join(hook.taken), seconds=90)
        run(notify)
        assert b"a test notice" in b"".join(hook.taken)

    run(prove)
    proved = json.loads(run(verify, FINGERPRINT=run(fingerprint).strip()))
    assert {reading["value"] for reading in proved["readings"]} == {31.5}


def is_healthy(port):
    with suppress(requests.ConnectionError):
        return requests.get(f"http://127.0.0.1:{port}/healthz", timeout=5).ok
