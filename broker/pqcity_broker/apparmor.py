"""From Ubuntu 25.04, an AppArmor profile confines Mosquitto to its package's paths.

The profile includes a file for a site's own rules. Rules there open the server's broker files to
Mosquitto, and it stays confined in all else. Only root can add them.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError

ENABLED = Path("/sys/module/apparmor/parameters/enabled")
PROFILE = Path("/etc/apparmor.d/mosquitto")
LOCAL_RULES = Path("/etc/apparmor.d/local/mosquitto")
# The kernel clears a process's parent-death signal when it enters a profile. So a shell outside the
# profile takes that signal, and stops the command.
STOP_WITH_PARENT = (
    "setpriv",
    "--pdeathsig",
    "TERM",
    "sh",
    "-c",
    """trap 'kill $!; wait' TERM; "$@" & wait $!""",
    "sh",
)


def has_profile() -> bool:
    return PROFILE.exists() and ENABLED.exists() and ENABLED.read_text().strip() == "Y"


def obstacle(program: Path, folder: Path, tls: Sequence[Path] = ()) -> str | None:
    """Why `program` could not run from the broker's `folder`, with the remedy. None if it can.

    `tls` is the certificate's file and the key's. It is safe beside a running server.
    """
    if not has_profile():
        return None
    # Only root may list the loaded profiles, so Mosquitto is asked to open each file instead.
    files.write(probe := folder / "apparmor-probe", b"not_a_setting\n")
    readable = [path for path in (probe, *tls) if os.access(path, os.R_OK)]
    if not (denied := next((path for path in readable if not _opens(program, path)), None)):
        return None
    reload = f"sudo {shlex.join(_reload_command())}"
    cause = f"AppArmor's profile {PROFILE} keeps Mosquitto from reading {denied.parent}."
    if missing := _missing_rules(folder, tls):
        append = f"printf '\\n%s' {shlex.join(missing)} | sudo tee -a {LOCAL_RULES}"
        return f"{cause} Allow it, then start the server again: {append} && {reload}"
    return (
        f"{cause} The rules in {LOCAL_RULES} allow it, so load them with `{reload}`. Run the "
        "server as the owner of its folder, since the profile takes away root's access to it."
    )


def allow(folder: Path, tls: Sequence[Path] = ()) -> None:
    """Applies the remedy that `obstacle` gives, where there is a profile. Only root can."""
    if has_profile():
        with LOCAL_RULES.open("a") as file:
            file.writelines(f"\n{rule}" for rule in _missing_rules(folder, tls))
        done = subprocess.run(_reload_command(), capture_output=True, text=True)
        if done.returncode:
            raise PqcityError(f"AppArmor did not load {PROFILE}: {done.stderr.strip()}")


def _opens(program: Path, path: Path) -> bool:
    """Mosquitto ends at the file's first line, which is no setting."""
    done = subprocess.run([program, "-c", path], capture_output=True, timeout=30)
    return b"Unable to open config file" not in done.stderr


def _missing_rules(folder: Path, tls: Sequence[Path]) -> list[str]:
    """The profile's `abstractions/base` already covers the plugin."""
    rules = [f"{_literal(folder)}/* rwk,", *(f"{_literal(path)} r," for path in tls)]
    present = LOCAL_RULES.read_text(errors="replace").splitlines() if LOCAL_RULES.exists() else []
    return [rule for rule in rules if rule not in present]


def _literal(path: Path) -> str:
    """AppArmor sees paths with their links resolved, and reads a rule's path as a pattern."""
    name = os.fsencode(path.resolve())
    return re.sub(rb"[^\w/.-]", lambda match: b"\\%03o" % ord(match[0]), name).decode()


def _reload_command() -> list[str]:
    return ["apparmor_parser", "--replace", str(PROFILE)]
