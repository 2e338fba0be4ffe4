"""The guides' commands, run by bash as they are written, in a city that has what they name.

Only addresses, ports and the stick's folder differ from the text, so that all stays on loopback.
"""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest

from support.city import free_ports, observation, wait_for
from support.manual import MANUAL, README, ROOT, blocks
from support.signed_release import build_of, write_package

# For each block of a guide: a pattern for what it prints, or a file and a pattern for that.
OPERATING = {
    "fleet": [
        r"running and ingesting.*\nok +keys",
        r"pi-07.*active",
        "the server proved itself",
        r"Market NO2.*north-1.*Market NO2.*2026-11-02",
        ("server/server.toml", "Town hall roof"),
        ("city.cdx.json", "X-Wing"),
    ],
    "troubles": ["above its high limit of 5"],
    "limits": ["New inlet", ("year.html", "Market NO2")],
    "values": ["Wasps in the inlet"],
    "open-data": [("means.xlsx", "^PK"), ("march.jsonl", "pi-01"), r"phenomenonTime.*2026-03"],
    "proofs": [r'"value": 6\b', r"pi-01.*2026-03-09", "Findings: 0"],
    "access": ["ada.*bo .*Old town"],
    "recovery": [("city.backup", "^pqcity backup"), "Findings: 0", "--yes"],
    "trials": ["ML-DSA-44.*Falcon-512|Falcon-512.*ML-DSA-44"],
    "updates": ["[0-9a-f]{64}", r"2\.0\.7", "refuses the old key"],
    "security": ["[0-9a-f]{64}"],
    "policies": ["MLDSA87-ECDSA-P384-SHA512"],
    "moving": ["pi-07"],
}
CONNECTING = {
    "sensors": [r"21\.5"],
    "messages": [r"pm10.*14\.2"],
    "gateway": ["201", r"^\S{20,}\n", "Enrolled as cellar"],
}
# These need root, a container engine, PostgreSQL or hours, so their commands are only parsed.
ONLY_PARSED = {"server", "operations", "scale", "benchmarks"}
FUNCTIONS = """
sudo() { "$@"; }
make() { :; }  # the test writes a small package instead
pqcity() { PQCITY_DIR=$PWD/$1 "$PYTHON" -m pqcity "$@"; }
"""


class Reader:
    """Types a guide's lines in the city's folder, where each role has a folder of its name."""

    def __init__(self, city, pasted):
        self.city, self.pasted, self.running = city, pasted, {}

    def follow(self, guide, expected):
        for block, wanted in zip(blocks(ROOT / f"docs/{guide}.md", "sh"), expected, strict=True):
            found = "".join(map(self.type, block.replace("\\\n", " ").strip().splitlines()))
            if isinstance(wanted, tuple):
                name, wanted = wanted
                found = (self.city.root / name).read_text("latin-1")
            assert re.search(wanted, found, re.DOTALL), f"{guide}:\n{block}\n{found}"

    def type(self, line):
        for written, meant in self.pasted.items():
            line = line.replace(written, meant)
        if (words := shlex.split(line, comments=True))[2:3] == ["run"]:
            return self.start(*words[1:])
        done = subprocess.run(
            ["bash", "-ec", FUNCTIONS + line],
            cwd=self.city.root,
            env=os.environ | {"PYTHON": sys.executable, "no_proxy": "*"},
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        if words[2:3] in (["invite"], ["key"]):
            self.pasted["TOKEN" if words[2] == "invite" else "$KEY"] = done.stdout.split()[0]
        return done.stdout + done.stderr

    def start(self, role, *arguments):
        """As in a second terminal, in which an earlier run of that role is ended first."""
        if earlier := self.running.get(role):
            earlier.terminate()
            earlier.wait()
        folder = self.city.root / role
        self.running[role] = self.city.spawn(role, *arguments, "--dir", folder, log=role)
        if role == "gateway":
            wait_for(lambda: is_open(int(self.pasted["8473"])))
        return ""


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def write_series(path, datastream, times):
    rows = [observation(id, time=when) | {"Datastream": datastream} for id, when in times.items()]
    path.write_text(json.dumps({"value": rows}))
    return path


def days_of(year, month):
    return {day: datetime(year, month, day, 12, tzinfo=UTC).timestamp() for day in range(1, 10)}


def test_every_guide_is_run_or_listed():
    with_commands = {page.stem for page in MANUAL if page != README and blocks(page, "sh")}
    assert with_commands == {*OPERATING, *CONNECTING, *ONLY_PARSED}


@pytest.mark.system
@pytest.mark.timeout(600)
def test_the_guides_to_running_a_city(city):
    with city.toml.open("a") as file:
        file.write('[[node]]\nmatch = "pi-*"\ndistrict = "Old town"\n')
        file.write('[[node]]\nmatch = "north-*"\ndistrict = "Harbour"\n')
        file.write('[[series]]\nnode = "pi-01"\nhigh = 5\n')
    city.start()
    times = {0: datetime(2026, 2, 1, tzinfo=UTC).timestamp(), **days_of(2026, 3), 10: time.time()}
    level = write_series(city.root / "level.json", {"@iot.id": 42, "name": "Level"}, times)
    air = write_series(
        city.root / "air.json", {"@iot.id": 42, "name": "Market NO2"}, days_of(2026, 11)
    )
    city.deliver(city.enrol("pi-01"), level)
    city.enrol("pi-03")
    for name in ("pi-07", "north-1"):
        city.start_node(city.enrol(name), "--source", air)
    wait_for(lambda: city.count() == 11 + 2 * 9 and city.count("troubles WHERE kind = 'limit'"))
    for name in ("stick", "dist"):
        (city.root / name).mkdir()
    write_package(city.root / "dist/pqcity_arm64.deb", build_of(7), {})
    pasted = {
        "/media/stick": "stick",
        "127.0.0.1:8472": f"127.0.0.1:{city.web_port}",
        "new.example.org:8470": f"127.0.0.1:{free_ports(1)[0]}",
        "pqcity_VERSION": "dist/pqcity_2.0.7",
    }
    reader = Reader(city, pasted)
    for guide, expected in OPERATING.items():
        reader.follow(guide, expected)
        if guide == "security":  # as its rotation asks
            reader.type("pqcity server next-root /media/stick")


@pytest.mark.system
@pytest.mark.timeout(300)
def test_the_guides_to_bringing_readings_in(city):
    port = str(free_ports(1)[0])
    pasted = {"8473": port, "//gateway:": "//127.0.0.1:", "0.0.0.0": "127.0.0.1"}
    reader = Reader(city.start(), pasted | {"TOKEN": city.invite("gateway").text()})
    (city.root / "node").mkdir()
    (city.root / "level.csv").write_text("time,level\n2026-03-01T00:00:00Z,21.5\n")
    source = f'[[source]]\ntype = "csv"\npath = "{city.root}/level.csv"\n'
    (city.root / "node/node.toml").write_text(source)
    (city.root / "gateway").mkdir()
    (city.root / "gateway/gateway.toml").write_text(f"http_port = {port}\n")
    for guide, expected in CONNECTING.items():
        reader.follow(guide, expected)
    expected = [("cellar", 21.5), ("gateway", 3), ("gateway", 21.5)]
    wait_for(lambda: city.rows("SELECT node, value FROM readings ORDER BY 1, 2") == expected)
