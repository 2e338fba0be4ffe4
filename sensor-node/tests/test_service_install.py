"""`node install`, always into a scratch root. The units' commands run as plain processes."""

import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pqcity_broker.supervisor import tied
from pqcity_core.errors import PqcityError
from pqcity_core.systemd import install
from pqcity_core.systemd.units import Program, this_program
from pqcity_node.settings import config
from pqcity_node.upkeep import doctor, units
from pqcity_node.upkeep.grants import Grants
from pqcity_node.uplink.credentials import Credentials
from support.city import PQCITY, need, pqcity, wait_for, write_page
from support.units import (
    as_root,
    assert_systemd_accepts,
    call,
    forbidden_calls,
    image,
    printed,
    setting,
)

__all__ = ["image"]  # a fixture


@pytest.mark.parametrize("role", ["node", "gateway"])
def test_systemd_accepts_the_units_and_scores_them_safe(role, tmp_path):
    texts = printed(role, "install", "--dir", "/home/pi/my node")
    assert setting(texts[f"pqcity-{role}.service"], "ExecStart")[-4:-2] == [role, "run"]
    assert len(texts) == 2
    assert_systemd_accepts(texts, tmp_path)


SOURCES = """source = [
  {type = "serial", port = "/dev/ttyUSB97"},
  {type = "modbus", url = "rtu:///dev/ttyAMA97", registers = [{name = "a", address = 0}]},
  {type = "command", command = ["/home/pi/bin/read"], devices = ["/dev/../etc/shadow"]},
  {type = "csv", path = "/home/pi/logs/well.csv"},
  {type = "w1"},
]"""


def test_the_service_is_granted_only_what_its_sources_need(tmp_path, image):
    def grants(unit):
        return re.findall(r"(?m)^(?:\w*Device\w*=|Supplementary|BindReadOnlyPaths=.-).*", unit)

    def units_for(toml):
        (folder / "node.toml").write_text(toml)
        return printed("node", "install", "--dir", folder)

    (folder := tmp_path / "node").mkdir()
    service, _ = units_for('source = [{type = "w1"}, {type = "iio"}]').values()
    assert grants(service) == ["PrivateDevices=yes"]
    (image / install.UNITS).mkdir(parents=True)
    (image / install.UNITS / "pqcity-node.service").write_text(service)
    texts = units_for(SOURCES)
    assert "may not use /dev/ttyAMA97, /dev/ttyUSB97" in str(
        list(doctor.examine(folder, "node", list))
    )
    assert grants(texts["pqcity-node-enroll.service"]) == ["PrivateDevices=yes"]
    assert grants(texts["pqcity-node.service"]) == [
        "DevicePolicy=closed",
        "DeviceAllow=/dev/ttyAMA97 rw",
        "DeviceAllow=/dev/ttyUSB97 rw",
        "DeviceAllow=/dev/char/188:97 rw",
        "SupplementaryGroups=dialout",
        'BindReadOnlyPaths="-/home/pi/bin"',
        'BindReadOnlyPaths="-/home/pi/logs"',
    ]
    texts = units_for(SOURCES.replace("ttyUSB97", "serial/by-path/usb-0:1.2:1.0-port0"))
    assert "DeviceAllow=char-ttyUSB rw" in grants(texts["pqcity-node.service"])
    assert_systemd_accepts(texts, folder)


def test_what_the_sandbox_would_hide_is_bound_back():
    code = [
        *map(Path, ["/home/pi/src/.venv", "/home/pi/src/.venv/lib", "/home/pi/src/core", "/usr"])
    ]
    python, folder = Path("/home/pi/src/.venv/bin/python"), Path("/home/pi/.pqcity/node")
    for unit in units.units(
        "node", folder, Path("/boot"), Program(python, code), Grants()
    ).values():
        assert re.findall(r'(?m)^(\w+Paths)="(.*)"', unit) == [
            ("BindPaths", "/home/pi/.pqcity/node"),
            ("BindReadOnlyPaths", "/home/pi/src/.venv"),
            ("BindReadOnlyPaths", "/home/pi/src/core"),
        ]
    for needed in (Path(sys.executable), Path(sys.executable).resolve(), Path(units.__file__)):
        assert any(map(needed.is_relative_to, this_program().folders))


@pytest.mark.parametrize("folder", ["/srv/a\nUser=root", "/srv/100%", '/srv/"a"', "/srv/$HOME"])
def test_a_path_cannot_rewrite_the_unit(folder):
    with pytest.raises(PqcityError, match="cannot hold the path"):
        printed("node", "install", "--dir", folder)


def test_a_node_enrolled_first_keeps_its_folder(server, tmp_path):
    assert 'Paths="/var/lib/pqcity-node"' in printed("node", "install")["pqcity-node.service"]
    node = server.enrol("pi", tmp_path / "home/.pqcity/node")
    unit = printed("node", "install")["pqcity-node.service"]
    assert setting(unit, "ExecStart")[-1] == str(node.folder)


