"""Opens a serial port, for lines of text or for Modbus."""

import errno
import termios
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Protocol

from msgspec import Meta

from pqcity_core.errors import PqcityError

from ...readings.role import command

if TYPE_CHECKING:
    from serial import Serial

Baud = Annotated[int, Meta(ge=50, le=4_000_000)]
Parity = Literal["none", "even", "odd", "N", "E", "O"]


class PortInUse(PqcityError):
    pass


class LineSettings(Protocol):
    @property
    def baud(self) -> int: ...
    @property
    def data_bits(self) -> int: ...
    @property
    def parity(self) -> Parity: ...
    @property
    def stop_bits(self) -> int: ...


def open_port(path: Path, settings: LineSettings, timeout: float) -> "Serial":
    """Locks it against other sources and nodes."""
    from serial import Serial

    try:
        return Serial(
            str(path),
            settings.baud,
            settings.data_bits,
            settings.parity[0].upper(),
            settings.stop_bits,
            timeout=timeout,
            write_timeout=timeout,
            exclusive=True,
        )
    except (OSError, ValueError, termios.error) as error:
        code = getattr(error, "errno", None) or 0
        if code in (errno.EAGAIN, errno.EBUSY):
            raise PortInUse(f"{path} is in use by a running node or another program.") from None
        cause = getattr(error.__context__, "strerror", error)
        raise PqcityError(f"Cannot open {path}: {cause}. {_remedy(code)}") from None


def _remedy(code: int) -> str:
    grant = f"If the node is a service, run `sudo {command('install')}` again to grant it the port."
    remedies = {
        errno.ENOENT: f"Plug it in, or see `{command('sensors')}`. {grant}",
        errno.EACCES: f"Join the group dialout. {grant}",
        errno.EPERM: grant,
    }
    return remedies.get(code, "Check that it is a serial port, and its settings.")
