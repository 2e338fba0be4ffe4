"""A Pi's life with the package, under a real systemd: `make test-pi`.

The tests run in order and build on each other. Times here are the emulator's, and say nothing of a
Pi's.
"""

import io
import json
import socket
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from support.city import City
from support.pi import ADDRESS, HOST, Pi
from support.release import CHECKOUT, COMMIT
from support.sensorthings import Service

pytestmark = [pytest.mark.optional, pytest.mark.timeout(4 * 3600)]
PACKAGE = CHECKOUT / "dist" / "pqcity_arm64.deb"
INSTALL = "sudo apt-get install -qy /boot/firmware/"
NODE, SERVER = "pqcity-node", "pqcity-server"


class World:
    """This machine's side: a server, and a SensorThings service that it tells its nodes to read."""

    def __init__(self, root, source):
        self.root, self.source = root, source
        self.city = City(root, host=HOST)
        source.now, self._began = None, time.time() - 600
        port = int(source.origin.rpartition(":")[2])
        source.origin = f"http://{HOST}:{port}"
        self.ports = self.city.http_port, self.city.mqtt_port, port
        self.table = f'url = "{source.origin}/sta/v1.1"\nsince = "all"\ninterval = 5\n'
        with self.city.toml.open("a") as toml:
            toml.write(f'[[node]]\nmatch = "north-*"\n[[node.source]]\n{self.table}')

    def add(self, count):
        for id in range(len(self.source.rows), len(self.source.rows) + count):
            self.source.put(id, self._began + id / 20, id % 97)

    def stored(self, node):
        return self.city.count(f"versions WHERE node = '{node}' AND source LIKE '%{HOST}%'")

    def assert_delivered_once(self, pi, node):
        pi.until(lambda: self.stored(node) >= len(self.source.rows) and not backlog(pi))
        query = (
            "SELECT series, observation_id, value FROM versions WHERE node = ? AND source LIKE ?"
        )
        rows = sorted(self.city.rows(query, node, f"%{HOST}%"))
        assert rows == sorted((*key, value) for key, value in self.source.expected().items())
        assert self.city.rows("SELECT coalesce(lost, 0) FROM nodes WHERE node = ?", node) == [(0,)]
        assert not self.city.count("refusals WHERE suspicious = 1")

    def fill_outbox(self, pi):
        """Leaves readings that only the outbox can deliver, and the server stopped."""
        self.city.stop()
        self.add(300)
        pi.until(lambda: backlog(pi) >= 300)
        self.source.intercept = lambda _: (503, b"")

    def assert_outbox_arrives(self, pi, node):
        self.city.start()
        self.assert_delivered_once(pi, node)
        self.source.intercept = lambda _: None


def backlog(pi):
    return json.loads(pi.run("sudo pqcity node status --json"))["backlog"]


def identity(pi, folder):
    return pi.run(f"sudo sh -c 'sha256sum {folder}/keys/*.key'")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with Service() as source:
        world = World(tmp_path_factory.mktemp("pi"), source)
        with closing(world.city):
            world.city.start()
            yield world


@pytest.fixture(scope="module")
def master(world):
    """A card with the package and no identity, for copying."""
    with closing(Pi(world.root / "master", world.ports)) as pi:
        pi.copy_to_boot_partition(PACKAGE)
        assert "sudo pqcity node enroll TOKEN" in pi.boot().run(INSTALL + PACKAGE.name)
        assert int(pi.run("grep MemTotal /proc/meminfo").split()[1]) <= 512 * 1024
        assert pi.show(NODE, "ActiveState") == "inactive"
        pi.shut_down()
        yield pi.card


@pytest.fixture(scope="class")
def pi(world, master, request):
    with closing(Pi(world.root / request.cls.__name__, world.ports, master)) as pi:
        yield pi


