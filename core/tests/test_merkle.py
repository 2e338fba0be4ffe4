from hashlib import sha256

import pytest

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
    root = merkle.root(leaves)
    assert root == tree_hash(leaves)
    for index, leaf in enumerate(leaves):
        path = merkle.path(leaves, index)
        assert merkle.climb(leaf, index, count, path) == root
        assert merkle.climb(b"other", index, count, path) != root
        assert merkle.climb(leaf, index + 1, count, path) != root
        assert merkle.climb(leaf, index, count, [*path, root]) is None
