"""Finding a toolchain for the compiled core, and what pqcity does without the core."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pqcity_crypto import compiled
from pqcity_node.upkeep import doctor as node_doctor
from pqcity_server import doctor as server_doctor

CHECKOUT = Path(__file__).resolve().parents[1]
find_toolchain = runpy.run_path(str(CHECKOUT / "packaging/core/build.py"))["find_toolchain"]


def tools(folder, version, names=("cargo", "rustc", "cc")):
    """Like rustup's, they answer only if they may not download anything."""
    folder.mkdir(parents=True)
    for name in names:
        script = f'#!/bin/sh\n[ "$RUSTUP_AUTO_INSTALL" = 0 ] && echo {name} {version}\n'
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    return str(folder)


def test_the_first_rust_that_is_new_enough_is_taken(tmp_path, monkeypatch):
    old, broken, new = (tools(tmp_path / v, v) for v in ("1.63.0", "error", "1.100.0"))
    monkeypatch.setenv("PATH", os.pathsep.join([old, broken, new]))
    monkeypatch.delenv("RUSTC", raising=False)
    monkeypatch.delenv("RUSTUP_AUTO_INSTALL", raising=False)
    found = find_toolchain()
    assert (found.cargo, found.environment["RUSTC"]) == (f"{new}/cargo", f"{new}/rustc")


def test_rust_without_a_c_compiler_is_no_toolchain(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", tools(tmp_path / "bin", "1.85.0", ("cargo", "rustc")))
    assert find_toolchain() is None


def test_a_core_built_from_other_sources_is_not_used(tmp_path):
    for folder in "pqclean/pqcity_crypto", "core/native/src":
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    (tmp_path / f"core/{compiled.MODULE}.py").touch()
    (lock := tmp_path / "Cargo.lock").touch()

    def python(code):
        environment = {"PYTHONPATH": f"{tmp_path}/pqclean:{tmp_path}/core"}
        code = f"from pqcity_crypto import algorithm, compiled; print({code}, end='')"
        command = [sys.executable, "-S", "-c", code]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    (tmp_path / "core" / compiled.STAMP).write_text(python("compiled.sources_digest()").stdout)
    fresh = python("algorithm('HQC-1').available")
    assert (fresh.stdout, fresh.stderr) == ("('hqc-kem',)", "")
    lock.write_text("another version of a crate")
    assert "other sources" in python("compiled.absence()").stdout
    lock.unlink()  # as a service's sandbox shows a checkout in a home folder
    assert python("compiled.absence()").stdout == ""
    (tmp_path / "core/native/src/new.rs").touch()
    stale = python("algorithm('HQC-1').available + algorithm('HQC-3').available")
    assert stale.stdout == "()" and stale.stderr.count("run `make native`") == 1


@pytest.mark.parametrize(
    ("setting", "installed", "verdict", "words"),
    [
        ("", True, "ok", "is in use"),
        ("", False, "warn", "install Rust 1.85"),
        ("0", True, "warn", "PQCITY_NATIVE=0"),
    ],
)
def test_both_doctors_say_what_runs(server, monkeypatch, setting, installed, verdict, words):
    monkeypatch.setenv("PQCITY_NATIVE", setting)
    monkeypatch.setattr(compiled, "MODULE", "json" if installed else "absent")
    monkeypatch.setattr(compiled, "_is_stale", lambda _: False)
    on_node = node_doctor.examine(server.folder / "no-node", "node", list)
    for findings in on_node, server_doctor.examine(server.folder):
        found = next(each for each in findings if each.subject == "core")
        assert found.verdict == verdict and words in found.text
