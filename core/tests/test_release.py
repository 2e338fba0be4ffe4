"""Which releases a node may run."""

import msgspec
import pytest
from msgspec import structs

from pqcity_core.protocol import release
from pqcity_core.protocol.release import File, Manifest, ReleaseKey, ReleaseRefused, SignedRelease
from support.signed_release import build_of, new_key, new_secret

FIRST = new_key()
SECOND = FIRST.replaced_by(new_secret())
THIRD = SECOND.replaced_by(new_secret())
STRANGER, CLASSICAL = new_key(), new_key("Ed25519")


def signed(key=FIRST, serial=6, architecture="arm64", **changes):
    data = release.sign(Manifest(f"2.0.{serial}", architecture, serial, []), key)
    return msgspec.msgpack.encode(structs.replace(parts(data), **changes))


def parts(data):
    return msgspec.msgpack.decode(data, type=SignedRelease)


def fingerprint(key):
    return key.secret.public.fingerprint


def verify(data, trusted=FIRST):
    return release.verify(data, fingerprint(trusted), build_of(5))


def test_a_node_that_skipped_releases_follows_every_replacement_of_the_key():
    assert verify(signed()).keys == [fingerprint(FIRST)]
    assert verify(signed(THIRD)).keys == [*map(fingerprint, (FIRST, SECOND, THIRD))]
    assert verify(signed(THIRD), SECOND).keys == [*map(fingerprint, (SECOND, THIRD))]


FORGED = structs.replace(SECOND.successions[0], successor=fingerprint(STRANGER))
REFUSED = {
    "empty": (b"", FIRST, "not signed, or is damaged"),
    "cut short": (signed()[:-1], FIRST, "not signed, or is damaged"),
    "too large": (bytes(release.MAX_SIGNED_BYTES + 1), FIRST, "over 4,000,000 bytes"),
    "no signature": (signed(signature=b""), FIRST, "altered"),
    "another manifest": (signed(manifest=parts(signed(serial=7)).manifest), FIRST, "altered"),
    "a stranger's": (signed(STRANGER), FIRST, "not signed by the release key"),
    "a stranger's chain": (signed(STRANGER.replaced_by(FIRST.secret)), SECOND, "not signed by"),
    "a forged replacement": (signed(ReleaseKey(STRANGER.secret, [FORGED])), FIRST, "altered"),
    "a replaced key's": (signed(), SECOND, "not signed by the release key"),
    "a classical key's": (signed(CLASSICAL), CLASSICAL, "not of a post-quantum"),
    "the same": (signed(serial=5), FIRST, "not newer"),
    "older": (signed(serial=4), FIRST, "not newer"),
    "another architecture": (signed(architecture="armhf"), FIRST, "is for armhf"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_release_is_refused(case):
    data, trusted, words = REFUSED[case]
    with pytest.raises(ReleaseRefused, match=words):
        verify(data, trusted)


@pytest.mark.parametrize("path", ["/etc/x", "../x", "a/../../x", "", "a//b", "link", "link/a/x"])
def test_no_path_leaves_the_folder(path):
    with pytest.raises(ValueError):
        Manifest("2", "arm64", 1, [File(path, bytes(32), 0, 0, 0o644)], {"link": "/etc"})
