"""Nodes with real keys that live in memory: they enrol, sync and seal as any other does."""

import os
import time
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from typing import NamedTuple

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch, Codec
from pqcity_core.protocol.enrolment import Applicant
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
from pqcity_core.protocol.receipt import Ticket, hinted_reason
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.protocol.sync import Sync, open_terms, seal_sync
from pqcity_core.protocol.token import Token

from .. import machine, workload
from .links import Links

READINGS = 10  # in each message
AT_ONCE = 32
ANSWER_SECONDS = 60
Talk = Generator[bytes, bytes, None]  # gives frames, and is sent their answers


class Sealed(NamedTuple):
    frame: bytes
    ticket: Ticket


class Member:
    def __init__(self, name: str) -> None:
        scheme = crypto.signature(DEFAULT_SIGNATURE)
        self.name, self._identity, self._key = name, *(SecretKey.generate(scheme) for _ in "12")

    def enrol(self, token: Token) -> Talk:
        applicant = Applicant(token, Signer(self._identity))
        welcome = yield applicant.hello()
        self._root = applicant.finish((yield applicant.enrol(welcome))).root

    def sync(self) -> Talk:
        sync = Sync(
            self.name, self._root.key.fingerprint, os.urandom(16), os.urandom(16), 0,
            self._key.public, DEFAULT_KEM, b"", 0, "bench",
        )  # fmt: skip
        answer = yield seal_sync(sync, Signer(self._identity), Signer(self._key))
        terms, _ = open_terms(answer, self.name, [sync.nonce], self._root)
        self._epoch, self._kem = terms.epoch, PublicKey(DEFAULT_KEM, terms.piece)

    def seal(self, count: int) -> list[Sealed]:
        suite = message.Suite(
            self._root.key.id, self.name, self._epoch, Signer(self._key),
            Encapsulator(self._kem), crypto.cipher(DEFAULT_CIPHER), Codec(),
        )  # fmt: skip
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


def converse(links: Links, talks: Iterable[tuple[str, Talk]]) -> None:
    """Carries each node's talk to its end, a few at a time."""
    waiting, asked = iter(talks), dict[str, tuple[Talk, bytes]]()

    def ask(node: str, talk: Talk, frame: bytes) -> None:
        asked[node] = talk, frame
        links.send(node, frame)

    while True:
        for node, talk in islice(waiting, AT_ONCE - len(asked)):
            ask(node, talk, next(talk))
        if not asked:
            return
        if not (arrival := links.receive(ANSWER_SECONDS)):
            raise PqcityError(f"The server left {len(asked)} nodes unanswered.")
        node, answer, _ = arrival
        talk, frame = asked.pop(node)
        if (reason := hinted_reason(answer)) is Reason.BUSY:  # as while it makes its KEM key
            time.sleep(0.05)
            ask(node, talk, frame)
        elif reason:
            raise PqcityError(f"The server refused {node} ({reason}).")
        else:
            try:
                ask(node, talk, talk.send(answer))
            except StopIteration:
                continue
