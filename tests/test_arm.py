"""A node under qemu, as `scripts/arm-root` leaves it, against a native server: `make test-arm`."""

import json
import os
import subprocess
import time
from importlib import metadata
from pathlib import Path

import pytest

from support.city import need, prepend
from support.sensorthings import Service

BUILD = Path(__file__).resolve().parents[1] / "build"


@pytest.mark.optional
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("arch", "machine"), [("arm64", "aarch64"), ("armhf", "armv7l")])
def test_an_emulated_pi_enrols_and_delivers(city, tmp_path, arch, machine):
    need((BUILD / arch / "stamp").exists(), f"build/{arch}")
    folder = tmp_path / "node"
    # The checkout is importable there but not installed, and compiling under qemu is slow.
    (tmp_path / "pqcity.dist-info").mkdir()
    (tmp_path / "pqcity.dist-info/METADATA").write_text(f"Version: {metadata.version('pqcity')}\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""}

    def node(*arguments):
        command = [BUILD / arch / "python", "-m", "pqcity", "node", *arguments, "--dir", folder]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    prepend(city.toml, 'listen = "0.0.0.0"')  # for TLS
    (tmp_path / "pqcity-token.txt").write_text(city.start().invite("pi").text())
    node("first-boot", tmp_path)
    with Service() as source:
        source.now = None
        for mode, ids in (("message", range(150)), ("channel", range(2**53, 2**53 + 250))):
            for id in ids:
                source.put(id, int(time.time()) - 60, id % 97)
            node("run", "--once", "--source", source.url, "--mode", mode)
    stored = city.rows("SELECT series, observation_id, value FROM readings")
    assert {(series, id): value for series, id, value in stored} == source.expected()
    assert set(city.rows("SELECT device, transport, kem, signature, mode FROM timings")) == {
        (f"Linux {machine}", "mqtt", "X-Wing", "ML-DSA-65", mode) for mode in ("message", "channel")
    }
    assert json.loads(node("status", "--json"))["backlog"] == 0
    assert "accepts X-Wing" in node("doctor")
