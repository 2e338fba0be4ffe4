"""Reads a device's registers, once every interval."""

import logging
from collections.abc import Iterator

from pqcity_core.errors import PqcityError

from ...readings import clock
from ...readings.reading import Reading, number
from ...readings.unusable import Unusable
from ..base.sampling import Outcome, Read, Sampler
from .line import Line, NoAnswer, longest_turn, take_turn
from .registers import Address, Register
from .settings import ModbusSettings

log = logging.getLogger(__name__)
REFUSALS = {
    1: "it has no such table; try another `table`",
    2: "it has no such address; `address` counts from 0, and `number` from 1 or 40001",
    10: "the gateway has no way to it; check `unit_id`",
    11: "it does not answer the gateway; check `unit_id`",
}


class ModbusSource(Sampler):
    _settings: ModbusSettings

    def __init__(self, name: str, settings: ModbusSettings) -> None:
        super().__init__(name, settings, settings.interval, longest_turn(settings))
        self._address = Address.parse(settings.url)
        self._have_had_no_value: list[str] = []
        logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # it would log each failed round

    def sensors(self) -> dict[str, Read]:
        return {str(self._address): self._read_registers}

    def check(self) -> str:
        found = super().check()
        names = ", ".join(self._have_had_no_value)
        return f"{found}, and no value for {names} (see `no_data`)" if names else found

    def _read_registers(self) -> Iterator[Outcome]:
        silent: set[int] = set()
        with take_turn(self._settings, self._stop) as line:
            for register in self._settings.registers:
                unit_id = self._settings.unit_id if register.unit_id is None else register.unit_id
                if unit_id in silent or self._stop.is_set():
                    continue
                try:
                    if (result := self._result(line, register, unit_id)) is None:
                        self._note_no_value(register)
                        continue
                    property = register.property or register.name
                    yield Reading(register.name, result, clock.now(), property, register.unit)
                except Unusable as fault:
                    yield fault
                except NoAnswer:
                    silent.add(unit_id)
                    keys = "`unit_id`, `baud`, `parity`" if self._address.device else "`unit_id`"
                    yield PqcityError(
                        f"Unit {unit_id} at {self._address} does not answer. "
                        f"Check {keys} and `timeout`."
                    )

    def _result(self, line: Line, register: Register, unit_id: int) -> object:
        """None if the device says that it has no value."""
        answer = line.read(unit_id, register.place()[0], register.span())
        if answer.isError():
            cause = REFUSALS.get(answer.exception_code, f"exception {answer.exception_code}")
            raise Unusable(f"Unit {unit_id} refuses {register.name}: {cause}")
        if register.is_bit() and answer.bits:
            return bool(answer.bits[0])
        if register.is_bit() or len(answer.registers) != len(register.span()):
            raise Unusable(f"Unit {unit_id} gave an answer of the wrong size for {register.name}")
        no_data = self._settings.no_data_of(Reading(register.name, None, ""))
        value = register.decode(list(answer.registers), self._settings.word_order, no_data)
        return None if value is None else number(value)

    def _note_no_value(self, register: Register) -> None:
        """An inverter has none all night, so this is no fault, and is said once."""
        if register.name not in self._have_had_no_value:
            self._have_had_no_value.append(register.name)
            log.warning(
                "%s: %s holds the mark for no value, and is skipped while it does. If that is a "
                "true value, give the register no_data = [].",
                self.name,
                register.name,
            )
