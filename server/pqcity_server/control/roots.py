"""The chain of root keys, and the secret from which broker passwords are derived."""

import hmac
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import pqcity_crypto as crypto
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.keys import SecretKey, Signer
from pqcity_core.protocol.roots import Root

from . import next_root
from .next_root import NextRoot
from .root_tree import Branch, Lineage


def lineage_path(folder: Path) -> Path:
    return folder / "keys" / "roots.json"


def secret_path(folder: Path, fingerprint: bytes) -> Path:
    return folder / "keys" / next_root.file_name(fingerprint)


class Roots:
    """As the files stood when this was made."""

    def __init__(self, folder: Path) -> None:
        self.lineage = lineage = load_lineage(folder)
        self.chain = lineage.chain
        self.current = self.chain[-1]
        self.fingerprints = [root.key.fingerprint for root in self.chain]
        self.ids = {root.key.id for root in lineage.all_roots()}
        self.algorithms = {root.key.fingerprint: root.key.algorithm for root in lineage.all_roots()}
        self.since_last_move = {root.key.fingerprint for root in lineage.since_last_move()}
        self.last_move = lineage.branches[-1].left_for if lineage.branches else None
        self.key = files.load(secret_path(folder, self.fingerprints[-1]), SecretKey)
        self.signer = Signer(self.key)
        self.branch_keys = open_branch_keys(folder, lineage)
        self.branch_signers = {head: Signer(key) for head, key in self.branch_keys.items()}

    def route(self, fingerprint: bytes, follows: str | None) -> tuple[list[Root], Signer]:
        """From that root to the one that signs for a node that holds it. That is an old root, if
        one still serves, until the node says that it `follows` the current root's algorithm."""
        is_ready = follows == self.current.key.algorithm
        route = self.lineage.route(fingerprint, () if is_ready else self.branch_signers)
        return route, self.branch_signers.get(route[-1].key.fingerprint, self.signer)

    def password(self, account: str, identity: bytes = b"") -> str:
        """Derived, so that none is stored and a restore can make every account again."""
        return hmac.digest(self.lineage.broker_secret, encode((account, identity)), "sha256").hex()


def load_lineage(folder: Path) -> Lineage:
    return files.load(lineage_path(folder), Lineage)


def load_chain(folder: Path) -> list[Root]:
    """The public half, for those that need no secret."""
    return load_lineage(folder).chain


def open_branch_keys(folder: Path, lineage: Lineage) -> dict[bytes, SecretKey]:
    """By fingerprint, the old roots that still serve. A branch is closed once its file is gone."""
    keys = {}
    for branch in lineage.branches:
        with suppress(FileNotFoundError, PqcityError):  # an erasure overwrites it first
            keys[branch.head] = files.load(secret_path(folder, branch.head), SecretKey)
    return keys


def close_branch(folder: Path, branch: Branch) -> Roots:
    files.erase(secret_path(folder, branch.head))
    return Roots(folder)


def create(folder: Path, algorithm: str) -> None:
    (folder / "keys").mkdir(0o700, exist_ok=True)
    _extend(folder, Lineage([], os.urandom(32)), NextRoot.of(_new_key(algorithm), []), algorithm)


def roll_over(
    folder: Path,
    file: Path | None = None,
    algorithm: str | None = None,
    before: Callable[[], None] = lambda: None,
) -> Roots:
    """Moves to the announced successor, announces the next, and erases the old root's secret.
    `file` holds the successor, if it has been taken off the machine. With another `algorithm`, the
    successor heads a branch, and a new key becomes the root. `before` runs once it is at hand.

    If the last roll-over was cut short, this finishes it instead.
    """
    with lock(folder):  # two at once would announce two successors, and split the fleet
        lineage = load_lineage(folder)
        heads = {lineage.chain[-1].key.fingerprint, *(each.head for each in lineage.branches)}
        retired = {root.key.fingerprint for root in lineage.all_roots()} - heads
        if any(secret_path(folder, fingerprint).exists() for fingerprint in retired):
            before()
        else:
            wanted = lineage.chain[-1].successor
            key = (
                next_root.read(next_root.within(file, wanted), wanted)
                if file
                else next_root.find(folder, wanted)
            )
            before()
            _extend(folder, lineage, key, algorithm or key.public.algorithm)
        erase_retired(folder, roots := Roots(folder))
    return roots


