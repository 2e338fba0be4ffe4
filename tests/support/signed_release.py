"""Small signed releases."""

import io
import tarfile

import msgspec

import pqcity_crypto as crypto
from pqcity_core import machine
from pqcity_core.disk import release_file
from pqcity_core.disk.release_file import Content
from pqcity_core.protocol.keys import SecretKey
from pqcity_core.protocol.release import Build, ReleaseKey


def new_secret(algorithm="ML-DSA-44"):
    return SecretKey.generate(crypto.signature(algorithm))


def new_key(algorithm="ML-DSA-44"):
    return ReleaseKey(new_secret(algorithm))


def build_of(serial, architecture="arm64", release_key=""):
    return Build(f"2.0.{serial}", architecture, serial, release_key)


def write_release(path, key, serial, files, architecture="arm64", links=None, **how):
    """Of version 2.0.SERIAL. `files` are bytes, by path."""
    contents = [
        Content(name, data, 0o755 if data.startswith(b"#!") else 0o644)
        for name, data in files.items()
    ]
    build = build_of(serial, architecture)
    release_file.write(path, build, contents, links or {}, key, level=1, **how)
    return path


def write_package(path, build, files):
    """A Debian package with these bytes in /usr/lib/pqcity, by path. Text is a link's target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz", preset=0) as archive:
        for name, data in {machine.BUILD: msgspec.json.encode(build), **files}.items():
            entry = tarfile.TarInfo(f"./usr/lib/pqcity/{name}")
            if isinstance(data, str):
                entry.type, entry.linkname, data = tarfile.SYMTYPE, data, b""
            entry.size, entry.mode = len(data), 0o755 if data.startswith(b"#!") else 0o644
            archive.addfile(entry, io.BytesIO(data))
    members = {
        b"debian-binary": b"2.0\n",
        b"control.tar": b"odd",
        b"data.tar.xz": packed.getvalue(),
    }
    with path.open("wb") as file:
        file.write(b"!<arch>\n")
        for name, data in members.items():
            file.write(b"%-48s%-10d`\n" % (name, len(data)) + data + b"\n" * (len(data) % 2))
    return path
