"""`restore --rehearse` checks a backup, and touches nothing else."""

import socket
from pathlib import Path

import pytest
from click.testing import CliRunner

from pqcity.server import server as commands
from pqcity_server import config
from pqcity_server.recovery import archive
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.rehearsal import rehearse
from support.simulator import reading

FROZEN = Path(__file__).parents[2] / "tests/frozen"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("PQCITY_DIR", str(tmp_path / "server"))
    yield scratch
    assert not list(scratch.iterdir())


@pytest.fixture
def file(server, tmp_path):
    node = server.enrol("pi")
    node.capture(reading(1), reading(2))
    node.drain()
    backup(server.folder, tmp_path / "backup")
    return tmp_path / "backup"


def set_toml(file, text):
    with file.open("rb") as old:
        manifest, chunks = archive.read(old)
        chunks = list(chunks)
    manifest.files[config.FILE] = text.encode()
    with file.open("wb") as new:
        archive.write(new, manifest, chunks)


def attempt(file):
    return CliRunner().invoke(commands, ["restore", str(file), "--rehearse"])


def test_it_reaches_nothing_that_the_backup_names_and_changes_no_file(file, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as outside:
        port = outside.getsockname()[1]
        set_toml(
            file,
            f'database = "postgresql://127.0.0.1:{port}/city?connect_timeout=2"\n'
            f'notify = ["json://127.0.0.1:{port}"]\n'
            f'broker = {{host = "127.0.0.1", port = {port}}}\n'
            f'forward = [{{type = "webhook", url = "http://127.0.0.1:{port}"}}]\n',
        )
        before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        done = attempt(file)
        assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
        with rehearse(file) as trial:  # nor could a folder that a kill leaves behind
            assert config.load(trial.folder) == config.ServerConfig()
        outside.setblocking(False)
        with pytest.raises(BlockingIOError):
            outside.accept()
    assert done.exit_code == 0 and "Nodes that may send: 1" in done.stdout
    assert "Readings proved: 2. Not yet proved: 0. Findings: 0." in done.stdout


def test_it_fails_for_a_mistake_an_edited_reading_or_a_damaged_file(server, file):
    set_toml(file, "hots = 1\n")
    assert "Did you mean 'host'" in str(attempt(file).exception)
    server.db.change("UPDATE reading SET value = 99")
    backup(server.folder, file)
    assert "not what the nodes sent" in str(attempt(file).exception)
    file.write_bytes(file.read_bytes()[:-1])
    assert "damaged" in str(attempt(file).exception)


@pytest.mark.parametrize("release", ["1", "2"])
def test_an_old_backups_next_root_is_told_of_and_written_nowhere(scratch, release):
    with rehearse(FROZEN / release / "city.backup") as trial:
        assert trial.holds_next_root and len(list(scratch.rglob("root-*"))) == 1
    done = attempt(FROZEN / release / "city.backup")
    assert done.exit_code == 0 and "holds the next root" in done.stderr