def erase_retired(folder: Path, roots: Roots) -> None:
    """Leaves only the roots that serve in `keys/`, and only the next root beside the folder."""
    kept = {secret_path(folder, each) for each in (roots.fingerprints[-1], *roots.branch_keys)}
    for fingerprint in reversed(roots.algorithms):
        for path in next_root.copies(folder, fingerprint):
            if path not in kept:
                next_root.erase(path)


def move_next_out(folder: Path) -> None:
    """Takes the next root out of `keys/`, if it is there and can go. `doctor` tells if it stays."""
    with suppress(PqcityError, OSError):
        if secret_path(folder, load_chain(folder)[-1].successor).exists():
            with lock(folder):
                next_root.move_out(folder, load_chain(folder)[-1].successor)


def hand_over_next(folder: Path, file: Path) -> Path:
    """Moves the next root to `file`, or into it if it is a folder. Returns where it went."""
    with lock(folder):
        return next_root.hand_over(folder, load_chain(folder)[-1].successor, file)


def next_root_request(folder: Path) -> str | None:
    """What the operator should do about the next root. None once it has left the machine."""
    if not (path := next_root.waiting(folder, load_chain(folder)[-1].successor)):
        return None
    where = "in the server's own folder" if path.parent == folder / "keys" else "on this machine"
    return (
        f"The next root is {where}, at {path}, and in no backup. Move it to a safe place "
        "elsewhere, such as a USB stick, with `pqcity server next-root FILE`."
    )


def lock(folder: Path, *, shared: bool = False) -> IO[bytes]:
    if held := files.lock(folder / "keys" / "roots.lock", shared=shared):
        return held
    raise PqcityError("Another command is using the root keys. Try again when it is done.")


def _new_key(algorithm: str) -> SecretKey:
    return SecretKey.generate(crypto.signature(algorithm))


def _extend(folder: Path, lineage: Lineage, keys: NextRoot, algorithm: str) -> None:
    """All secrets are on disk before the lineage names them."""
    is_open = open_branch_keys(folder, lineage)
    rotating = [
        (branch, head)
        for branch in lineage.branches
        if branch.head in is_open and (head := _successor(folder, branch, keys))
    ]
    is_move = keys.public.algorithm != algorithm
    key, successor = _new_key(algorithm) if is_move else keys.alone(), _new_key(algorithm)
    root = Root.announce(Signer(key), successor.public)
    if is_move:
        new = Branch(list(lineage.since_last_move()), root, b"", key.public.fingerprint)
        rotating.append((new, keys.alone()))
    branch_keys = [_rotate_branch(branch, head, root) for branch, head in rotating]
    if is_move:
        lineage.branches.append(new)
        lineage.chain += [new.chain[-1], new.bridge]
    lineage.chain.append(root)
    lineage.follows_allow = True
    next_root.keep(folder, NextRoot.of(successor, branch_keys))
    for each in (*(head for _, head in rotating), key):
        files.save(secret_path(folder, each.public.fingerprint), each)
    files.save(lineage_path(folder), lineage)
    for left in is_open.keys() & {branch.head for branch in lineage.branches}:
        files.erase(secret_path(folder, left))  # a restore brought it back, with no successor


def _successor(folder: Path, branch: Branch, keys: NextRoot) -> SecretKey | None:
    """A rotation that was cut short has left it in `keys/`, beside a next root that lacks it."""
    wanted = branch.chain[-1].successor
    if (path := secret_path(folder, wanted)).exists():
        return files.load(path, SecretKey)
    return next((key for key in keys.branch_keys if key.public.fingerprint == wanted), None)


def _rotate_branch(branch: Branch, head: SecretKey, target: Root) -> SecretKey:
    """Returns the successor of its new head."""
    successor = _new_key(head.public.algorithm)
    branch.chain.append(Root.announce(Signer(head), successor.public))
    branch.bridge, branch.target = Root.bridge(Signer(successor), target), target.key.fingerprint
    return successor
