"""Small signed releases."""

import pqcity_crypto as crypto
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
    contents = [Content(name, data) for name, data in files.items()]
    build = build_of(serial, architecture)
    release_file.write(path, build, contents, links or {}, key, level=1, **how)
    return path