class TestUnattended:
    def test_a_token_file_enrols_a_node_that_gets_its_source_from_the_server(self, world, pi):
        token = world.root / "pqcity-token.txt"
        token.write_text(world.city.invite("north-1").text() + "\r\n")
        pi.copy_to_boot_partition(token)
        world.add(200)
        pi.boot().running(NODE)
        world.assert_delivered_once(pi, "north-1")
        assert pi.run("ls /boot/firmware") == PACKAGE.name
        assert world.city.rows("SELECT DISTINCT device, transport FROM timings") == [
            ("Raspberry Pi 3 Model A+", "mqtt")
        ]
        pi.run("sudo pqcity node doctor")
        assert "Use sudo" in pi.run("pqcity node status", status=1)

    def test_a_power_cut_in_mid_delivery_and_a_boot_in_1970(self, world, pi):
        before = world.stored("north-1")
        world.add(5000)
        pi.until(lambda: world.stored("north-1") > before + 500, pause=0.01)
        pi.cut_power()
        assert world.stored("north-1") < before + 5000
        world.add(100)
        pi.boot(clock=1).running(NODE)
        world.assert_delivered_once(pi, "north-1")
        assert pi.run("date +%Y") == "1970"

    def test_the_watchdog_restarts_a_node_that_hangs(self, world, pi):
        assert pi.show(NODE, "WatchdogUSec") == "10min"
        shorter = f"/run/systemd/system/{NODE}.service.d"
        pi.run(f"sudo mkdir {shorter}")
        pi.write(f"{shorter}/test.conf", "[Service]\nWatchdogSec=60\n")
        pi.run(f"sudo systemctl daemon-reload; sudo systemctl restart {NODE}")
        hung, began = pi.running(NODE), time.monotonic()
        pi.until(lambda: time.monotonic() > began + 75)  # a node that works outlives the limit
        assert pi.running(NODE) == hung
        pi.run(f"sudo rm -r {shorter}; sudo kill -STOP {hung}")
        world.add(100)
        pi.running(NODE, instead_of=hung)
        assert "Watchdog timeout" in pi.journal(NODE)
        world.assert_delivered_once(pi, "north-1")
        pi.run(f"sudo systemctl daemon-reload; sudo systemctl restart {NODE}")

    def test_a_shutdown_waits_for_the_last_checkpoint(self, world, pi):
        assert pi.show(NODE, "TimeoutStopUSec") == "1min 30s"
        world.add(3)
        world.assert_delivered_once(pi, "north-1")
        assert world.city.count("readings WHERE proved = 0")
        pi.shut_down()
        assert not world.city.count("readings WHERE proved = 0")
        pi.boot().running(NODE)

    def test_a_server_runs_beside_it(self, pi):
        pi.run(f"sudo pqcity server install --host {ADDRESS} --keep 2")
        pid = pi.running(SERVER)
        pi.run("sudo pqcity gateway install")
        pi.run('sudo pqcity gateway enroll "$(sudo pqcity server invite hall)"')
        pi.running("pqcity-gateway")
        post = "urllib.request.urlopen('http://127.0.0.1:8473/roof', b'21.5')"
        pi.run(f'python3 -c "import urllib.request; {post}"')
        uri = "file:/var/lib/pqcity-server/data/telemetry.db?mode=ro"
        query = "SELECT value, transport FROM readings, timings WHERE readings > 0"
        read = f"print(*sqlite3.connect('{uri}', uri=True).execute('{query}'))"
        as_grafana = f'sudo -u nobody python3 -c "import sqlite3; {read}"'
        assert pi.until(lambda: pi.run(as_grafana)) == "(21.5, 'mqtt')"
        pi.run("sudo systemctl stop pqcity-gateway")

        pi.run(f"for n in 1 2 3; do sudo systemctl start {SERVER}-backup; done")
        assert pi.run(f"sudo ls /var/backups/{SERVER} | cut -c-5").split() == ["00002", "00003"]
        assert pi.show(f"{SERVER}-backup.timer", "ActiveState") == "active"
        pi.run("for c in status doctor rotate; do sudo pqcity server $c; done")
        assert not pi.run(f"sudo find /var/lib/{SERVER} ! -user {SERVER}")
        assert "Use sudo" in pi.run("pqcity server nodes", status=1)

        # The daily audit, in the service's sandbox, without the wait for it.
        audit = f"-m pqcity_server.evidence.background /var/lib/{SERVER}"
        edits = f"s|-m pqcity server run.*|{audit}|; s/=notify/=oneshot/; /^Restart=/d"
        unit = pi.run(f"sed '{edits}' /etc/systemd/system/{SERVER}.service")
        pi.write("/run/systemd/system/audit.service", unit)
        pi.run("sudo systemctl daemon-reload; sudo systemctl start audit")
        fed = pi.show(SERVER, "WatchdogTimestampMonotonic")
        pi.until(lambda: pi.show(SERVER, "WatchdogTimestampMonotonic") != fed)
        assert pi.running(SERVER) == pid
        assert not any(word in pi.journal(SERVER) for word in ("again", "notification", "Error"))

    def test_an_upgrade_keeps_keys_and_outbox_and_restarts_what_ran(self, world, pi):
        tree, later = world.root / "later", world.root / "later.deb"
        subprocess.run(["dpkg-deb", "--raw-extract", PACKAGE, tree], check=True)
        subprocess.run(["sed", "-i", "/^Version/s/$/+1/", tree / "DEBIAN/control"], check=True)
        subprocess.run(["dpkg-deb", "-z1", "--build", tree, later], check=True)
        pi.shut_down()
        pi.copy_to_boot_partition(later)
        pids = {unit: pi.running(unit) for unit in (NODE, SERVER) if pi.qemu or pi.boot()}
        pi.run("sudo systemctl stop pqcity-gateway")
        world.fill_outbox(pi)
        keys = identity(pi, f"/var/lib/{NODE}")
        pi.run(INSTALL + later.name)
        for unit, pid in pids.items():
            pi.running(unit, instead_of=pid)
        assert pi.show("pqcity-gateway", "ActiveState") == "inactive"
        assert "--keep 2" in pi.show(f"{SERVER}-backup", "ExecStart")
        assert identity(pi, f"/var/lib/{NODE}") == keys
        world.assert_outbox_arrives(pi, "north-1")
        world.city.command("audit")


