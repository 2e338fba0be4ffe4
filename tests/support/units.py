"""For the tests of each role's `install`, which need no running systemd."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from pqcity.main import pqcity
from pqcity_core.systemd import install

from .city import need

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


@pytest.fixture(autouse=True)
def image(tmp_path, monkeypatch):
    """Stands for / too, so that no test can reach this machine's."""
    root = tmp_path / "image"
    (root / "etc").mkdir(parents=True)
    monkeypatch.setattr(install, "ROOT", root)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("PQCITY_DIR", "SUDO_USER"):
        monkeypatch.delenv(name, raising=False)
    return root


def call(*arguments, **how):
    return CliRunner().invoke(pqcity, list(map(str, arguments)), catch_exceptions=False, **how)


def printed(*arguments):
    """Each unit's text, by name."""
    parts = re.split(r"(?m)^# /etc/systemd/system/(.+)\n", call(*arguments, "--print").stdout)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def setting(unit, key):
    (value,) = re.findall(f"(?m)^{key}=(.*)", unit)
    return shlex.split(value.lstrip("-+"))


def assert_systemd_accepts(texts, scratch):
    """And scores each service as safe."""
    need(shutil.which("systemd-analyze"), "systemd")
    for name, text in texts.items():
        (scratch / name).write_text(text)
    services = [name for name in texts if name.endswith(".service")]
    for check, names in [
        ("verify --recursive-errors=no", texts),
        ("security --offline=true --threshold=30", services),
    ]:
        command = ["systemd-analyze", *check.split(), *(scratch / name for name in names)]
        done = subprocess.run(command, capture_output=True)
        assert done.returncode == 0 and b"pqcity" not in done.stderr, done


def forbidden_calls(unit, trace):
    """The system calls and address families in strace's output that the unit does not allow."""
    need(shutil.which("systemd-analyze"), "systemd")
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter"], text=True)
    groups = {
        name: re.findall(r"(?m)^ +([@\w-]+)$", body)
        for name, body in re.findall(r"(?m)^(@\S+)\n((?: .*\n)+)", listing)
    }

    def calls(names):
        return {
            call for name in names for call in (calls(groups[name]) if name in groups else [name])
        }

    allowed = set(setting(unit, "RestrictAddressFamilies"))
    for denies, names in re.findall("SystemCallFilter=(~?)(.*)", unit):
        allowed = allowed - calls(names.split()) if denies else allowed | calls(names.split())
    used = re.findall(r"(?m)^\d+ +(\w+)\(", trace)
    used += re.findall(r"socket(?:pair)?\((AF_\w+)", trace)
    return set(used) - allowed - {"fchown", "fchownat"}  # only root gives files away
