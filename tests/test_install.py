"""The demo from an install outside the checkout."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support.city import SAMPLES, write_page

pytestmark = [pytest.mark.optional, pytest.mark.timeout(900)]
CHECKOUT = Path(__file__).resolve().parents[1]
STEPS = "encapsulate encrypt node_hash sign server_hash verify decapsulate decrypt"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_from_an_install(tmp_path, origin):
    def run(*command):
        subprocess.run(command, check=True, cwd=tmp_path)

    def rows(folder, sql):
        with closing(sqlite3.connect(tmp_path / folder / "server/data/telemetry.db")) as db:
            return db.execute(sql).fetchall()

    package = f"git+{CHECKOUT.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, CHECKOUT)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "-q", package)

    source = SAMPLES / "toronto-observations.json"
    source = source if source.exists() else write_page(tmp_path / "page.json", range(100))
    run("venv/bin/pqcity", "demo", "--dir", "file", "--seconds", "10", "--source", source)
    stored = [json.loads(text) for (text,) in rows("file", "SELECT json FROM readings")]
    assert sorted(stored, key=str) == sorted(json.loads(source.read_text())["value"], key=str)
    assert len(stored) == 100
    least = f"min({', '.join(f'{step}_ns' for step in STEPS.split())})"
    assert rows("file", f"SELECT DISTINCT transport, {least} > 0 FROM timings") == [("mqtt", 1)]

    run("venv/bin/pqcity", "demo", "--dir", "replay", "--seconds", "3")
    assert rows("replay", "SELECT count(DISTINCT node) FROM readings") == [(3,)]
