"""Each case reports what it did and found, and the run ends with a table of that."""

import os

import pytest

from faults.feed import compare
from faults.scale import SEED
from pqcity_core import machine

COUNTS = ("readings", "lost", "doubled", "forged")


@pytest.fixture
def conclude(request):
    def conclude(case, feeds, did, seconds=90):
        found = compare(feeds, seconds)
        request.node.user_properties.append(("fault", (case, did, [found[c] for c in COUNTS])))

    return conclude


def pytest_terminal_summary(terminalreporter):
    rows = [
        f"| {case} | {did} | {' | '.join(f'{n:,}' for n in counts)} | {report.duration:.0f} |"
        for report in terminalreporter.getreports("passed")
        for name, value in report.user_properties
        if name == "fault"
        for case, did, counts in [value]
    ]
    if rows:
        head = "| Case | What happened | Readings | Lost | Doubled | Forged | Seconds |"
        foot = f"Seed {SEED}, on loopback; {machine.device()}, {os.cpu_count()} cores."
        for line in ("", head, "|---|---|--:|--:|--:|--:|--:|", *rows, "", foot):
            terminalreporter.write_line(line)
