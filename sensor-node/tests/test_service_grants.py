"""Home folders, microphones and cameras under the service, and trials that run as the service."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pqcity_core.systemd import install
from pqcity_node.inputs.base import needs
from pqcity_node.inputs.base.needs import Needs
from pqcity_node.inputs.types import parse_sources
from pqcity_node.upkeep import doctor, grants, homes, sandbox
from pqcity_node.upkeep.grants import Grants
from support.city import need
from support.units import as_root, assert_systemd_accepts, call, image, printed

__all__ = ["image"]  # a fixture
FOLDER, UNIT = Path("/var/lib/pqcity-node"), "pqcity-node.service"


@pytest.fixture
def home(image):
    home = image / "home/pi"
    for folder in (
        "venv/bin",
        "tools",
        "logs",
        ".ssh",
        ".pyenv/3.13/bin",
        ".pyenv/3.13/lib/python3.13",
    ):
        (home / folder).mkdir(parents=True)
    for file in ("venv/pyvenv.cfg", ".netrc", ".pyenv/3.13/lib/python3.13/os.py", "well.csv"):
        (home / file).touch()
    (home / "venv/bin/python3").symlink_to("/home/pi/.pyenv/3.13/bin/python3")
    (home / "venv/bin/python").symlink_to("python3")
    (home / "tools/read").write_text("#!/home/pi/venv/bin/python\n")
    (home / ".history").symlink_to("/dev/null")
    home.chmod(0o700)
    return home


def command(*words, **keys):
    return {"type": "command", "command": list(words), **keys}


def granted(image, *sections):
    return Grants.for_needs(Needs.of(parse_sources(sections)), FOLDER, image)


@pytest.mark.parametrize(
    ("section", "folders"),
    [
        (command("/home/pi/venv/bin/python", "own.py"), [".pyenv/3.13", "venv"]),
        (command("/home/pi/tools/read"), [".pyenv/3.13", "tools", "venv"]),
        (command("python3", "-u", "/home/pi/tools/a.py", "--in=/home/pi/logs"), ["logs", "tools"]),
        (command("sh", "-c", "tail -1 '/home/pi/logs/a.txt'|cut -f2"), ["logs"]),
        (command("arecord", "-d1", "/tmp/scratch.wav"), []),
        ({"type": "csv", "path": "/home/pi/logs/*/day-??.csv"}, ["logs"]),
        ({"type": "csv", "path": "/home/pi/well.csv"}, [""]),
        ({"type": "csv", "path": "well.csv"}, []),
        ({"type": "csv", "path": "/root/well.csv"}, []),
        ({"url": "/home/pi/logs/page.json"}, ["logs"]),
        ({"url": "https://example.org/v1.1", "ca_file": "/home/pi/tools/ca.pem"}, ["tools"]),
    ],
)
def test_the_folders_that_a_source_needs(image, home, section, folders):
    assert granted(image, section).folders == [Path("/home/pi", name) for name in folders]


def test_a_microphone_or_camera_brings_its_family_and_no_other_device_of_the_group(
    image, tmp_path, monkeypatch
):
    for module in (needs, grants):
        monkeypatch.setattr(module, "group_of", {Path("/dev/vcio"): "video"}.get)
    devices = ["/dev/snd/pcmC1D0c", "/dev/video0", "/dev/vcio"]
    assert granted(image, command("record", devices=devices)) == Grants(
        ["char-alsa", "char-video4linux", "char-media", "char-dma_heap"], ["audio", "video"], []
    )
    (tmp_path / "node.toml").write_text(
        f"[[source]]\ntype = 'command'\ncommand = ['record']\ndevices = {devices}"
    )
    texts = printed("node", "install", "--dir", tmp_path)
    assert "Wants=modprobe@snd.service modprobe@videodev.service" in texts[UNIT]
    assert_systemd_accepts(texts, tmp_path)


def may_list(folder, user):
    """From inside, since the test's own folders above it are private."""
    done = subprocess.run(
        ["ls"], cwd=folder, user=user, group=user, extra_groups=[], capture_output=True
    )
    return done.returncode == 0


