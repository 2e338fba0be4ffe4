"""Reads the registers. The line is held for one round only, so that sources can share it."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pymodbus import FramerType, ModbusException
from pymodbus.client import ModbusBaseSyncClient, ModbusSerialClient, ModbusTcpClient

from pqcity_core.errors import PqcityError

from ...readings import clock
from ...readings.reading import Reading, number
from ...readings.unusable import Unusable
from ..base.sampling import Outcome, Read, Sampler
from ..base.serial_line import PortInUse, open_port
from .registers import Address, Register
from .settings import ModbusSettings

TURN_SECONDS = 30  # the longest wait for a serial line that another source is using
REFUSALS = {
    1: "it has no such table; try another `table`",
    2: "it has no such address; `address` counts from 0, and `number` from 1 or 40001",
    10: "the gateway has no way to it; check `unit_id`",
    11: "it does not answer the gateway; check `unit_id`",
}


class ModbusSource(Sampler):
    def __init__(self, name: str, table: ModbusSettings, folder: Path) -> None:
        longest_round = TURN_SECONDS + table.timeout * (len(table.registers) + 1)
        super().__init__(name, table, table.interval, longest_round)
        self._table, self._address = table, Address.parse(table.url)
        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # it would log each failed round

    def sensors(self) -> dict[str, Read]:
        return {str(self._address): self._read_registers}

    def _read_registers(self) -> Iterator[Outcome]:
        silent: set[int] = set()
        with closing(self._connect()) as client:
            for register in self._table.registers:
                unit_id = self._table.unit_id if register.unit_id is None else register.unit_id
                if unit_id in silent or self._stop.is_set():
                    continue
                try:
                    yield self._read_register(client, register, unit_id)
                except (ModbusException, OSError):
                    silent.add(unit_id)
                    settings = (
                        "`unit_id`, `baud` and `parity`" if self._address.device else "`unit_id`"
                    )
                    yield PqcityError(
                        f"Unit {unit_id} at {self._address} does not answer. Check {settings}."
                    )

    def _read_register(
        self, client: ModbusBaseSyncClient, register: Register, unit_id: int
    ) -> Reading | Unusable:
        kind, address = register.place()
        read = {
            "holding": client.read_holding_registers,
            "input": client.read_input_registers,
            "coil": client.read_coils,
            "discrete": client.read_discrete_inputs,
        }[kind]
        is_bit = kind in ("coil", "discrete")
        count = 1 if is_bit else register.words()
        answer = read(address, count=count, device_id=unit_id)
        if answer.isError():
            cause = REFUSALS.get(answer.exception_code, f"exception {answer.exception_code}")
            return Unusable(f"Unit {unit_id} refuses {register.name}: {cause}")
        if not answer.bits if is_bit else len(answer.registers) != count:
            return Unusable(f"Unit {unit_id} gave an answer of the wrong size for {register.name}")
        if is_bit:
            result: object = bool(answer.bits[0])
        elif (value := register.decode(list(answer.registers), self._table.word_order)) is not None:
            result = number(value)
        else:
            return Unusable(f"{register.name} is not a number; check its `type` and `word_order`")
        property = register.property or register.name
        return Reading(register.name, result, clock.now(), property, register.unit)

    def _connect(self) -> ModbusBaseSyncClient:
        """With no retries: on RTU, a late answer to one would pass for the next register's."""
        table, (host, port, device, rtu) = self._table, self._address
        if not device:
            framer = FramerType.RTU if rtu else FramerType.SOCKET
            client = ModbusTcpClient(
                host, port=port, framer=framer, timeout=table.timeout, retries=0
            )
            if not client.connect():  # type: ignore[no-untyped-call]
                raise PqcityError(f"Cannot connect to {self._address}. Check the device and `url`.")
            return client
        line = ModbusSerialClient(device, baudrate=table.baud, timeout=table.timeout, retries=0)
        deadline = time.monotonic() + TURN_SECONDS
        while not line.socket:
            try:  # pymodbus would hide why a port does not open
                line.socket = open_port(Path(device), table, table.timeout)
            except PortInUse:
                if time.monotonic() > deadline or self._stop.wait(0.02):
                    raise
        return line
