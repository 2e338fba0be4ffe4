"""Watches a new version for as long as its manifest says, by the time since boot.

It passes if it runs throughout and, at some moment of the second half, does as well as the version
before did. One moment is enough, so that a source that fails now and then takes no version back.
"""

import time
from typing import NamedTuple

from pqcity_core.protocol.release import Manifest

from .health import Health, regression
from .layout import INTERRUPTED, Stage
from .unit import STOPPED, Unit

LOOK_SECONDS = 2
HANG_SECONDS = 120


class Verdict(NamedTuple):
    stage: Stage
    reason: str = ""


def watch(unit: Unit, manifest: Manifest, before: Health) -> Verdict:
    """Restarts the service, whose launcher by now leads to the new version."""
    seconds, patience = manifest.probation, min(manifest.probation / 2, HANG_SECONDS)
    unit.restart(seconds)
    if not (first := unit.health()) or first.serial != manifest.serial:
        return _why_not_running(unit, None)
    began = answered = time.monotonic()
    fault, has_passed = "It did not answer in time.", False
    while True:
        time.sleep(LOOK_SECONDS)
        health, now = unit.health(), time.monotonic()
        if health and health.process == first.process:
            answered = now
            if not has_passed and now - began >= seconds / 2:
                fault = regression(before, health, seconds) or ""
                has_passed = not fault
            if now - began >= seconds:
                return Verdict(Stage.KEPT if has_passed else Stage.RETURNED, fault)
        elif now - answered >= patience or unit.state()["MainPID"] != str(first.process):
            return _why_not_running(unit, first.process)


def _why_not_running(unit: Unit, process: int | None) -> Verdict:
    """`process` is None if it never answered."""
    state = unit.state()
    while state["SubState"] in ("stop-post", "final-sigterm", "final-sigkill"):
        time.sleep(LOOK_SECONDS)
        state = unit.state()
    if state["SubState"].startswith("auto-restart") or state["ActiveState"] == "failed":
        words = unit.last_words(state["InvocationID"])
        return Verdict(Stage.RETURNED, f"It crashed. {words}".strip())
    if state["ActiveState"] in STOPPED or (process and state["MainPID"] != str(process)):
        return Verdict(Stage.POSTPONED, INTERRUPTED)
    unit.kill()
    return Verdict(Stage.RETURNED, "It hung." if process else "It hung as it started.")
