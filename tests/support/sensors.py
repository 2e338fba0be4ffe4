"""Stand-ins for sensors: folders laid out as the kernel's, pseudo-terminals and a Modbus device."""

import asyncio
import json
import os
import select
import threading
import tty
from contextlib import contextmanager

from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from pqcity_node.inputs.base.tally import CURSOR_PREFIX, Tally
from pqcity_node.inputs.types import parse_sources

from .captured import Captured

W1, IIO = "sys/bus/w1/devices", "sys/bus/iio/devices"
HWMON = "sys/class/hwmon"


class Bench(Captured):
    """An outbox, with sources made from a table's keys."""

    def source(self, **keys):
        plain = {key: str(v) if isinstance(v, os.PathLike) else v for key, v in keys.items()}
        return parse_sources([plain])[0].open(self.folder)

    def read(self, **keys):
        self.source(**keys).run(self, threading.Event(), once=True)

    def latest(self):
        return {r.series: json.loads(r.body)["result"] for _, r in self.records()}

    def problem(self):
        return " ".join(self.errors().values())

    def tally(self, source):
        return Tally(**json.loads(self.cursor(CURSOR_PREFIX + source) or "{}"))


def _device(root, place, bus, files):
    folder, link = root / "sys/devices" / place, root / bus / place.rpartition("/")[2]
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / "draft").write_text(f"{text}\n")
        (folder / "draft").replace(folder / name)
    link.parent.mkdir(parents=True, exist_ok=True)
    if not link.is_symlink():
        link.symlink_to(folder)
    return link


def probe(root, id, millidegrees, crc="YES", scratchpad="72 01 4b 46 7f ff 0e 10 57"):
    _device(root, "w1_bus_master1", W1, {"w1_master_slave_count": 1})
    text = f"{scratchpad} : crc={scratchpad[-2:]} {crc}\n{scratchpad} t={millidegrees}"
    return _device(root, f"w1_bus_master1/{id}", W1, {"w1_slave": text})


def iio_device(root, number, address, **files):
    return _device(root, f"platform/i2c-1/{address}/iio:device{number}", IIO, files)


def hwmon_device(root, number, address, **files):
    link = _device(root, f"platform/i2c-1/{address}/hwmon/hwmon{number}", HWMON, files)
    (link / "device").symlink_to(link.resolve().parents[1])
    return link


@contextmanager
def terminal(link):
    """The device's end of a serial port at `link`, which is unplugged on leaving."""
    device, port = os.openpty()
    tty.setraw(port)
    link.symlink_to(os.ttyname(port))
    try:
        yield device
    finally:
        link.unlink()
        os.close(port)
        os.close(device)


@contextmanager
def in_background(step):
    stop = threading.Event()

    def repeat():
        while not stop.wait(0.002):
            step()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def null_modem(one, other):
    with terminal(one) as a, terminal(other) as b:

        def carry():
            for end in select.select([a, b], [], [], 0.01)[0]:
                os.write(a + b - end, os.read(end, 4096))

        with in_background(carry):
            yield


@contextmanager
def modbus_device(units, port):
    """`units` has holding and input registers by unit id. `port` is TCP's, or a serial port."""

    def device(id, holding, inputs):
        bits = [[SimData(0, values=[True, False], datatype=DataType.BITS)] for _ in "cd"]
        words = [[SimData(0, values=v, datatype=DataType.REGISTERS)] for v in (holding, inputs)]
        return SimDevice(id, (*bits, *words))

    async def start():
        devices = [device(id, *tables) for id, tables in units.items()]
        if isinstance(port, int):
            server = ModbusTcpServer(devices, address=("127.0.0.1", port))
        else:
            server = ModbusSerialServer(devices, port=str(port), ignore_missing_devices=True)
        await server.serve_forever(background=True)
        return server

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(start())
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield
    finally:
        asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
