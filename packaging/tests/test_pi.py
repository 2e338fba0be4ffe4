"""A Pi's life with the package, under a real systemd: `make test-pi`.

The tests run in order and build on each other. Times here are the emulator's, and say nothing of a
Pi's.
"""

import re
import socket
import subprocess
import time

import pytest

from support.pi import ADDRESS
from support.pi_world import INSTALL, NODE, PACKAGE, SERVER, identity

pytestmark = [pytest.mark.optional, pytest.mark.timeout(3600)]


class TestUnattended:
    def test_a_token_file_enrols_a_node_that_gets_its_source_from_the_server(self, world, pi):
        token = world.root / "pqcity-token.txt"
        token.write_text(world.city.invite("north-1").text() + "\r\n")
        pi.copy_to_boot_partition(token)
        world.add(200)
        pi.boot().running(NODE)
        world.assert_delivered_once(pi, "north-1")
        assert pi.run("ls /boot/firmware") == PACKAGE.name
        assert world.city.count("timings WHERE transport = 'mqtt'")
        pi.run("sudo pqcity node doctor")
        assert "Use sudo" in pi.run("pqcity node status", status=1)

    def test_a_power_cut_in_mid_delivery_and_a_boot_in_1970(self, world, pi):
        before = world.stored("north-1")
        world.add(5000)
        pi.until(lambda: world.stored("north-1") > before + 500, pause=0.01)
        pi.cut_power()
        assert world.stored("north-1") < before + 5000
        world.add(100)
        pi.boot(clock=3600).running(NODE)
        world.assert_delivered_once(pi, "north-1")
        assert pi.run("date +%Y") == "1970"

    def test_the_watchdog_restarts_a_node_that_hangs(self, world, pi):
        assert pi.show(NODE, "WatchdogUSec") == "10min"
        shorter = f"/run/systemd/system/{NODE}.service.d"
        pi.run(f"sudo mkdir {shorter}")
        pi.write(f"{shorter}/test.conf", "[Service]\nWatchdogSec=30\n")
        pi.run(f"sudo systemctl daemon-reload; sudo systemctl restart {NODE}")
        hung, began = pi.running(NODE), time.monotonic()
        pi.until(lambda: time.monotonic() > began + 40)  # a node that works outlives the limit
        assert pi.running(NODE) == hung
        pi.run(f"sudo rm -r {shorter}; sudo sh -c 'kill -STOP {hung}'")
        world.add(100)
        pi.running(NODE, instead_of=hung)
        assert "Watchdog timeout" in pi.journal(NODE)
        world.assert_delivered_once(pi, "north-1")
        pi.run(f"sudo systemctl daemon-reload; sudo systemctl restart {NODE}")

    def test_a_server_runs_beside_it(self, pi):
        pi.run(f"sudo date -s @{time.time():.0f}")  # a gateway holds undated readings in 1970
        pi.run(f"sudo pqcity server install --host {ADDRESS} --keep 2")
        pid = pi.running(SERVER)
        pi.run("sudo pqcity gateway install")
        pi.run('sudo pqcity gateway enroll "$(sudo pqcity server invite hall)"')
        pi.running("pqcity-gateway")
        post = "urllib.request.urlopen('http://127.0.0.1:8473/roof', b'21.5')"
        pi.run(f'python3 -c "import urllib.request; {post}"')
        pi.run("sudo pqcity server grafana --group nogroup")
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
        assert not re.findall(".*(?:again|notification|Traceback).*", pi.journal(SERVER))

    def test_an_upgrade_keeps_keys_and_outbox_and_restarts_what_ran(self, world, pi):
        tree, later = world.root / "later", world.root / "later.deb"
        subprocess.run(["dpkg-deb", "--raw-extract", PACKAGE, tree], check=True)
        subprocess.run(["sed", "-i", "/^Version/s/$/+1/", tree / "DEBIAN/control"], check=True)
        subprocess.run(["dpkg-deb", "-z1", "--build", tree, later], check=True)
        pi.upload(later)
        pids = {unit: pi.running(unit) for unit in (NODE, SERVER)}
        world.fill_outbox(pi)
        keys = identity(pi, f"/var/lib/{NODE}")
        pi.run(f"{INSTALL} ./{later.name}")
        for unit, pid in pids.items():
            pi.running(unit, instead_of=pid)
        assert pi.show("pqcity-gateway", "ActiveState") == "inactive"
        assert "--keep 2" in pi.show(f"{SERVER}-backup", "ExecStart")
        assert identity(pi, f"/var/lib/{NODE}") == keys
        world.assert_outbox_arrives(pi, "north-1")
        world.city.command("audit")

    def test_removal_stops_the_services_and_keeps_the_data(self, pi):
        keys = identity(pi, f"/var/lib/{NODE}")
        pi.run(f"sudo apt-get remove -qy pqcity; sudo systemctl start {NODE}")
        assert pi.show(NODE, "ActiveState") == pi.show(SERVER, "ActiveState") == "inactive"
        assert f"stays in /var/lib/{NODE}" in pi.run("sudo dpkg --purge pqcity")
        assert pi.show(NODE, "LoadState") == "not-found"
        assert identity(pi, f"/var/lib/{NODE}") == keys


