"""Runs a module as the installed service would: as its user, with its groups, in its sandbox."""

import os
import re
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from pqcity_core.errors import PqcityError
from pqcity_core.systemd import install as systemd
from pqcity_core.systemd.units import name_of

LONGEST_SECONDS = 1800  # after which systemd stops one whose caller has gone
# The keys that say what runs and how it is watched. All others say what it may do.
_SUPERVISION = re.compile(r"Exec(Start|Stop|Reload|Cond)|Type$|Restart|Watchdog|Timeout|Standard")


def is_available(role: str, folder: Path) -> bool:
    is_the_services = systemd.installed_folder(role) == folder.absolute()
    return is_the_services and os.geteuid() == 0 and systemd.systemd_runs()


def run(role: str, folder: Path, module: str, request: bytes) -> bytes:
    """Gives it `request` on standard input, and returns its output. It gets no terminal.

    Both go through files that only root may open, since `systemd-run --pipe` needs a D-Bus daemon.
    """
    systemd.restore_owner(folder)  # as the service does at its start
    unit = _output(["systemctl", "cat", f"{name_of(role)}.service"]).decode()
    with TemporaryDirectory() as private:
        streams = Path(private)
        (streams / "Input").write_bytes(request)
        (streams / "Output").touch()
        (streams / "Error").touch()
        _output(command(unit, module, streams), errors=streams / "Error")
        return (streams / "Output").read_bytes()


def command(unit: str, module: str, streams: Path) -> list[str]:
    """`unit` is the text of the service's file, followed by those of `systemctl edit`."""
    section, python, properties = "", "", [f"TimeoutStartSec={LONGEST_SECONDS}"]
    properties += (f"Standard{one}=file:{streams / one}" for one in ("Input", "Output", "Error"))
    for line in map(str.strip, unit.replace("\\\n", " ").splitlines()):
        key, equals, value = map(str.strip, line.partition("="))
        if line.startswith("["):
            section = line
        elif section != "[Service]" or not equals or line.startswith(("#", ";")):
            continue
        elif key == "ExecStart":
            python = python or shlex.split(value)[0]
        elif not _SUPERVISION.match(key):
            properties.append(f"{key}={value}")
    options = [f"--property={one}" for one in properties]
    waiting = ["--quiet", "--service-type=oneshot", "--collect"]
    return ["systemd-run", *waiting, *options, python, "-P", "-m", module]


def _output(command: list[str], errors: Path | None = None) -> bytes:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        said = (errors.read_bytes() if errors else b"") or done.stderr
        cause = said.decode(errors="replace").strip().rpartition("\n")[2]
        raise PqcityError(
            f"Nothing can be tested as the service: {command[0]} exited with status "
            f"{done.returncode}. {cause or 'See `journalctl -e`.'}"
        )
    return done.stdout
