"""`node sensors` and `node try`, and sensors on a real node."""

import json
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from pqcity.main import pqcity as command
from pqcity_broker.supervisor import tied
from pqcity_core.disk import files
from pqcity_node.settings import config
from pqcity_node.upkeep import doctor, status
from support.city import PQCITY, free_ports, need, peak_memory, pqcity, wait_for
from support.sensors import (
    HWMON,
    IIO,
    W1,
    hwmon_device,
    iio_device,
    in_background,
    modbus_device,
    probe,
    terminal,
)


def call(*arguments, **how):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False, **how)


def test_what_sensors_prints_can_be_pasted_and_tried(tmp_path):
    (folder := tmp_path / "node").mkdir()
    listing = ("node", "sensors", "--dir", folder, "--root", tmp_path)
    assert "Nothing is attached" in call(*listing).stdout
    probe(tmp_path, "28-01", 23125)
    probe(tmp_path, "28-02", 0, crc="NO")
    iio_device(tmp_path, 0, "1-0076", name="bme280", in_pressure_input="101.3")
    (tmp_path / "dev/serial/by-id").mkdir(parents=True)
    (tmp_path / "dev/ttyUSB0").touch()
    (tmp_path / "dev/serial/by-id/usb-meter").symlink_to("../../ttyUSB0")
    listed = call(*listing).stdout
    assert "28-01: 23.125 °C" in listed and "28-02 gave a bad checksum" in listed
    (folder / "node.toml").write_text(listed.replace("# names", "names"))
    w1, _, serial = config.load(folder).source
    assert list(w1.names) == ["28-01"] and serial.port.endswith("by-id/usb-meter")
    assert call(*listing).stdout.count("In node.toml already") == 2

    tried = call("node", "try", "--dir", folder, "iio")
    assert tried.exit_code == 0 and "bme280@1-0076/pressure  1013 hPa" in tried.stdout
    tried = call("node", "try", "--dir", folder)
    assert tried.exit_code == 1 and "bad checksum" in tried.stderr and "23.125" in tried.stdout
    assert [path.name for path in folder.iterdir()] == ["node.toml"]


def test_try_maps_a_pasted_message(tmp_path):
    message = '{"values": [{"kind": "pm10", "amount": 14.20}], "t": 1772366400}'
    keys = [f"--set={key}" for key in ("each=values", "key=kind", "value=amount", "time=t")]
    tried = call("node", "try", "--dir", tmp_path, message, *keys)
    assert tried.stdout.split() == ["pm10", "14.20", "2026-03-01T12:00:00Z"]
    (tmp_path / "gateway.toml").write_text('[[subscribe]]\ntopic = "a/+"\nfields = ["t"]')
    gateway = ("gateway", "try", "--dir", tmp_path, "--topic", "a/b", "--json", "--message", "-")
    row = json.loads(call(*gateway, input=message).stdout)
    assert (row["series"], row["result"], row["time_from_node"]) == ("a/b/t", 1772366400, True)
    tried = call(*gateway, input='{"T": "\x1b[2J"}'.replace("\x1b", "\x9b"))
    assert (
        tried.exit_code == 1 and "no value for 't'" in tried.stderr and "\x9b" not in tried.stderr
    )


@pytest.fixture
def sources(tmp_path):
    """A table of each type, by type. Each gives the value 21.5."""
    (port,) = free_ports(1)
    probe(tmp_path, "28-01", 21500)
    iio_device(tmp_path, 0, "1-0076", name="bme280", in_temp_input=21500)
    hwmon_device(tmp_path, 0, "1-0044", name="sht3x", temp1_input=21500)
    (tmp_path / "log.csv").write_text("time,level (m)\n2026-03-01T12:00:00Z,21.5\n")
    tables = {
        "w1": f'path = "{tmp_path / W1}"',
        "iio": f'path = "{tmp_path / IIO}"',
        "hwmon": f'path = "{tmp_path / HWMON}"',
        "modbus": f'url = "tcp://127.0.0.1:{port}"\n'
        '[[source.registers]]\nname = "t"\naddress = 0\nscale = 0.1',
        "serial": f'port = "{tmp_path}/port"',
        "command": 'command = ["echo", "21,5"]',
        "csv": f'path = "{tmp_path}/log.csv"\nzone = "Europe/Berlin"',
    }
    with terminal(tmp_path / "port") as device, modbus_device({1: ([215], [0])}, port):
        os.set_blocking(device, False)

        def speak():
            time.sleep(0.02)
            with suppress(BlockingIOError):
                os.write(device, b"21.5\n")

        with in_background(speak):
            yield {
                type: f'[[source]]\ntype = "{type}"\nname = "{type}"\ninterval = 0.2\n{keys}\n'
                for type, keys in tables.items()
            }


