"""The keys of a source of type "modbus"."""

from typing import Annotated, Literal

from msgspec import Meta

from pqcity_core.disk.config import Positive

from ...readings.reading import Reading, SeriesSettings
from ..base.hosts import Barred
from ..base.keys import Name, Text, check_interval
from ..base.serial_line import Baud, Parity
from .registers import Address, Register, UnitId, WordOrder


class ModbusSettings(SeriesSettings, kw_only=True, frozen=True):
    url: Text
    registers: Annotated[list[Register], Meta(min_length=1, max_length=1000)]
    name: Name | None = None
    unit_id: UnitId = 1
    word_order: WordOrder = "big"
    interval: float | str = 60
    timeout: Positive = 3
    baud: Baud = 9600
    data_bits: Literal[8] = 8
    parity: Parity = "none"
    stop_bits: Literal[1, 2] = 1
    barred_addresses: Barred = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_interval(self.interval)
        Address.parse(self.url)
        names = [register.name for register in self.registers]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two registers are called {twice[0]!r}")

    def is_no_data(self, reading: Reading) -> bool:
        """Each register compares `no_data` with its raw value, before it is scaled."""
        return False
