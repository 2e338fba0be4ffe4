"""What Modbus registers mean, and answers that come too late."""

import os
import re
import select
import socket
import struct
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest
from pymodbus.framer import FramerRTU

from pqcity_core.errors import PqcityError
from pqcity_node.inputs.types import parse_sources
from support.captured import until
from support.sensors import Bench, in_background, terminal

TIMEOUT = 0.15


class Meter:
    """An RTU unit that answers one request after another, each when `delay` says."""

    def __init__(self):
        self.words, self.requests, self.end = {}, [], None
        self.delay = lambda address: 0
        self.deaf_while_busy = False

    def serve(self):
        if self.end is None or not select.select([self.end], [], [], 0.002)[0]:
            return
        with suppress(OSError, struct.error):
            unit, function, address, count = struct.unpack(">BBHH2x", os.read(self.end, 8))
            self.requests.append(range(address, address + count))
            time.sleep(self.delay(address))
            if self.deaf_while_busy and select.select([self.end], [], [], 0)[0]:
                os.read(self.end, 4096)
            words = [self.words.get(at, 0) for at in self.requests[-1]]
            frame = struct.pack(f">BBB{count}H", unit, function, 2 * count, *words)
            os.write(self.end, frame + FramerRTU.compute_CRC(frame).to_bytes(2))


