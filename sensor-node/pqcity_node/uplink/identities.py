"""A card's identity keys: the one with which it enrolled, and one for each later algorithm."""

from pathlib import Path

import pqcity_crypto as crypto
from pqcity_core.disk import files
from pqcity_core.protocol.handover import derived_identity
from pqcity_core.protocol.keys import SecretKey, Signer


def identity_path(folder: Path, invite: bytes) -> Path:
    """One for each token, so that a retry uses the same key and a new token never does."""
    return folder / "keys" / f"identity-{invite[:8].hex()}.key"


def saved_key(path: Path, scheme: crypto.Signature) -> SecretKey:
    """The key in `path`, made and saved first if there is none."""
    if not path.exists():
        files.save(path, SecretKey.generate(scheme))
    return files.load(path, SecretKey)


def for_enrolment(path: Path, algorithm: str) -> Signer:
    """The server names a spent token's own algorithm, so a key of another was never enrolled."""
    scheme = crypto.signature(algorithm)
    if saved_key(path, scheme).public.algorithm != algorithm:
        files.save(path, SecretKey.generate(scheme))
    return Signer(files.load(path, SecretKey))


class Identities:
    def __init__(self, path: Path) -> None:
        self._path, self._enrolled = path, files.load(path, SecretKey)
        self._signers = {self._enrolled.public.algorithm: Signer(self._enrolled)}

    def of(self, algorithm: str) -> Signer:
        """An empty name stands for the algorithm with which the card enrolled."""
        algorithm = algorithm or self._enrolled.public.algorithm
        if algorithm not in self._signers:
            path = self._path.with_stem(f"{self._path.stem}-{algorithm}")
            key = derived_identity(self._enrolled, algorithm)
            self._signers[algorithm] = Signer(key or saved_key(path, crypto.signature(algorithm)))
        return self._signers[algorithm]
