"""Usage: python -m pqcity_node.upkeep.versions.helper ROLE FOLDER, as root.

systemd starts it, from the version that was last kept, when the service writes to its socket. It
reads nothing from that socket. It takes these steps, and trusts only the pinned key:

1. It verifies the staged manifest: the key, the architecture, and a serial above the kept one.
2. It builds the version's folder, and checks each file's hash.
3. It tries the new version's own helper, without which no later release could follow.
4. It puts the version on probation, and then keeps it with one rename, or lets it go.

With `--check` for FOLDER, it only verifies the manifest on its standard input, which is step 3.
"""

import errno
import logging
import os
import subprocess
import sys
from pathlib import Path

from msgspec import structs

from pqcity_core import logs
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol import release
from pqcity_core.protocol.release import Manifest, ReleaseRefused

from . import assembly, probation
from .layout import HELPER, Layout, Outcome, Stage
from .staging import SIGNED
from .unit import Unit

log = logging.getLogger(__name__)
CHECK_SECONDS = 300
MAX_REASON_CHARACTERS = 20_000  # the service cuts it shorter, once it has hidden its secrets


def switch(layout: Layout, folder: Path, unit: Unit) -> None:
    """Does nothing unless the service wants a switch that has no verdict yet."""
    asked, last = unit.health(), layout.outcome()
    if not (asked and asked.request) or (last and last.request == asked.request):
        return
    outcome = Outcome(Stage.REFUSED, "", request=asked.request)
    try:
        assembly.remove_unused(layout)
        with assembly.open_staged(folder, SIGNED) as staged:
            signed = staged.read(release.MAX_SIGNED_BYTES + 1)
        manifest, keys = layout.verify(signed)
        layout.save_trust(layout.trust().following(keys))
        outcome = structs.replace(outcome, version=manifest.version, serial=manifest.serial)
        home = assembly.assemble(layout, folder, manifest)
        _check_its_helper(home, layout.role, signed)
        before = unit.health()
        if before and (before.request, before.wanted) == (asked.request, manifest.serial):
            is_again = last and last.serial == manifest.serial and last.is_undecided
            tries = last.tries + 1 if last and is_again else 1
            outcome = structs.replace(outcome, tries=tries)
            _record(layout, outcome, Stage.PROBATION)
            layout.probation.symlink_to(home)
            verdict = probation.watch(unit, manifest, before)
            layout.verify(signed)  # since another key may have been pinned meanwhile
            _conclude(layout, outcome, manifest, verdict)
    except (PqcityError, OSError) as error:
        is_full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        if not layout.probation.is_symlink():
            assembly.remove_unused(layout)  # which makes room for the outcome
        _record(layout, outcome, Stage.REFUSED, "The disk is full." if is_full else str(error))
    finally:
        if layout.probation.is_symlink():
            layout.probation.unlink()
            unit.restart(CHECK_SECONDS)
        assembly.remove_unused(layout)  # last, since this program may be among them


def _check_its_helper(home: Path, role: str, signed: bytes) -> None:
    command = [str(home / "bin/python"), "-P", "-B", "-m", HELPER, role, "--check"]
    try:
        subprocess.run(
            command, input=signed, capture_output=True, timeout=CHECK_SECONDS, check=True
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        words = (error.stderr or b"").decode(errors="replace").strip().rpartition("\n")[2]
        raise ReleaseRefused(f"The release could not take a later update. {words}") from None


def _conclude(
    layout: Layout, outcome: Outcome, manifest: Manifest, verdict: probation.Verdict
) -> None:
    if verdict.stage is Stage.KEPT:
        draft = layout.current.with_name("next")
        draft.unlink(missing_ok=True)
        draft.symlink_to(str(manifest.serial))
        draft.replace(layout.current)
        files.sync(layout.folder)
    _record(layout, outcome, *verdict)


def _record(layout: Layout, outcome: Outcome, stage: Stage, reason: str = "") -> None:
    """A reason may quote the service, so it is bounded and has no control codes."""
    plain = "".join(c if c.isprintable() else " " for c in reason[:MAX_REASON_CHARACTERS]).strip()
    log.info("%s: %s. %s", outcome.version or "The staged release", stage, plain)
    layout.save_outcome(structs.replace(outcome, stage=stage, reason=plain))


if __name__ == "__main__":
    role, state = sys.argv[1], Path(sys.argv[2])
    if sys.argv[2] == "--check":
        Layout(role).verify(sys.stdin.buffer.read())
    else:
        logs.start()
        os.umask(0o022)
        switch(Layout(role), state, Unit(role, state))
