"""The demo from an install outside the checkout."""

import json
import os
import shutil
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


def with_an_old_rust(home):
    """Debian 12's `rustc` is the only one in sight."""
    (folder := home / "bin").mkdir(parents=True)
    (folder / "cc").symlink_to(shutil.which("cc"))
    for name in "cargo", "rustc":
        (folder / name).write_text(f"#!/bin/sh\necho {name} 1.63.0\n")
        (folder / name).chmod(0o755)
    if any(Path("/usr/lib").glob("rust-1.*/bin")):
        pytest.skip("the build would find this system's own Rust")
    # pip finds its settings and its cache in the home folder.
    for name in ".config", ".pip", ".cache":
        (home / name).symlink_to(Path.home() / name)
    return os.environ | {"PATH": str(folder), "HOME": str(home)}


@pytest.mark.parametrize("origin", ["wheel", "git", "path, with an old Rust"])
def test_the_demo_runs_from_an_install(tmp_path, origin):
    def run(*command, env=None):
        subprocess.run(command, check=True, cwd=tmp_path, env=env)

    def rows(folder, sql):
        with closing(sqlite3.connect(tmp_path / folder / "server/data/telemetry.db")) as db:
            return db.execute(sql).fetchall()

    package = f"git+{CHECKOUT.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, CHECKOUT)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    if has_core := origin in ("wheel", "git"):
        run("venv/bin/pip", "install", "-q", package)
    else:
        run("venv/bin/pip", "install", "-q", CHECKOUT, env=with_an_old_rust(tmp_path / "home"))

    source = SAMPLES / "toronto-observations.json"
    source = source if source.exists() else write_page(tmp_path / "page.json", range(100))
    run("venv/bin/pqcity", "demo", "--dir", "file", "--seconds", "10", "--source", source)
    stored = [json.loads(text) for (text,) in rows("file", "SELECT json FROM readings")]
    assert sorted(stored, key=str) == sorted(json.loads(source.read_text())["value"], key=str)
    assert len(stored) == 100
    least = f"min({', '.join(f'{step}_ns' for step in STEPS.split())})"
    assert rows("file", f"SELECT DISTINCT {least} > 0 FROM timings WHERE mode = 'trial'") == [(1,)]
    assert rows("file", "SELECT DISTINCT transport FROM timings") == [("mqtt",)]

    for role, folder in ("server", "file/server"), ("node", "no-node"):
        command = ["venv/bin/pqcity", role, "doctor", "--dir", folder]
        said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
        assert ("core is in use" if has_core else "Python reference") in " ".join(said.split())

    run("venv/bin/pqcity", "demo", "--dir", "replay", "--seconds", "3")
    assert rows("replay", "SELECT count(DISTINCT node) FROM readings") == [(3,)]
