"""The service as the helper sees it: through systemd, and through its control socket."""

import subprocess
from contextlib import suppress
from pathlib import Path

import msgspec

from pqcity_core.errors import PqcityError
from pqcity_core.systemd.units import name_of

from .. import control
from . import health
from .health import Health

STOP_SECONDS = 30  # that the version before may need for its last checkpoint
STOPPED = "inactive", "deactivating"


class Unit:
    def __init__(self, role: str, folder: Path) -> None:
        self._name, self._folder = f"{name_of(role)}.service", folder

    def health(self) -> Health | None:
        """None if it does not answer, or not as it should."""
        with suppress(PqcityError, OSError, ValueError, msgspec.DecodeError, RecursionError):
            answer = control.ask(self._folder, control.HEALTH, health.MAX_BYTES)
            return msgspec.json.decode(answer or b"", type=Health)
        return None

    def restart(self, seconds: float) -> None:
        """Returns when it is ready or has failed, or has had `seconds` to start.

        A service that somebody has stopped, or is stopping, stays so."""
        if self.state()["ActiveState"] not in STOPPED:
            with suppress(subprocess.TimeoutExpired):
                self._systemctl("restart", "--job-mode=fail", timeout=STOP_SECONDS + seconds)

    def kill(self) -> None:
        """One that hangs would sit out the time for a stop. Its outbox loses nothing by this."""
        self._systemctl("kill", "--signal=KILL")

    def state(self) -> dict[str, str]:
        shown = self._systemctl("show", "--property=ActiveState,SubState,MainPID,InvocationID")
        return dict(line.split("=", 1) for line in shown.splitlines())

    def last_words(self, invocation: str) -> str:
        """The last line that it logged in that run."""
        command = "journalctl", "--quiet", "--all", "--output=cat", "--lines=1"
        _output("journalctl", "--sync")
        return _output(*command, f"_SYSTEMD_INVOCATION_ID={invocation}").strip()

    def _systemctl(self, *words: str, timeout: float | None = None) -> str:
        return _output("systemctl", *words, self._name, timeout=timeout)


def _output(*command: str, timeout: float | None = None) -> str:
    """Whatever its exit status: the service's state, which is read next, says more."""
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, errors="replace", timeout=timeout
    ).stdout