class TestAttended:
    def test_a_typed_token_gives_a_running_service(self, world, pi):
        pi.boot().run(f"sudo pqcity node enroll {world.city.invite('south-1').text()}")
        pi.running(NODE)
        pi.until(lambda: world.city.count("nodes WHERE node = 'south-1' AND state = 'active'"))

    def test_the_service_gets_only_the_serial_port_that_a_source_needs(self, world, pi):
        def arrives(port, value):
            port.sendall(b'{"level": %d}\n' % value)
            return world.city.count(f"readings WHERE series = 'level' AND value = {value}")

        def plug_in(number):
            (port := socket.socket(socket.AF_UNIX)).connect(str(pi.serial_ports[number]))
            pi.until(lambda: f"ttyUSB{number}" in pi.run("find /dev -name 'tty*' -group dialout"))
            return port

        probe = 'for n in 0 1; do true </dev/ttyUSB$n && echo {\\\\"port$n\\\\":1}; done; true'
        pi.write(
            f"/var/lib/{NODE}/node.toml",
            '[[source]]\ntype = "serial"\nport = "/dev/ttyUSB0"\n'
            f"[[source]]\ntype = 'command'\ninterval = 10\ncommand = ['bash', '-c', '{probe}']\n",
        )
        assert "may not open /dev/ttyUSB0" in pi.run("sudo pqcity node doctor", status=1)
        pid = pi.running(NODE)
        assert "may use /dev/ttyUSB0, the group dialout" in pi.run("sudo pqcity node install")
        pi.running(NODE, instead_of=pid)
        with plug_in(0) as port, plug_in(1):  # after the service has started
            pi.until(lambda: arrives(port, 7))
            probes = world.city.count("readings WHERE series = 'port0'")
            pi.until(lambda: world.city.count("readings WHERE series = 'port0'") > probes + 2)
            assert not world.city.count("readings WHERE series = 'port1'")


