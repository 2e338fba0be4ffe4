"""Nodes with real keys that live in memory: they sync and seal as any other does."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch, Codec
from pqcity_core.protocol.frames import Reason
from pqcity_core.protocol.keys import (
    DEFAULT_CIPHER,
    DEFAULT_KEM,
    DEFAULT_SIGNATURE,
    Encapsulator,
    PublicKey,
    SecretKey,
    Signer,
)
from pqcity_core.protocol.limits import PROTOCOL
from pqcity_core.protocol.receipt import Ticket, hinted_reason
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.protocol.roots import Root
from pqcity_core.protocol.sync import Sync, open_terms, seal_sync
from pqcity_server.control.events import Enrolled
from pqcity_server.control.ledger import Ledger
from pqcity_server.control.roots import Roots

from .. import machine, workload
from .links import Links

READINGS = 10  # in each message
AT_ONCE = 32
ANSWER_SECONDS = 60


class Sealed(NamedTuple):
    frame: bytes
    ticket: Ticket


class Member:
    def __init__(self, name: str, root: Root) -> None:
        scheme = crypto.signature(DEFAULT_SIGNATURE)
        self.name, self._root, self._nonce = name, root, os.urandom(16)
        self.identity, self._key = SecretKey.generate(scheme), SecretKey.generate(scheme)

    def sync(self) -> bytes:
        sync = Sync(
            self.name,
            self._root.key.fingerprint,
            self._nonce,
            os.urandom(16),
            0,
            self._key.public,
            DEFAULT_KEM,
            b"",
            0,
            "bench",
            PROTOCOL,
        )
        return seal_sync(sync, Signer(self.identity), Signer(self._key))

    def accept(self, answer: bytes) -> None:
        terms, _ = open_terms(answer, self.name, [self._nonce], self._root)
        self._epoch, self._kem = terms.epoch, PublicKey(DEFAULT_KEM, terms.piece)

    def seal(self, count: int) -> list[Sealed]:
        suite = message.Suite(
            self._root.key.id,
            self.name,
            self._epoch,
            Signer(self._key),
            Encapsulator(self._kem),
            crypto.cipher(DEFAULT_CIPHER),
            Codec(),
        )
        sealed = []
        for sequence in range(1, count + 1):
            texts = workload.observations(READINGS, sequence * READINGS)
            records = [Record(Kind.READING, "1", text) for text in texts]
            batch = Batch("bench", self._epoch, sequence, os.urandom(16), records)
            sealed.append(Sealed(*message.seal(batch, suite)[:2]))
        return sealed


def seal_all(members: Sequence[Member], counts: Sequence[int]) -> dict[str, list[Sealed]]:
    with ProcessPoolExecutor(machine.cores(), get_context("spawn")) as pool:
        sealed = pool.map(Member.seal, members, counts, chunksize=50)
        return {member.name: frames for member, frames in zip(members, sealed, strict=True)}


def enrol_all(folder: Path, names: Sequence[str]) -> list[Member]:
    """Writes what enrolment leaves in the ledger, without the exchange that leads to it."""
    root, now = Roots(folder).current, time.time()
    members = [Member(name, root) for name in names]
    Ledger(folder).add(
        *(Enrolled(now, m.name, m.identity.public, os.urandom(32), 1, 0) for m in members)
    )
    return members


def sync_all(links: Links, members: Sequence[Member]) -> None:
    """A few at a time."""
    waiting, asked = iter(members), dict[str, Member]()
    while True:
        for member in islice(waiting, AT_ONCE - len(asked)):
            asked[member.name] = member
            links.send(member.name, member.sync())
        if not asked:
            return
        if not (arrival := links.receive(ANSWER_SECONDS)):
            raise PqcityError(f"The server left {len(asked)} syncs unanswered.")
        node, answer, _ = arrival
        if (reason := hinted_reason(answer)) is Reason.BUSY:  # as when its database is locked
            time.sleep(0.05)
            links.send(node, asked[node].sync())
        elif reason:
            raise PqcityError(f"The server refused {node} ({reason}).")
        else:
            asked.pop(node).accept(answer)