@contextmanager
def converter(meter):
    """Passes the line's bytes to whoever connected last, as RS-485 converters do."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as callers:

        def accept():
            if select.select([listener], [], [], 0)[0]:
                meter.end = callers.enter_context(listener.accept()[0]).fileno()

        with in_background(accept):
            yield f"rtu+tcp://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def meter(request, tmp_path):
    meter = Meter()
    with ExitStack() as stack:
        if getattr(request, "param", "rtu+tcp") == "serial":
            meter.end = stack.enter_context(terminal(tmp_path / "port"))
            meter.url = f"rtu://{tmp_path}/port"
        else:
            meter.url = stack.enter_context(converter(meter))
        stack.enter_context(in_background(meter.serve))
        yield meter


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.mark.parametrize(
    ("keys", "words", "expected"),
    [
        ({"type": "int16", "exponent_address": 12}, [0xFF38, 7, 0xFFFE], -2),
        ({"type": "uint32", "exponent_address": 12, "scale": 0.001}, [1, 0, 3], 65536),
        ({"exponent_address": 11, "byte_order": "little"}, [0x0500, 0x0100], 50),
        ({"exponent_address": 11}, [5, 0x8000], None),
        ({"bits": 15}, [0x8000], 1),
        ({"bits": [7, 4]}, [0x12A4], 10),
        ({"bits": [0, 7], "type": "int16"}, [0x12FE], -2),
        ({"bits": [12, 19], "type": "uint32"}, [0x000A, 0xB000], 0xAB),
        ({"bits": [0, 15]}, [0xFFFF], 0xFFFF),
        ({"bits": [8, 15], "no_data": 255}, [0xFF01], None),
        ({}, [0xFFFF], None),
        ({}, [0], 0),
        ({}, [0x8000], 32768),
        ({"type": "int16"}, [0xFFFF], -1),
        ({"type": "int16", "scale": 0.1}, [0x8000], None),
        ({"type": "int16"}, [0x7FFF], None),
        ({"type": "int64", "word_order": "little"}, [0, 0, 0, 0x8000], None),
        ({"type": "uint32"}, [0, 0xFFFF], 65535),
        ({"type": "float32"}, [0xFF7F, 0xFFFF], None),
        ({"no_data": []}, [0xFFFF], 65535),
        ({"no_data": 9999, "scale": 0.1}, [9999], None),
        ({"no_data": 9999}, [0xFFFF], 65535),
        ({"no_data": [0x8001, 0], "type": "int16"}, [0x8001], None),
    ],
)
def test_a_register(bench, meter, keys, words, expected):
    meter.words = dict(enumerate(words, 10))
    settings = {
        "type": "modbus",
        "url": meter.url,
        "registers": [{"name": "a", "address": 10} | keys],
    }
    bench.read(**settings)
    assert bench.latest().get("a") == expected and not bench.summary().lost
    assert meter.requests == [range(10, 10 + len(words))]
    assert ("no value for a" in bench.source(**settings).check()) == (expected is None)


def test_a_sources_no_data_is_raw_and_yields_to_a_registers(bench, meter):
    meter.words = {0: 0, 1: 400, 2: 0xFFFF, 3: 0}
    registers = [
        {"name": "absent", "address": 0},
        {"name": "freezing", "address": 1, "scale": 0.1, "offset": -40},
        {"name": "counter", "address": 2},
        {"name": "idle", "address": 3, "no_data": []},
    ]
    bench.read(type="modbus", url=meter.url, registers=registers, no_data=0)
    assert bench.latest() == {"freezing": 0, "counter": 65535, "idle": 0}


def test_an_exponent_that_cannot_be_one_gives_no_reading(bench, meter):
    meter.words = {3: 2300, 4: 17}
    registers = [{"name": "volts", "number": 40005, "exponent_address": 3}]
    with pytest.raises(PqcityError, match="exponent of 2300; check `exponent_address`"):
        bench.read(type="modbus", url=meter.url, registers=registers)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"exponent_address": 40085}, "counts from 0"),
        ({"exponent_address": 1, "type": "int32"}, "outside the value"),
        ({"bits": [8, 16]}, "not uint16"),
        ({"bits": 0, "type": "float32"}, "not float32"),
        ({"bits": 0, "table": "coil"}, "takes no bits"),
    ],
)
def test_a_wrong_register_is_named(keys, cause):
    registers = [{"name": "a", "address": 0} | keys]
    with pytest.raises(PqcityError, match=re.escape(cause)):
        parse_sources([{"type": "modbus", "url": "tcp://meter", "registers": registers}])


def source(bench, meter, *addresses):
    registers = [{"name": str(address), "address": address} for address in addresses]
    keys = {"name": str(addresses), "interval": 0.05, "timeout": TIMEOUT}
    return bench.source(type="modbus", url=meter.url, registers=registers, **keys)


def assert_none_is_misread(bench):
    assert {(series, value) for (series, _), value in bench.results().items()} <= {
        (str(address), 100 + address) for address in range(5)
    }


@pytest.mark.parametrize("meter", ["serial", "rtu+tcp"], indirect=True)
@pytest.mark.parametrize("deaf", [False, True], ids=["queues", "is deaf"])
@pytest.mark.parametrize("timeouts", [1.5, 4.5])
def test_a_late_answer_is_not_taken_for_a_later_register(bench, meter, deaf, timeouts):
    meter.words, meter.deaf_while_busy = {address: 100 + address for address in range(5)}, deaf
    delays = [timeouts * TIMEOUT]
    meter.delay = lambda address: delays.pop() if address == 2 and delays else 0
    with bench.serving(source(bench, meter, 1, 2)), bench.serving(source(bench, meter, 3, 4)):
        until(lambda: not delays)
        before = bench.backlog()
        until(lambda: bench.backlog() >= before + 12 and len(bench.latest()) == 4)
    assert_none_is_misread(bench)


@pytest.mark.parametrize("meter", ["serial", "rtu+tcp"], indirect=True)
def test_a_unit_that_is_always_too_slow_gives_nothing_wrong(bench, meter):
    meter.words = {address: 100 + address for address in range(5)}
    meter.delay = lambda address: 2.5 * TIMEOUT
    with bench.serving(source(bench, meter, 1)), bench.serving(source(bench, meter, 3)):
        until(lambda: len(meter.requests) >= 6 and "`timeout`" in bench.problem())
    assert_none_is_misread(bench)