def released_environment(scratch):
    """As a tar file, /opt/pqcity as pip leaves it. Here it takes seconds, and emulated long."""
    source, venv = scratch / "source", scratch / "pqcity"
    archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", COMMIT])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(source, filter="data")
    pip, packages = [sys.executable, "-m", "pip", "-q"], venv / "lib/python3.11/site-packages"
    subprocess.run([*pip, "wheel", "--no-deps", "-w", scratch, source], check=True)
    platforms = (f"--platform=manylinux{n}_aarch64" for n in ("2014", "_2_28", "_2_34"))
    target = [*platforms, "--python-version=3.11", "--only-binary=:all:", "--target", packages]
    subprocess.run([*pip, "install", *target, *scratch.glob("*.whl")], check=True)
    command = (packages / "bin/pqcity").read_text().partition("\n")[2]
    (venv / "bin").mkdir()
    (venv / "bin/pqcity").write_text(f"#!/opt/pqcity/bin/python3\n{command}")
    (venv / "bin/pqcity").chmod(0o755)
    tar = scratch / "release.tar"
    subprocess.run(["tar", "--exclude=pqcrypto", "-cf", tar, "-C", scratch, "pqcity"], check=True)
    return tar


class TestTakeover:
    FOLDER = Path("/home/pi/.pqcity/node")

    @pytest.fixture(scope="class")
    def pi(self, world, tmp_path_factory):
        with closing(Pi(world.root / "TestTakeover", world.ports)) as pi:
            pi.copy_to_boot_partition(released_environment(tmp_path_factory.mktemp("release")))
            pi.copy_to_boot_partition(PACKAGE)
            yield pi.boot()

    def test_the_package_takes_over_a_pip_install_of_the_first_release(self, world, pi):
        pi.run(
            "sudo tar -xf /boot/firmware/release.tar -C /opt\n"
            "sudo python3 -m venv --without-pip /opt/pqcity\n"
            "sudo ln -s /opt/pqcity/bin/pqcity /usr/local/bin/\n"
            f"pqcity node enroll {world.city.invite('old-1').text()}"
        )
        world.source.rows.clear()
        world.add(200)
        pi.write(self.FOLDER / "node.toml", f"[[source]]\n{world.table}")
        pi.run("sudo pqcity node install")
        pid, keys = pi.running(NODE), identity(pi, self.FOLDER)
        world.assert_delivered_once(pi, "old-1")
        world.fill_outbox(pi)
        assert "Took over" in pi.run(INSTALL + PACKAGE.name)
        pid = pi.running(NODE, instead_of=pid)
        assert pi.run(f"cat /proc/{pid}/cmdline").startswith("/usr/lib/pqcity/bin/python")
        assert pi.run("realpath $(which pqcity)") == "/usr/bin/pqcity"
        pi.run("sudo rm -r /opt/pqcity/lib")
        assert identity(pi, self.FOLDER) == keys
        world.assert_outbox_arrives(pi, "old-1")

    def test_removal_keeps_the_data_and_a_new_install_goes_on(self, world, pi):
        keys = identity(pi, self.FOLDER)
        world.fill_outbox(pi)
        pi.run(f"sudo apt-get remove -qy pqcity; sudo systemctl start {NODE}")
        assert pi.show(NODE, "ActiveState") == "inactive"
        pi.run(INSTALL + PACKAGE.name)
        pi.running(NODE)
        world.assert_outbox_arrives(pi, "old-1")
        assert f"stays in {self.FOLDER}" in pi.run("sudo apt-get purge -qy pqcity")
        assert pi.show(NODE, "LoadState") == "not-found"
        assert identity(pi, self.FOLDER) == keys