@as_root
@pytest.mark.parametrize("role", ["node", "gateway"])
def test_an_image_gets_a_user_settings_and_an_enabled_service_but_no_keys(role, image):
    need(shutil.which("systemctl"), "systemd")
    state = image / f"var/lib/pqcity-{role}"
    call(role, "install", "--root", image, "--boot", "/boot")
    (state / "node.toml").write_text("batch_size = 7\n")
    call(role, "install", "--root", image)
    (account,) = (image / "etc/passwd").read_text().splitlines()
    name, _, user, *_, shell = account.split(":")
    assert (name, Path(shell).name) == (f"pqcity-{role}", "nologin")
    assert {path.stat().st_uid for path in (state, *state.iterdir())} == {int(user)}
    assert state.stat().st_mode & 0o777 == 0o700
    assert {path.name for path in state.iterdir()} == {"node.toml", f"{role}.toml"}
    assert config.load(state).batch_size == 7
    assert "=/boot/pqcity-token*" in install.installed_unit(f"{name}-enroll.service")
    assert (image / install.UNITS / f"multi-user.target.wants/{name}.service").is_symlink()


@as_root
def test_an_install_that_would_do_harm_writes_nothing(server, image):
    need(shutil.which("systemctl"), "systemd")
    server.enrol("pi", image / "var/lib/pqcity-node")
    for arguments, why in [
        (["--root", image], "every copy of the image"),
        (["--root", image, "--dir", "/var"], "holds other files"),
        ([], "systemd does not run here"),
    ]:
        with pytest.raises(PqcityError, match=why):
            call("node", "install", *arguments)
    assert not any((image / "etc").iterdir())


@as_root
def test_commands_under_sudo_find_the_service_and_leave_it_its_files(city, image, tmp_path):
    folder, outside = tmp_path / "state", write_page(tmp_path / "page.json", [1])
    folder.mkdir()
    (folder / "link").symlink_to(outside)
    os.chown(folder, 999, 999)
    (image / install.UNITS).mkdir(parents=True)
    for name, text in printed("node", "install", "--dir", folder).items():
        (image / install.UNITS / name).write_text(text)
    assert "systemctl restart" in call("node", "enroll", city.start().invite("pi").text()).stdout
    call("node", "retry")
    assert "pi, not running" in call("node", "status").stdout
    assert {"keys", "outbox.db", "node.lock"} <= {path.name for path in folder.iterdir()}
    assert {path.lstat().st_uid for path in folder.rglob("*")} == {999}
    assert outside.stat().st_uid == 0


@pytest.mark.system
def test_the_units_take_a_card_from_a_token_to_a_watched_node(city, tmp_path):
    folder, boot = tmp_path / "state", tmp_path / "boot"
    texts = printed("node", "install", "--dir", folder, "--boot", boot)
    service, enrolment = texts.values()
    boot.mkdir()
    (boot / "config.txt").touch()
    (boot / "pqcity-token.txt.txt").write_text(f"{city.invite('pi').text()}\r\n", "utf-16")
    (pattern,) = setting(enrolment, "ConditionPathExistsGlob")
    assert any(Path("/").glob(pattern[1:]))

    with (tmp_path / "enrol.log").open("w") as log:
        city.processes.append(subprocess.Popen(tied(setting(enrolment, "ExecStart")), stderr=log))
    wait_for(lambda: "cannot reach" in city.log("enrol"))
    city.start()
    assert city.processes[0].wait(90) == 0
    subprocess.run(setting(enrolment, "ExecStartPost"), check=True)
    assert [path.name for path in boot.iterdir()] == ["config.txt"]
    assert Path(*setting(service, "ConditionPathExists")).exists()
    assert Credentials(folder).membership.node == "pi"

    city.stop()  # readiness and the watchdog must not depend on the network
    with closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as systemd:
        systemd.bind(f"\0pqcity-test-{os.urandom(8).hex()}")
        systemd.settimeout(60)
        told = {"NOTIFY_SOCKET": f"@{systemd.getsockname()[1:].decode()}", "WATCHDOG_USEC": "99999"}
        node = subprocess.Popen(tied(setting(service, "ExecStart")), env=os.environ | told)
        city.processes.append(node)
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        node.terminate()
        assert node.wait(30) == 0


@pytest.mark.system
def test_a_node_needs_no_system_call_that_the_sandbox_forbids(city, tmp_path):
    need(shutil.which("strace"), "strace")
    unit = printed("node", "install")["pqcity-node.service"]
    folder, trace = city.start().enrol("pi"), tmp_path / "trace"
    page = write_page(tmp_path / "page.json", range(5))
    node = [*PQCITY, "node", "run", "--once", "--dir", folder, "--source", page]
    subprocess.run(["strace", "-fo", trace, *node], check=True, timeout=120)
    assert "connect(" in trace.read_text()
    assert forbidden_calls(unit, trace.read_text()) == set()


def test_status_before_enrolment_says_what_to_do(tmp_path):
    done = pqcity("gateway", "status", "--dir", tmp_path / "new", check=False)
    assert done.returncode == 1 and "holds no enrolled node" in done.stderr
    assert not (tmp_path / "new").exists()