@pytest.mark.system
def test_every_type_reaches_the_server_and_a_fault_shows_in_status(city, sources, tmp_path):
    folder = city.start().enrol("pi")
    (folder / "node.toml").write_text("".join(sources.values()))
    found = [one for one in doctor.examine(folder, "node", list) if one.subject == "source"]
    assert [one.verdict for one in found] == ["ok"] * len(sources)
    probe(tmp_path, "28-02", 0, crc="NO")
    pqcity("node", "run", "--once", "--dir", folder)
    rows = city.rows("SELECT DISTINCT source, value FROM readings")
    assert sorted(rows) == [(type, 21.5) for type in sorted(sources)]
    described = "SELECT name, property, unit FROM series WHERE source = 'w1'"
    assert city.rows(described) == [("28-01", "temperature", "°C")]
    report = status.report(folder)
    assert report.flat()["unusable"]["w1"]["count"] == report.heartbeat.lost == 1
    assert "1 from w1; the latest, at" in "".join(status.lines(report))


@pytest.mark.optional
@pytest.mark.parametrize(
    "type", ["w1", "iio", "hwmon", "modbus", "serial", "command", "csv", "all"]
)
def test_a_node_stays_under_65_mb(city, sources, tmp_path, type):
    folder, rows = city.start().enrol("pi"), 50_000 * (type in ("csv", "all"))
    with (tmp_path / "log.csv").open("a") as file:
        file.writelines(f"{1_772_366_401 + n},{n}\n" for n in range(rows))
    text = sources.get(type) or "".join(sources.values())
    (folder / "node.toml").write_text("flush_interval = 0\n" + text)
    node = city.start_node(folder)
    wait_for(lambda: city.count() >= (rows or 10))
    print(f"{type}: {peak_memory(node.pid)} MB")
    assert peak_memory(node.pid) < 65


@pytest.mark.optional
def test_a_node_that_starts_in_1970_dates_its_readings_afterwards(city, sources, tmp_path):
    need(shutil.which("faketime"), "faketime")
    folder, setting = city.start().enrol("pi"), tmp_path / "faketime"
    (folder / "node.toml").write_text("flush_interval = 0\n" + sources["w1"])
    setting.write_text(f"-{int(time.time()) - 1000}")
    environment = os.environ | {
        "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
        "FAKETIME_TIMESTAMP_FILE": str(setting),
        "FAKETIME_NO_CACHE": "1",
        "NO_FAKE_STAT": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }
    began = time.time()
    once = pqcity("node", "run", "--once", "--dir", folder, env=environment, check=False)
    assert once.returncode == 1 and "until its clock is set" in once.stderr
    ended = time.time()
    node = subprocess.Popen(tied([*PQCITY, "node", "run", "--dir", folder]), env=environment)
    city.processes.append(node)
    wait_for(lambda: city.count("nodes WHERE source_errors LIKE '%clock is set%'"))
    assert city.count() == 0
    files.write(setting, b"+0")
    wait_for(lambda: city.count(f"readings WHERE time < {ended}") and city.count() > 2)
    times = [when for (when,) in city.rows("SELECT time FROM readings ORDER BY time")]
    assert began < times[0] < ended < times[1] <= times[-1] < time.time()
