"""Modbus devices, over TCP or a serial line."""

from pathlib import Path

from ..base.needs import Needs
from ..base.source import CheckedSource
from .registers import Address
from .settings import ModbusSettings


class ModbusInput(ModbusSettings, kw_only=True, frozen=True, tag="modbus"):
    def needs(self) -> Needs:
        return Needs.to_open(devices=[Address.parse(self.url).device])

    def open(self, folder: Path) -> CheckedSource:
        from .source import ModbusSource

        return ModbusSource(self.name or f"{Address.parse(self.url)}/{self.unit_id}", self)