class TestAttended:
    def test_a_typed_token_gives_a_running_service(self, world, pi):
        world.source.rows.clear()
        world.source.intercept = lambda _: None
        world.add(10)
        pi.boot().run(f"sudo pqcity node enroll {world.city.invite('north-2').text()}")
        pi.running(NODE)
        world.assert_delivered_once(pi, "north-2")

    def test_the_service_gets_only_the_serial_port_that_a_source_needs(self, world, pi):
        def arrives(port, value):
            port.sendall(b'{"level": %d}\n' % value)
            return world.city.count(f"readings WHERE series LIKE '%level' AND value = {value}")

        def plug_in(number):
            (port := socket.socket(socket.AF_UNIX)).connect(str(pi.serial_ports[number]))
            pi.until(lambda: f"ttyUSB{number}" in pi.run("find /dev -name 'tty*' -group dialout"))
            return port

        probe = 'for n in 0 1; do true </dev/ttyUSB$n && echo {\\"port$n\\":1}; done; true'
        pi.write(
            f"/var/lib/{NODE}/node.toml",
            '[[source]]\ntype = "serial"\nport = "/dev/ttyUSB0"\n'
            f"[[source]]\ntype = 'command'\ninterval = 10\ncommand = ['bash', '-c', '{probe}']\n",
        )
        assert "may not use /dev/ttyUSB0" in pi.run("sudo pqcity node doctor", status=1)
        pid = pi.running(NODE)
        assert "may use /dev/ttyUSB0, the group dialout" in pi.run("sudo pqcity node install")
        pi.running(NODE, instead_of=pid)
        with plug_in(0) as port, plug_in(1):  # after the service has started
            pi.until(lambda: arrives(port, 7))
            probes = world.city.count("readings WHERE series LIKE '%port0'")
            pi.until(lambda: world.city.count("readings WHERE series LIKE '%port0'") > probes + 2)
            assert not world.city.count("readings WHERE series LIKE '%port1'")

    def test_the_service_reads_a_private_home_and_the_doctor_tests_as_it(self, world, pi):
        def stored(series, value):
            return world.city.count(f"readings WHERE series = '{series}' AND value = {value}")

        version = pi.run("python3 -c 'import sys; print(*sys.version_info[:2], sep=\".\")'")
        packages = f"venv/lib/python{version}/site-packages"
        pi.run(
            f"chmod 700 ~; umask 022; mkdir -p venv/bin {packages} .private\n"
            "ln -s /usr/bin/python3 venv/bin/python; echo home = /usr/bin >venv/pyvenv.cfg\n"
            f"echo LEVEL = 61 >{packages}/meter.py; echo secret >.private/token\n"
            "printf 'time,depth\\n2026-03-01T12:00:00Z,3\\n' >well.csv"
        )
        pi.write(
            "/home/pi/noise.py",
            "import grp, json, os, meter\n"
            "seen = os.access('/home/pi/.private/token', os.R_OK)\n"
            "hears = grp.getgrnam('audio').gr_gid in os.getgroups()\n"
            "print(json.dumps({'noise': meter.LEVEL, 'seen': +seen, 'hears': +hears}))\n",
        )
        pi.write(
            f"/var/lib/{NODE}/node.toml",
            "[[source]]\ntype = 'command'\ninterval = 10\ndevices = ['/dev/snd']\n"
            "command = ['/home/pi/venv/bin/python', '/home/pi/noise.py']\n"
            "[[source]]\ntype = 'csv'\npath = '/home/pi/well.csv'\nzone = 'UTC'\n",
        )
        assert "install` again" in pi.run("sudo pqcity node try csv", status=1)
        assert "Cannot run /home/pi/venv" in pi.run("sudo pqcity node doctor", status=1)
        pid = pi.running(NODE)
        assert "the files in /home/pi" in pi.run("sudo pqcity node install")
        pi.running(NODE, instead_of=pid)
        pi.until(lambda: stored("noise", 61) and stored("depth", 3))
        assert stored("seen", 0) and stored("hears", 1)
        pi.run("printf 'time,depth\\n2026-03-01T13:00:00Z,4\\n' >new; mv new well.csv")
        pi.until(lambda: stored("depth", 4))
        assert "noise.py gives 3 series" in pi.run("sudo pqcity node doctor")
        assert re.search(r"seen +0", pi.run("sudo pqcity node try command"))
        pi.run("sudo -u nobody ls /home/pi", status=2)

    def test_a_shutdown_waits_for_the_last_checkpoint(self, world, pi):
        world.add(3)
        pi.until(lambda: world.stored("north-2") == len(world.source.rows))
        unproved = "readings WHERE node = 'north-2' AND proved = 0"
        assert world.city.count(unproved)
        pi.shut_down()
        assert not world.city.count(unproved)
