"""Ubuntu's confinement of Mosquitto, simulated: no kernel enforces anything here.

A script stands in for the confined program. It hands the real Mosquitto a file only if a loaded
rule matches, and it clears the parent-death signal as the kernel would.
"""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pqcity_broker import apparmor, mosquitto, tls
from pqcity_core.errors import PqcityError
from support.city import alive, children, free_ports, need, wait_for
from support.mqtt_peer import Peer

CONFINED = """
for rule in "${{2%/*}}/* rwk," "$2 r,"; do
    if printf %b "$(cat {root}/loaded)" | grep -qxF "$rule"; then
        exec setpriv --pdeathsig clear {real} "$@"
    fi
done
exec {real} -c {root}/denied
"""


@pytest.fixture
def confined(tmp_path, monkeypatch):
    need(real := mosquitto.find(), "Mosquitto")
    scripts = {
        "confined": CONFINED.format(root=tmp_path, real=real.program),
        "sudo": 'exec "$@"',
        "apparmor_parser": f"sed 's/\\\\/\\\\0/g' {tmp_path}/LOCAL_RULES > {tmp_path}/loaded",
    }
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name, text in {"ENABLED": "Y\n", "PROFILE": "", "LOCAL_RULES": "/theirs r,"}.items():
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(apparmor, name, tmp_path / name)
    return real._replace(program=tmp_path / "confined")


@pytest.mark.parametrize("name", ["broker", "the city's {ö}* $HOME"])
def test_the_one_message_holds_a_command_that_lets_the_broker_start(confined, tmp_path, name):
    (port,) = free_ports(1)
    arguments = confined, tmp_path / name, "127.0.0.1", port, "secret"
    with pytest.raises(PqcityError, match=r"^AppArmor's profile .* keeps Mosquitto") as refusal:
        mosquitto.start(*arguments)
    subprocess.run(str(refusal.value).partition(" again: ")[2], shell=True, check=True)
    with closing(mosquitto.start(*arguments)):
        assert Peer.once_admitted(port, mosquitto.ADMIN, "secret")
    assert not Peer(port, mosquitto.ADMIN, "secret").admitted
    assert apparmor.LOCAL_RULES.read_text().splitlines()[0] == "/theirs r,"


def test_only_the_brokers_own_keys_are_allowed_and_each_rule_is_added_once(confined, tmp_path):
    folder, pair = tmp_path / "broker", tls.certificate(tmp_path / "keys")
    apparmor.allow(folder)
    assert f"reading {tmp_path}/keys" in apparmor.obstacle(confined.program, folder, pair)
    apparmor.allow(folder, pair)
    assert apparmor.obstacle(confined.program, folder, pair) is None
    rules = apparmor.LOCAL_RULES.read_text().splitlines()
    assert rules == ["/theirs r,", f"{folder}/* rwk,", f"{pair[0]} r,", f"{pair[1]} r,"]
    (tmp_path / "loaded").unlink()
    assert "so load them" in apparmor.obstacle(confined.program, folder, pair)


def test_a_profile_that_is_not_enforced_is_no_obstacle(confined, tmp_path):
    assert apparmor.obstacle(mosquitto.find().program, tmp_path / "broker") is None


def test_a_confined_child_ends_with_a_server_that_is_killed():
    command = [*apparmor.STOP_WITH_PARENT, "setpriv", "--pdeathsig", "clear", "sleep", "100"]
    server = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
    with subprocess.Popen(server + command) as process:
        (shell,) = wait_for(lambda: children(process.pid))
        (child,) = wait_for(lambda: children(shell))
        wait_for(lambda: Path(f"/proc/{child}/comm").read_text() == "sleep\n")
        process.kill()
    wait_for(lambda: not alive(child))
