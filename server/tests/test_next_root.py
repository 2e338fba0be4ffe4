"""The next root is in no backup and not in the server's folder, and it is never lost."""

import errno
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.keys import SecretKey
from pqcity_server.control import next_root, roots
from pqcity_server.recovery import archive
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from pqcity_server.recovery.upgrade import upgrade
from support.city import pqcity

FROZEN = Path(__file__).parents[2] / "tests/frozen"


def held(folder):
    """Where the next root is, among the files beside and in `folder`."""
    name = next_root.file_name(roots.load_chain(folder)[-1].successor)
    return sorted(str(path.parent.relative_to(folder.parent)) for path in folder.parent.rglob(name))


def put_back(folder):
    """As release 1.0.0 left a folder."""
    (key,) = next_root.place(folder).glob("*.key")
    key.rename(folder / "keys" / key.name)
    shutil.rmtree(key.parent)
    (folder / next_root.REMINDER).unlink()


@pytest.fixture
def own_mount(server, monkeypatch):
    """The folder is a mount of its own, as in a sandbox or a container."""
    rename = Path.rename

    def within_a_mount(path, target):
        if path.is_relative_to(server.folder) != Path(target).is_relative_to(server.folder):
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        return rename(path, target)

    put_back(server.folder)
    monkeypatch.setattr(Path, "rename", within_a_mount)


def test_it_waits_beside_the_folder_through_roll_overs(server):
    for _ in range(3):
        assert held(server.folder) == ["server-next-root"]
        (key,) = next_root.place(server.folder).glob("*.key")
        assert (key.stat().st_mode | key.parent.stat().st_mode) & 0o077 == 0
        assert f"on this machine, at {key}" in roots.next_root_request(server.folder)
        server.rotate(root=True)


@pytest.mark.parametrize("release", ["1", "2"])
def test_an_earlier_server_moves_its_own_and_its_backup_puts_it_outside(tmp_path, release, caplog):
    with tarfile.open(FROZEN / release / "folders.tar.gz") as folders:
        folders.extractall(tmp_path / "old", filter="tar")
    assert held(tmp_path / "old/server") == ["server/keys"]
    upgrade(tmp_path / "old/server")
    restore(tmp_path / "new/server", FROZEN / release / "city.backup")
    assert "holds the next root" in caplog.text
    for folder in tmp_path / "old/server", tmp_path / "new/server":
        assert held(folder) == ["server-next-root"]
        assert roots.roll_over(folder).chain[:-1] == roots.load_chain(folder)[:-1] != []


def test_it_goes_to_no_place_that_may_vanish_and_still_into_no_backup(server, own_mount):
    for step in server.restart, lambda: server.rotate(root=True):
        step()
        assert held(server.folder) == ["server/keys"]
    assert "in the server's own folder" in roots.next_root_request(server.folder)
    backup(server.folder, server.root / "backup")
    with (server.root / "backup").open("rb") as file:
        manifest, _ = archive.read(file)
    assert [key.public for key in manifest.secrets] == [server.authority.roots.current.key]
    assert not any("root-" in name for name in manifest.files)
    next_root.make_place(server.folder)  # as `install` and the Compose stack do
    server.restart()
    assert held(server.folder) == ["server-next-root"]


@pytest.mark.parametrize("failing", ["save", "erase"])
def test_a_move_that_fails_loses_nothing(server, monkeypatch, failing):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    put_back(server.folder)
    with monkeypatch.context() as patch:
        patch.setattr(files, failing, fail)
        upgrade(server.folder)
    assert "server/keys" in held(server.folder)
    upgrade(server.folder)
    assert held(server.folder) == ["server-next-root"]
    assert len(roots.roll_over(server.folder).chain) == 2


def test_the_request_ends_only_when_it_has_left(server, tmp_path):
    place = next_root.place(server.folder)
    moved = server.folder.rename(tmp_path / "moved")
    assert str(place) in roots.next_root_request(moved)
    moved.rename(server.folder)
    place.rename(tmp_path / "volume")
    place.mkdir()  # as a container without the volume sees it
    assert str(place) in roots.next_root_request(server.folder)
    with pytest.raises(PqcityError, match="out of this command's reach"):
        roots.roll_over(server.folder)
    (tmp_path / "volume").replace(place)
    next(place.glob("*.key")).rename(tmp_path / "safe")
    assert roots.next_root_request(server.folder) is None


def test_it_is_erased_only_for_a_true_copy_elsewhere(server, tmp_path):
    (key,) = next_root.place(server.folder).glob("*.key")
    (tmp_path / "link").symlink_to(key)
    (tmp_path / "hard").hardlink_to(key)
    (tmp_path / "short").write_bytes(key.read_bytes()[:-9])
    shutil.copy(next(server.folder.glob("keys/root-*")), tmp_path / "current")
    true, other = files.load(key, SecretKey), files.load(tmp_path / "current", SecretKey)
    files.save(tmp_path / "mixed", SecretKey(true.public, true.format, other.secret))
    own = "link", "hard", "server/copy", "server-next-root/copy"
    for name in *own, "short", "current", "mixed", "unmounted/stick":
        with pytest.raises(PqcityError):
            roots.hand_over_next(server.folder, tmp_path / name)
        assert files.load(key, SecretKey) == true
    for name in "short", "current", "mixed":
        with pytest.raises(PqcityError, match="is not this server's next root"):
            roots.roll_over(server.folder, tmp_path / name)
    assert len(roots.load_chain(server.folder)) == 1


@pytest.mark.system
def test_the_commands_take_it_away_and_bring_it_back(city, tmp_path):
    assert "warn  next root" in city.command("doctor", check=False).stdout
    (tmp_path / "stick").mkdir()
    city.command("next-root", tmp_path / "stick")
    assert held(city.folder) == ["stick"]
    assert "ok    next root" in city.command("doctor", check=False).stdout
    assert "--next-root FILE" in city.command("rotate", "--root", check=False).stderr
    done = city.command("rotate", "--next-root", *tmp_path.glob("stick/*"))
    assert "pqcity server next-root" in done.stdout and len(roots.load_chain(city.folder)) == 2
    assert held(city.folder) == [f"{city.folder.name}-next-root"]
    assert "next-root FILE" in pqcity("server", "init", "--dir", tmp_path / "new").stdout
