"""How the browser's charts write times."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.city import need

WRITING = Path(__file__).resolve().parents[1] / "browser/src/shared/writing.js"
NEW_YEAR, DAY = 1_767_225_600, 86_400


@pytest.mark.parametrize(
    ("seconds", "written"),
    [(3600, "1 Jan 2026, 00:00 to 01:00"), (10 * DAY, "1 Jan 2026, 00:00 to 11 Jan 2026, 00:00")],
)
def test_a_stretch_leaves_out_its_second_day_only_if_that_is_the_same(seconds, written):
    need(node := shutil.which("node"), "Node.js")
    script = f"""import {{ Clock }} from "{WRITING.as_uri()}";
        console.log(new Clock("UTC").stretch({NEW_YEAR}, {NEW_YEAR + seconds}));"""
    output = subprocess.check_output([node, "--input-type=module", "-e", script], text=True)
    assert output.strip() == written
