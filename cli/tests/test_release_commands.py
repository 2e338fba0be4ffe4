"""`pqcity release`, from a new key to a file that a node accepts."""

import errno
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from pqcity.release import release as command
from pqcity_core.disk.release_file import ReleaseFile
from pqcity_core.errors import PqcityError
from pqcity_core.protocol import release
from support.signed_release import build_of, write_package

FILES = {
    "bin/launcher": b"#!/bin/sh\n",
    "bin/python": "../../../bin/python3",
    "lib/site-packages": "../packages",
    "packages/a.py": b"A = 1\n",
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_package(Path("old.deb"), build_of(1), FILES)
    write_package(Path("new.deb"), build_of(2), FILES | {"packages/a.py": b"A = 2\n"})


def run(line):
    return CliRunner().invoke(command, line, catch_exceptions=False)


def test_a_node_that_pins_the_first_key_accepts_what_its_successor_signs():
    pin = bytes.fromhex(run("keygen first.key").stdout)
    run("keygen second.key --replaces first.key --signature ml-dsa-44")
    done = run("sign second.key new.deb --since old.deb --probation 60")
    assert "the manifest, and 2 of 3 files" in done.stderr
    with closing(ReleaseFile(Path(done.stdout.strip()))) as file:
        file.check()
        manifest = release.verify(file.signed(), pin, build_of(1)).manifest
    assert (manifest.version, manifest.probation) == ("2.0.2", 60)
    assert manifest.links == {"bin/python": "/usr/bin/python3", "lib/site-packages": "../packages"}
    assert [file.path for file in manifest.files if file.mode == 0o755] == ["bin/launcher"]
    assert Path("first.key").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("earlier", "words"),
    [
        (build_of(1, "armhf"), "this is for arm64, and --since is for armhf"),
        (build_of(2), "A node on 2.0.2 refuses it"),
        (build_of(3), "A node on 2.0.3 refuses it"),
    ],
)
def test_no_size_is_given_for_a_node_that_would_fetch_nothing(earlier, words):
    run("keygen key")
    write_package(Path("other.deb"), earlier, FILES)
    said = run("sign key new.deb --since other.deb").stderr
    assert words in said and " MB" not in said


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_that_an_editor_saved_still_signs(encoding):
    run("keygen key")
    Path("key").write_text(Path("key").read_text() + "\r\n", encoding)
    assert Path(run("sign key new.deb").stdout.strip()).exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("keygen key", "exists"),
        ("keygen nowhere/key", "no folder"),
        ("keygen other --signature Ed25519", "classical or broken"),
        ("keygen other --replaces new.deb", "not a key"),
        ("sign new.deb key", "not a key"),
        ("sign key key", "not a whole package"),
        ("sign key cut.deb", "not a whole package"),
        ("sign key new.deb --since cut.deb", "not a whole package"),
        ("sign damaged new.deb", "damaged"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(line, words):
    run("keygen key")
    Path("cut.deb").write_bytes(Path("new.deb").read_bytes()[:-40])
    Path("damaged").write_text(Path("key").read_text().replace('"secret":"', '"secret":"AAAA'))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(PqcityError, match=words):
        run(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("line", ["sign key new.deb", "keygen other"])
def test_a_read_only_folder_is_named(monkeypatch, line):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system", "draft.part")

    run("keygen key")
    monkeypatch.setattr("pqcity_core.disk.release_file.write", refuse)
    monkeypatch.setattr("pqcity_core.disk.files.save", refuse)
    with pytest.raises(PqcityError, match=r"Cannot write \S+: Read-only file system\. \w+"):
        run(line)
