"""1-Wire, IIO, Modbus, serial lines and commands, against stand-ins and a real outbox."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_node.inputs import serial_port
from pqcity_node.inputs.base import sysfs
from pqcity_node.inputs.types import parse_sources
from pqcity_node.settings.checks import checked_sources
from pqcity_node.settings.config import NodeConfig
from support.captured import until
from support.city import alive, free_ports
from support.sensors import (
    IIO,
    W1,
    Bench,
    iio_device,
    in_background,
    modbus_device,
    null_modem,
    probe,
    terminal,
)

MANUAL = (Path(__file__).parents[2] / "docs" / "sensors.md").read_text()
EXAMPLES = {
    table["type"]: table
    for text in re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    for table in tomllib.loads(text)["source"]
}
WEIR = "28-0316a2795aff"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(sysfs, "RETRY_SECONDS", 0)
    monkeypatch.setattr(serial_port, "REOPEN_SECONDS", 0.02)
    monkeypatch.setattr(serial_port, "QUIET_SECONDS", 0.02)
    return Bench(tmp_path)


def test_probes(bench, tmp_path):
    probe(tmp_path, WEIR, 23125)
    probe(tmp_path, "10-01", -10062)
    probe(tmp_path, "28-02", 85000, scratchpad="50 05 4b 46 7f ff 10 10 bd")  # truly 85 °C
    probe(tmp_path, "28-03", 85000, scratchpad="50 05 4b 46 7f ff 0c 10 1c")
    probe(tmp_path, "28-04", 23125, crc="NO")
    probe(tmp_path, "28-05", 0, scratchpad=" ".join(["00"] * 9))
    probe(tmp_path, "28-06", 127937)
    probe(tmp_path, "00-400000000000", 0)  # what a floating line makes up
    bench.read(**EXAMPLES["w1"], name="w1", path=W1, latitude=49.2, longitude=8.1)
    assert bench.latest() == {WEIR: 23.125, "10-01": -10.062, "28-02": 85}
    assert bench.series()[WEIR] == {
        "name": "River at the weir",
        "property": "temperature",
        "unit": "°C",
        "latitude": 49.2,
        "longitude": 8.1,
    }
    assert bench.summary().lost == bench.tally("w1").count == 4
    assert re.search("28-03.*power-on.*28-04.*checksum.*28-05.*answer.*28-06", bench.problem())


def test_a_probe_that_hangs_or_is_unplugged_stalls_no_other_and_returns(bench, tmp_path):
    probe(tmp_path, "28-01", 1000)
    hung, loose = probe(tmp_path, "28-02", 0) / "w1_slave", probe(tmp_path, "28-03", 3000)
    hung.unlink()
    os.mkfifo(hung)
    with bench.serving(bench.source(type="w1", path=W1, interval=0.02, timeout=0.1)):
        until(lambda: "28-02 hangs" in bench.problem() and "28-03" in bench.latest())
        loose.unlink()
        until(lambda: "28-03 is unplugged" in bench.problem())
        probe(tmp_path, "28-01", 1500)
        until(lambda: bench.latest()["28-01"] == 1.5)
        probe(tmp_path, "28-02", 2000)
        probe(tmp_path, "28-03", 3500)
        until(lambda: bench.latest() == {"28-01": 1.5, "28-02": 2, "28-03": 3.5})
        until(lambda: not bench.problem())


def test_a_full_outbox_counts_what_a_sensor_gave(bench, tmp_path):
    probe(tmp_path, WEIR, 1000)
    bench.config.outbox = structs.replace(bench.config.outbox, max_mb=0.001)
    bench.read(type="w1", path=W1)
    assert (bench.backlog(), bench.summary().lost) == (0, 1)


def test_iio_channels(bench, tmp_path):
    air = {
        "in_temp_input": 21340,
        "in_humidityrelative_input": 45210,
        "in_pressure_input": "101.325",
    }
    iio_device(tmp_path, 0, "1-0076", name="bme280", in_temp_oversampling_ratio=2, **air)
    old = {"in_humidityrelative_input": "45.21", "in_pressure_input": "1013.25"}
    iio_device(tmp_path, 1, "1-0077", name="bme680", **old)
    adc = {"in_voltage0_raw": 1000, "in_voltage1_raw": 1000, "in_voltage0-voltage1_raw": -8}
    scales = {"in_voltage_scale": "0.125", "in_voltage1_scale": 2, "in_voltage-voltage_scale": 4}
    iio_device(tmp_path, 2, "1-0048", name="ads1115", label="tank", **adc, **scales)
    raw = {"in_temp_raw": 26000, "in_temp_offset": "-16852", "in_temp_scale": "2.670288"}
    iio_device(tmp_path, 3, "1-0044", name="sht", in_intensity_ir_raw=7, in_ph_raw="", **raw)
    iio_device(
        tmp_path,
        4,
        "1-0062",
        name="scd",
        in_concentration_co2_raw=612,
        in_concentration_co2_scale="0.0001",
    )
    bench.read(type="iio", name="iio", path=IIO)
    units = {series: info.get("unit") for series, info in bench.series().items()}
    assert {series: (value, units[series]) for series, value in bench.latest().items()} == {
        "bme280@1-0076/temp": (21.34, "°C"),
        "bme280@1-0076/humidityrelative": (45.21, "%"),
        "bme280@1-0076/pressure": (1013.25, "hPa"),
        "bme680@1-0077/humidityrelative": (45.21, "%"),
        "bme680@1-0077/pressure": (1013.25, "hPa"),
        "tank/voltage0": (0.125, "V"),
        "tank/voltage1": (2, "V"),
        "tank/voltage0-voltage1": (-0.032, "V"),
        "sht@1-0044/temp": (24.42779462, "°C"),
        "sht@1-0044/intensity_ir": (7, None),
        "scd@1-0062/concentration_co2": (612, "ppm"),
    }
    assert "sht@1-0044/ph cannot be read" in bench.tally("iio").reason


def test_an_iio_series_outlives_a_change_of_number(bench, tmp_path):
    for boot, addresses in enumerate((["1-0076", "1-0077"], ["1-0077", "1-0076"])):
        for number, address in enumerate(addresses):
            iio_device(
                tmp_path / str(boot), number, address, name="bmp280", in_temp_input=address[2:]
            )
        bench.read(type="iio", name="iio", path=f"{boot}/{IIO}")
        assert bench.latest() == {"bmp280@1-0076/temp": 0.076, "bmp280@1-0077/temp": 0.077}


UNITS = {1: ([0xFF85, 0x0001, 0x86A0, 0x7FC0, 0], [0, 0, 0x6666, 0x41AA]), 2: ([42], [0])}


def test_modbus_over_tcp(bench):
    (port,) = free_ports(1)
    registers = EXAMPLES["modbus"]["registers"] + [
        {"name": "total", "number": 40002, "type": "uint32", "scale": 0.1, "offset": -1},
        {"name": "swapped", "number": 2, "byte_order": "little"},
        {"name": "nan", "address": 3, "type": "float32"},
        {"name": "absent", "address": 40001},
        {"name": "pump", "address": 0, "table": "coil"},
        {"name": "other", "address": 0, "unit_id": 2},
    ]
    table = {"type": "modbus", "url": f"tcp://127.0.0.1:{port}", "registers": registers}
    with bench.serving(bench.source(**table, interval=0.05)):
        until(lambda: "Cannot connect" in bench.problem())
        with modbus_device(UNITS, port):
            until(
                lambda: re.search("nan is not a number.*absent: .*counts from 0", bench.problem())
            )
    expected = {
        "level": -1.23,
        "flow": 21.3,
        "total": 9999,
        "swapped": 256,
        "pump": True,
        "other": 42,
    }
    assert bench.latest() == expected and bench.series()["flow"]["unit"] == "m³/h"


def test_modbus_units_share_a_serial_line_with_a_dead_one(bench, tmp_path):
    def source(unit_id, timeout):
        url, registers = f"rtu://{tmp_path}/port", [{"name": f"unit {unit_id}", "address": 0}]
        keys = {"unit_id": unit_id, "interval": 0.5, "timeout": timeout}
        return bench.serving(bench.source(type="modbus", url=url, registers=registers, **keys))

    with (
        null_modem(tmp_path / "port", tmp_path / "far"),
        modbus_device(UNITS, tmp_path / "far"),
        source(9, 0.1),
        source(1, 3),
        source(2, 3),
    ):
        until(lambda: bench.latest() == {"unit 1": 0xFF85, "unit 2": 42})
        until(lambda: "Unit 9" in bench.problem())


def test_a_serial_line_that_falls_silent_is_unplugged_and_returns(bench, tmp_path):
    port = tmp_path / "port"
    keys = {"name": "uart", "port": port, "interval": 0.02, "timeout": 0.1}
    source = bench.source(**EXAMPLES["serial"] | keys)
    with bench.serving(source):
        until(lambda: "Plug it in" in bench.problem())
        with terminal(port) as device:
            until(lambda: "no reading for 0.1 s" in bench.problem())
            assert "in use" in source.check()
            os.write(device, b'{"t": 1}\r\n\xfe\x80\r\n{"t": 2, "h')
            until(lambda: bench.backlog() == 1)
            os.write(device, b'": 3}\r21.5\n')
            until(lambda: bench.backlog() == 4)
            assert bench.latest() == {"t": 2, "h": 3, "uart": 21.5}
            assert bench.tally("uart").count == 1
        until(lambda: "Plug it in" in bench.problem())
        with terminal(port) as device, in_background(lambda: os.write(device, b"7\n")):
            until(lambda: bench.latest()["uart"] == 7 and not bench.problem())


def test_a_port_that_is_opened_in_mid_line_misreads_nothing(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(serial_port, "QUIET_SECONDS", 10)
    with terminal(tmp_path / "port") as device, in_background(lambda: os.write(device, b"1.5\n2")):
        bench.read(type="serial", port="port", interval=0.02)
    assert set(bench.results().values()) == {21.5}


def python(code, **keys):
    return {"type": "command", "name": "script", "command": [sys.executable, "-Sc", code], **keys}


def test_what_a_command_prints(bench, tmp_path):
    (tmp_path / "read_noise.py").write_text("print('{\\n  \"laeq\": 61.5\\n}')")
    bench.read(**EXAMPLES["command"])
    bench.read(type="command", command=["printf", '{"a": 1}\n{"b": "$HOME; `x`"}\n'])
    assert bench.latest() == {"laeq": 61.5, "a": 1, "b": "$HOME; `x`"}
    assert bench.series()["laeq"]["unit"] == "dB(A)"
    assert {source for source, _ in bench.records()} == {"read_noise.py", "printf"}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (python("print(1); raise SystemExit('no sensor')"), "status 1. no sensor"),
        (python("while True: print('1' * 9999)"), "over 256,000 bytes"),
        (python("pass"), "it is empty"),
        (python("print('{\"t\": 1}')", fields=["T"]), "no value for 'T'"),
        ({"type": "command", "command": ["./absent"]}, "Cannot run ./absent"),
        ({"type": "w1", "path": "absent"}, "dtoverlay=w1-gpio"),
        ({"type": "iio", "path": "absent"}, "no IIO sensor"),
        ({"type": "serial", "port": "outbox.db"}, "Check that it is a serial port"),
        ({"type": "csv", "path": "absent"}, "No such file"),
    ],
)
def test_once_and_the_doctor_name_a_fault(bench, table, cause):
    for attempt in (lambda: bench.read(**table), bench.source(**table).check):
        with pytest.raises(PqcityError, match=re.escape(cause)):
            attempt()
    assert bench.backlog() == 0


def test_a_command_that_hangs_is_killed_with_its_children(bench, tmp_path):
    with pytest.raises(PqcityError, match="timeout"):
        bench.read(
            type="command", command=["sh", "-c", "sleep 99 & echo $! > pid; wait"], timeout=0.5
        )
    until(lambda: not alive(int((tmp_path / "pid").read_text())))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_under_sudo_a_command_runs_as_the_folders_owner(bench, tmp_path):
    os.chown(tmp_path, 999, 999)
    bench.read(type="command", command=["id", "-u"])
    assert bench.latest() == {"id": 999}


MODBUS = {"type": "modbus", "url": "tcp://meter", "registers": [{"name": "a", "address": 0}]}


def test_a_server_may_name_no_file_device_or_program():
    allowed = [
        {"type": "w1"},
        {"type": "iio"},
        {"type": "hwmon"},
        MODBUS,
        MODBUS | {"url": "rtu+tcp://meter:4001"},
    ]
    local = [EXAMPLES["serial"], EXAMPLES["command"], {"type": "csv", "path": "well.csv"}]
    local += [{"type": "w1", "path": "/etc"}, {"type": "iio", "path": "/sys/bus/iio/devices/../.."}]
    local += [MODBUS | {"url": url} for url in ("/dev/ttyS0", "rtu:///dev/ttyS0", "modbus:/dev/x")]
    local += [MODBUS | {"url": url} for url in ("/dev/x://y", "rtu:/dev/x://y", "/dev/x?://y")]
    service = {"url": "https://example.org/v1.1"}
    allowed += [service | {"username": "a", "password": "b"}]
    local += [service | {"ca_file": "keys/membership.json"}, {"url": "keys/membership.json"}]
    for own in (NodeConfig(), NodeConfig(source_hosts=("*",))):
        assert len(checked_sources(allowed, own, "http://server")) == len(allowed)
        for section in local:
            with pytest.raises(PqcityError, match="can be set only in"):
                checked_sources([section], own, "http://server")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"type": "1w"}, "Did you mean 'w1'"),
        ({"port": "/dev/ttyS0"}, 'It goes with type = "serial"'),
        ({"type": "serial", "port": "a", "baudrate": 1}, "Did you mean 'baud'"),
        ({"type": "command", "command": "ls -l"}, "give it as a list"),
        ({"type": "w1", "interval": "soon"}, "duration"),
        ({"type": "serial", "port": "a", "format": "JSON"}, "source.format cannot be 'JSON'; give"),
        ({"type": "w1", "latitude": 1}, "go together"),
        ({"type": "csv", "path": "a", "zone": "Berlin"}, "Europe/Berlin"),
        ({"type": "csv", "path": "a", "encoding": "ansi?"}, "cp1252"),
        (MODBUS | {"url": "meter:502"}, "tcp://HOST:502"),
        (MODBUS | {"registers": [{"name": "a", "adress": 0}]}, "Did you mean 'address'"),
        (MODBUS | {"registers": [{"name": "a", "address": 0, "type": "f"}]}, "float32"),
    ],
)
def test_a_wrong_setting_is_named(table, cause):
    with pytest.raises(PqcityError, match=re.escape(cause)):
        parse_sources([table])


def test_a_library_loads_only_with_its_type():
    code = (
        "import sys, pathlib, pqcity_node.upkeep.doctor, pqcity_node.inputs.types as s\n"
        "s.parse_sources([{'type': 'w1'}])[0].open(pathlib.Path())\n"
        "print(*sys.modules.keys() & {'serial', 'pymodbus', 'asyncio'}, end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b""
