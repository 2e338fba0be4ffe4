"""`server install`, always into a scratch root. The units' commands run as plain processes."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import closing
from pathlib import Path

import click
import pytest

from pqcity_broker import apparmor
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.systemd import install
from pqcity_server import config
from pqcity_server.control import registry
from pqcity_server.install import BACKUP, SERVICE, TIMER
from pqcity_server.recovery import daily_backups
from pqcity_server.recovery.restore import restore
from support.city import children, need, wait_for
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


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def systemd(image, monkeypatch):
    """Makes `image` a running machine. Returns what systemctl was told to do there."""
    need(shutil.which("systemctl"), "systemd")
    (image / "run/systemd/system").mkdir(parents=True)
    told, run = [], install._run
    monkeypatch.setattr(
        install,
        "_run",
        lambda *words: run(*words) if words[1] == f"--root={image}" else told.append(words[1:]),
    )
    monkeypatch.setattr(apparmor, "allow", lambda *paths: told.append(paths))
    return told


def test_systemd_accepts_the_units_and_scores_them_safe(tmp_path):
    texts = printed("server", "install", "--dir", "/home/me/my city", "--backups", "/mnt/a b")
    assert list(texts) == [SERVICE, BACKUP, TIMER]
    assert_systemd_accepts(texts, tmp_path)


@as_root
def test_an_image_gets_a_user_and_folders_but_no_keys_and_keeps_its_choices(image):
    need(shutil.which("systemctl"), "systemd")
    call("server", "install", "--root", image, "--backups", "/srv/copies", "--keep", 3)
    first = install.installed_unit(BACKUP)
    assert setting(first, "ExecStart")[-3:] == ["--keep", "3", "/srv/copies"]
    for flags in ([], ["--units-only"]):
        call("server", "install", "--root", image, *flags)
        assert install.installed_unit(BACKUP) == first
    user = int((image / "etc/passwd").read_text().split(":")[2])
    for path, mode in (("var/lib/pqcity-server", 0o711), ("srv/copies", 0o700)):
        held = (image / path).stat()
        assert (held.st_uid, held.st_mode & 0o777, names_in(image / path)) == (user, mode, [])
    assert {link.name for link in (image / install.UNITS).glob("*.wants/*")} == {SERVICE, TIMER}
    with pytest.raises(click.UsageError, match="no keys"):
        call("server", "install", "--root", image, "--host", "a", standalone_mode=False)


@as_root
def test_under_sudo_every_command_finds_the_service_and_leaves_it_its_files(systemd, tmp_path):
    folder, copies = tmp_path / "lib/city", tmp_path / "copies"
    strict = os.umask(0o077)
    try:
        for _ in range(2):
            call("server", "install", "--dir", folder, "--backups", copies, "--host", "127.0.0.2")
        assert config.load(folder).host == "127.0.0.2"
        assert systemd[-3:] == [
            (folder / "broker", [folder / "keys/broker.crt", folder / "keys/broker.key"]),
            ("daemon-reload",),
            ("restart", "--no-block", SERVICE, TIMER),
        ]
        file, user = tmp_path / "city.backup", folder.stat().st_uid
        assert (folder / "data").stat().st_mode & 0o777 == 0o700
        call("server", "grafana", "--out", tmp_path / "grafana", "--group", 472)
        for command in ("invite pi", "rotate --root", "audit", f"backup {file}", f"restore {file}"):
            assert call("server", *command.split()).exit_code == 0
            assert {path.stat().st_uid for path in folder.rglob("*")} == {user} != {0}, command
    finally:
        os.umask(strict)
    (key,) = tmp_path.glob("lib/city-next-root/*.key")
    key.rename(folder / "keys" / key.name)  # as an earlier release left it
    shutil.rmtree(key.parent)
    call("server", "install", "--units-only")  # as the package's upgrade does
    for held in key.stat(), key.parent.stat():
        assert (held.st_uid, held.st_mode & 0o077) == (0, 0)
    assert not (folder / "keys" / key.name).exists()
    assert all(path.stat().st_mode & 0o001 for path in (folder.parent, folder))
    data = (folder / "data").stat()
    assert (data.st_gid, data.st_mode & 0o777) == (472, 0o750)
    assert [path.stat().st_mode & 0o004 for path in folder.glob("data/telemetry.db*")] == [4] * 3
    assert not any(path.stat().st_mode & 0o077 for path in (folder / "keys", folder / config.FILE))


@as_root
def test_an_install_that_would_do_harm_writes_nothing(systemd, city, image, tmp_path):
    with files.lock(city.folder / registry.LOCK), pytest.raises(PqcityError, match="is running"):
        call("server", "install", "--dir", city.folder, "--backups", tmp_path / "copies")
    for folder, copies in [(tmp_path, "new"), (city.folder, "."), (tmp_path / "new/a", "new")]:
        with pytest.raises(PqcityError, match="holds other files"):
            call("server", "install", "--dir", folder, "--backups", tmp_path / copies)
    assert not systemd and not any((image / "etc").iterdir())


def test_a_server_that_was_set_up_first_keeps_its_folder(tmp_path):
    install.write_units({SERVICE: "[Service]\nWorkingDirectory=/srv\nExecStart=/srv/mine"}, None)
    assert setting(printed("server", "install")[SERVICE], "User") == ["pqcity-server"]
    call("server", "init")
    unit = printed("server", "install")[SERVICE]
    assert setting(unit, "BindPaths") == [str(tmp_path / "home/.pqcity/server")]


def test_the_last_backups_are_kept_whatever_the_clock_says(city, tmp_path, monkeypatch):
    (copies := tmp_path / "copies").mkdir()
    for name in ("mine.backup", ".00001-2026-01-01.backup-killed"):
        (copies / name).touch()
    for date in ("2026-01-01", "2099-01-01", "2026-01-02", "1970-01-01"):
        monkeypatch.setattr(time, "strftime", lambda *_, date=date: date)
        last = daily_backups.take(city.folder, copies, 2)
    kept = ["00003-2026-01-02.backup", "00004-1970-01-01.backup", "mine.backup"]
    assert names_in(copies) == kept
    restore(tmp_path / "spare", last)
    (city.folder / "data/telemetry.db").unlink()
    with pytest.raises(PqcityError, match="is missing"):
        daily_backups.take(city.folder, copies, 1)
    assert names_in(copies) == kept


@pytest.mark.system
def test_the_units_run_a_watched_server_within_the_sandboxs_system_calls(city, tmp_path):
    need(shutil.which("strace"), "strace")
    (copies := tmp_path / "copies").mkdir()
    texts = printed("server", "install", "--dir", city.folder, "--backups", copies)

    def traced(name, command):
        return ["strace", "-fo", tmp_path / f"{name}.trace", *command]

    with closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as systemd:
        systemd.bind(address := f"\0pqcity-test-{os.urandom(8).hex()}")
        systemd.settimeout(60)
        dies_with_strace = ["setpriv", "--pdeathsig", "KILL"]
        told = ["env", f"NOTIFY_SOCKET=@{address[1:]}", "WATCHDOG_USEC=99999"]
        command = traced("server", dies_with_strace + told + setting(texts[SERVICE], "ExecStart"))
        city.server = city.spawn(log="server", program=command)
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        wait_for(city.healthy)
    subprocess.run(traced("backup", setting(texts[BACKUP], "ExecStart")), check=True)
    assert len(names_in(copies)) == 1
    audit = [setting(texts[SERVICE], "ExecStart")[0], "-m", "pqcity_server.evidence.background"]
    subprocess.run(traced("audit", [*audit, city.folder]), check=True)
    (server,) = children(city.server.pid)
    assert all(b"NOTIFY" not in Path(f"/proc/{n}/environ").read_bytes() for n in children(server))
    os.kill(server, signal.SIGTERM)
    assert city.server.wait(30) == 0
    for name, unit in (("server", SERVICE), ("audit", SERVICE), ("backup", BACKUP)):
        trace = (tmp_path / f"{name}.trace").read_text()
        assert re.search("mosquitto" if name == "server" else "telemetry", trace)
        assert forbidden_calls(texts[unit], trace) == set(), name
