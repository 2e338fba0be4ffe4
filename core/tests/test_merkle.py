from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pqcity_core.protocol import merkle


def tree_hash(leaves):
    """RFC 6962, section 2.1, as it is written."""
    if len(leaves) == 1:
        return sha256(b"\0" + leaves[0]).digest()
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + tree_hash(leaves[:split]) + tree_hash(leaves[split:])).digest()


@pytest.mark.parametrize("count", [*range(1, 19), 100])
def test_roots_and_paths_agree_with_the_rfc(count):
    leaves = [b"leaf %d" % n for n in range(count)]
    hashes = merkle.leaf_hashes(leaves)
    root = merkle.root(hashes)
    assert root == tree_hash(leaves)
    for index, leaf in enumerate(hashes):
        path = merkle.path(hashes, [index])
        assert merkle.root_from_path({index: leaf}, count, path) == root
        assert merkle.root_from_path({index: root[::-1]}, count, path) != root
        assert merkle.root_from_path({index + 1: leaf}, count, path) != root
        assert merkle.root_from_path({index: leaf}, count, [*path, root]) is None


@given(st.integers(1, 70), st.data())
def test_several_leaves_share_one_path(count, data):
    hashes = merkle.leaf_hashes(b"%d" % n for n in range(count))
    known = {at: hashes[at] for at in data.draw(st.sets(st.integers(0, count - 1), min_size=1))}
    path = merkle.path(hashes, known)
    assert merkle.root_from_path(known, count, path) == merkle.root(hashes)
    assert len(path) <= count - len(known)
    for at in known:
        assert merkle.root_from_path(known | {at: bytes(32)}, count, path) != merkle.root(hashes)
