"""One source's turn on a Modbus line or connection.

An RTU answer names its unit, but neither its register nor its request. So after a timeout the
next answer of that unit may be the late one, whichever source asks, and however long afterwards.
That answer is therefore dropped, and the unit is believed again only once the line has been quiet
for longer than a late answer can have taken.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event, Lock

from pymodbus import FramerType, ModbusException
from pymodbus.client import ModbusBaseSyncClient, ModbusSerialClient, ModbusTcpClient
from pymodbus.pdu import ModbusPDU

from pqcity_core.errors import PqcityError

from ..base import hosts
from ..base.serial_line import PortInUse, open_port
from .registers import Address, Kind
from .settings import ModbusSettings

TURN_SECONDS = 60  # the longest wait for a line that another source or program is using
SLOWEST_SECONDS = 20  # of a unit that answers one request after another, each too late
FUNCTIONS: dict[Kind, int] = {"coil": 1, "discrete": 2, "holding": 3, "input": 4}


class NoAnswer(Exception):
    pass


@dataclass
class _Shared:
    """What the sources on one RTU line have in common. `turn` guards the rest."""

    turn: Lock = field(default_factory=Lock)
    unanswered: dict[int, list[float]] = field(default_factory=dict)  # when sent, by unit


_lines: defaultdict[str, _Shared] = defaultdict(_Shared)
_lines_lock = Lock()


class Line:
    def __init__(
        self, client: ModbusBaseSyncClient, shared: _Shared | None, timeout: float, stop: Event
    ) -> None:
        """`shared` is None for Modbus TCP, whose answers name their request."""
        self._client, self._timeout, self._stop = client, timeout, stop
        self._is_rtu, self._unanswered = bool(shared), shared.unanswered if shared else {}
        self._timed_out = False

    def read(self, unit_id: int, kind: Kind, span: range) -> ModbusPDU:
        """The answer, which may be a refusal or of the wrong size. Raises `NoAnswer`."""
        ask = partial(self._ask, unit_id, kind, span)
        if sent := self._unanswered.get(unit_id):
            ask()
            now = time.monotonic()
            lateness = max((now - when for when in sent if now - when < SLOWEST_SECONDS), default=0)
            if not self._await_quiet(lateness + self._timeout):
                raise NoAnswer
            del self._unanswered[unit_id]
        return ask()

    def leave(self) -> None:
        """Another process, such as the doctor, cannot know that an answer may still come."""
        if self._timed_out:
            self._await_quiet(self._timeout)

    def _ask(self, unit_id: int, kind: Kind, span: range) -> ModbusPDU:
        read = {
            "holding": self._client.read_holding_registers,
            "input": self._client.read_input_registers,
            "coil": self._client.read_coils,
            "discrete": self._client.read_discrete_inputs,
        }[kind]
        sent = time.monotonic()
        with suppress(ModbusException, OSError):
            answer = read(span.start, count=len(span), device_id=unit_id)
            if answer.function_code & 0x7F == FUNCTIONS[kind]:
                if answer.registers and len(answer.registers) != len(span):
                    self._note_unanswered(unit_id, sent)  # the true answer may follow
                return answer
        self._note_unanswered(unit_id, sent)
        raise NoAnswer

    def _note_unanswered(self, unit_id: int, sent: float) -> None:
        if self._is_rtu:
            earlier = self._unanswered.get(unit_id, [])
            recent = [when for when in earlier if sent - when < SLOWEST_SECONDS]
            self._unanswered[unit_id], self._timed_out = [*recent, sent], True

    def _await_quiet(self, seconds: float) -> bool:
        """Drops all that arrives. False if the line does not fall quiet for that long."""
        began = heard = time.monotonic()
        with suppress(ModbusException, OSError):
            while heard - began < SLOWEST_SECONDS and not self._stop.is_set():
                if self._client.recv(None):
                    heard = time.monotonic()
                elif time.monotonic() - heard >= seconds:
                    return True
        return False


def longest_turn(settings: ModbusSettings) -> float:
    """In seconds, with the wait for it."""
    units = len({register.unit_id for register in settings.registers})
    settling = 2 * SLOWEST_SECONDS + 4 * settings.timeout
    return TURN_SECONDS + settings.timeout * len(settings.registers) + settling * (units + 1)


@contextmanager
def take_turn(settings: ModbusSettings, stop: Event) -> Iterator[Line]:
    """Sources share an RTU line by holding it for one round only."""
    address, shared = Address.parse(settings.url), None
    deadline = time.monotonic() + TURN_SECONDS
    with ExitStack() as held:
        if address.rtu:
            key = os.path.realpath(address.device) if address.device else str(address)
            with _lines_lock:
                shared = _lines[key]
            if not shared.turn.acquire(timeout=TURN_SECONDS):
                raise PqcityError(f"Other sources keep {address} busy. Lower their `timeout`.")
            held.callback(shared.turn.release)
        client = (
            _open_serial(address, settings, deadline, stop)
            if address.device
            else _connect(address, settings)
        )
        line = Line(held.enter_context(closing(client)), shared, settings.timeout, stop)
        yield line
        line.leave()


def _connect(address: Address, settings: ModbusSettings) -> ModbusBaseSyncClient:
    """pymodbus reconnects by itself, so it is given the checked address and not the name."""
    try:
        opened = hosts.connect(
            address.host, address.port, settings.barred_addresses, settings.timeout
        )
        peer = opened.getpeername()[0]
    except OSError:
        raise PqcityError(f"Cannot connect to {address}. Check the device and `url`.") from None
    framer = FramerType.RTU if address.rtu else FramerType.SOCKET
    client = ModbusTcpClient(
        peer, port=address.port, framer=framer, timeout=settings.timeout, retries=0
    )
    client.socket = opened
    return client


def _open_serial(
    address: Address, settings: ModbusSettings, deadline: float, stop: Event
) -> ModbusBaseSyncClient:
    client = ModbusSerialClient(
        address.device, baudrate=settings.baud, timeout=settings.timeout, retries=0
    )
    while not client.socket:
        try:  # pymodbus would hide why a port does not open
            client.socket = open_port(Path(address.device), settings, settings.timeout)
        except PortInUse:
            if time.monotonic() > deadline or stop.wait(0.02):
                raise
    return client