@as_root
def test_a_home_is_opened_to_the_service_alone_and_only_by_a_typed_install(image, home, tmp_path):
    need(shutil.which("systemctl"), "systemd")

    def install_with(toml, *options):
        (state / "node.toml").write_text(toml)
        said = call("node", "install", "--root", image, *options).stdout
        return said, install.installed_unit(UNIT)

    state = image / "var/lib/pqcity-node"
    call("node", "install", "--root", image)
    user = state.stat().st_uid
    toml = """source = [
      {type = "csv", path = "/home/pi/well.csv"},
      {type = "command", command = ["/home/pi/tools/read"], devices = ["/dev/snd"]},
    ]"""
    _, unit = install_with(toml, "--units-only")
    assert Grants.in_unit(unit) == Grants([], [], []) and not may_list(home, user)

    said, unit = install_with(toml)
    assert "sound cards, the group audio, the files in /home/pi," in said
    assert may_list(home, user) and not may_list(home, user - 1)
    assert re.findall(r"(?m)^(?:Inaccessible|TemporaryFile).*", unit) == [
        'InaccessiblePaths="-/home/pi/.netrc"',
        'TemporaryFileSystem="/home/pi/.pyenv:ro"',
        'InaccessiblePaths="-/home/pi/.ssh"',
    ]
    assert 'BindReadOnlyPaths="-/home/pi/.pyenv/3.13"' in unit
    assert_systemd_accepts({UNIT: unit}, tmp_path)
    assert install_with("", "--units-only")[1] == unit

    install_with("")
    assert not may_list(home, user) and home.stat().st_mode & 0o777 == 0o700


@as_root
def test_letting_the_service_in_revives_nobody_whom_chmod_shut_out(home):
    homes.let_in(home, 901)
    home.chmod(0o700)
    homes.let_in(home, 902)
    assert may_list(home, 902) and not may_list(home, 901)


def test_a_trial_gets_all_of_the_units_sandbox_and_of_its_edits():
    unit = printed("node", "install")[UNIT]
    edit = "\n# edit.conf\n[Service]\nEnvironment=A=1 \\\n B=2\nWatchdogSec=30\n"
    words = sandbox.command(unit + edit, "some.module", Path("streams"))
    properties = [word.partition("=")[2] for word in words if word.startswith("--property=")]
    sandbox_lines = unit[unit.index("User=") : unit.index("\n\n[Install]")].splitlines()
    assert properties[-len(sandbox_lines) - 1 :] == [*sandbox_lines, "Environment=A=1   B=2"]
    assert not any(re.match("Exec|Type|Restart|Watchdog", one) for one in properties)
    assert words[-4:] == [sys.executable, "-P", "-m", "some.module"]


@as_root
def test_doctor_and_try_go_through_systemd_for_the_services_sources(image, tmp_path, monkeypatch):
    """A stand-in for systemd-run marks the environment, which the source prints."""
    (folder := tmp_path / "node").mkdir()
    (folder / "node.toml").write_text(
        "[[source]]\ntype = 'command'\nname = 'mark'\ncommand = ['printenv', 'SANDBOXED']\n"
    )
    (image / "run/systemd/system").mkdir(parents=True)
    install.write_units(printed("node", "install", "--dir", folder), image)
    (tools := tmp_path / "bin").mkdir()
    for name, script in {
        "systemctl": f"cat {image / install.UNITS}/$2",
        "systemd-run": 'while [ "${1#--}" != "$1" ]; do\n'
        "case $1 in *StandardInput=*) in=${1#*file:};; *StandardOutput=*) out=${1#*file:};; esac\n"
        'shift; done; SANDBOXED=7 exec "$@" <"$in" >"$out"',
    }.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")

    def findings():
        return [one[::2] for one in doctor.examine(folder, "node", list) if one.subject == "source"]

    assert findings() == [("ok", "mark gives 1 series")]
    assert json.loads(call("node", "try", "--json").stdout)["result"] == 7
    tried = call("node", "try", "mark", "--set", "command=['/home/pi/bin/absent']")
    assert tried.exit_code == 1 and "may not use the files in /home/pi/bin" in tried.stderr
    (tools / "systemd-run").write_text("#!/bin/sh\necho no bus >&2; exit 1\n")
    ((verdict, text),) = findings()
    assert verdict == "FAIL" and "Nothing can be tested as the service" in text and "no bus" in text
