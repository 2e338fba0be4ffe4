"""Proof format 2: readings that a node signed, and that the server's root countersigns.

The links, in the order in which they are checked: the roots, the last root's signature on the whole
file, each identity's endorsement of its signing keys, each signature on a header, and the paths
from each reading to the Merkle root in a header, directly or through a checkpoint. Nothing is
decompressed before the root's signature holds. Other readings appear only as salted hashes.
"""

from collections.abc import Iterator, Sequence
from hashlib import sha512
from typing import TypeVar

import zstandard
from msgspec import Struct

from ...overlay import Overlay, Stretch
from .. import merkle
from ..batch import BatchId, Leaf
from ..checkpoint import Checkpoint, member_hashes
from ..frames import decode, encode
from ..keys import Digest, Id, Name, PublicKey, Purpose, Signer, Verifier
from ..limits import MAX_PROOF_READINGS, MAX_STATEMENT_BYTES
from ..message import Header, Seal
from ..records import Count, Kind, Label
from ..roots import Root
from .links import (
    DAMAGED,
    MAGIC,
    check_endorsement,
    check_roots,
    check_seal,
    failing_with,
    require,
    root_algorithms,
)
from .proved import Proved, ProvedReading, Selection

PREFIX = MAGIC + b"2\n"
T = TypeVar("T")
_UNNAMED = None, None, None, Overlay()


class Card(Struct, array_like=True):
    identity: PublicKey
    revoked: float | None


class EndorsedKey(Struct, array_like=True):
    card: Count  # an index into the statement's cards
    sync: bytes
    endorsement: bytes


class Shown(Struct, array_like=True):
    """One record of a batch."""

    position: Count
    salt: Id
    kind: int
    series: Label
    body: bytes


class Excerpt(Struct, array_like=True):
    """Some records of one batch, and the path from them to its Merkle root."""

    source: Label
    epoch: Count
    sequence: Count
    count: Count
    received: float
    card: Count  # that delivered it
    records: list[Shown]
    path: list[Digest]
    seal: Seal | None = None

    def leaves(self) -> list[Leaf]:
        place = self.source, self.epoch, self.sequence
        return [Leaf(r.salt, *place, r.position, r.kind, r.series, r.body) for r in self.records]

    def id(self) -> BatchId:
        hashes = merkle.leaf_hashes(map(encode, self.leaves()))
        known = dict(zip((record.position for record in self.records), hashes, strict=True))
        merkle_root = merkle.root_from_path(known, self.count, self.path)
        require(merkle_root and len(known) == len(hashes))
        return BatchId(self.epoch, self.sequence, self.count, merkle_root or b"")


class Group(Struct, array_like=True):
    """Batches under one signature: a checkpoint's, or with no checkpoint, each one's own."""

    checkpoint: Excerpt | None
    batches: list[Excerpt]
    path: list[Digest] = []  # from those batches to a chained checkpoint's Merkle root


class SeriesName(Struct, array_like=True, omit_defaults=True):
    """The root's word on a series. A verifier may pass over the fields after `unit`."""

    source: Label
    series: Label
    name: str | None
    unit: str | None
    no_data: float | None = None
    overlay: list[Stretch] = []  # those stretches that lie over a reading which is shown


class Statement(Struct, array_like=True):
    node: Name
    time: float
    selection: Selection | None  # None for a single reading
    cards: list[Card]
    keys: list[EndorsedKey]
    names: list[SeriesName]
    groups: list[Group]
    branch_roots: list[Id] = []  # that served nodes during a move, and are not in the chain


class _File(Struct, array_like=True):
    roots: list[Root]
    statement: bytes  # one zstd frame
    signature: bytes

    def signed(self) -> bytes:
        return sha512(encode((self.roots, self.statement))).digest()


def countersign(statement: Statement, roots: list[Root], root_key: Signer) -> bytes:
    file = _File(roots, zstandard.compress(encode(statement), 9), b"")
    file.signature = root_key.sign(Purpose.PROOF, file.signed())
    return PREFIX + encode(file)


def verify(data: bytes, fingerprint: bytes) -> Proved:
    with failing_with(DAMAGED):
        file = decode(data[len(PREFIX) :], _File)
        require(PREFIX + encode(file) == data)  # one encoding, so no byte can change unnoticed
    root = check_roots(file.roots, fingerprint)
    with failing_with("the root did not countersign it"):
        Verifier(root.key).check(Purpose.PROOF, file.signed(), file.signature)
    with failing_with(DAMAGED):
        statement = decode(_decompress(file.statement), Statement)
    with failing_with("it holds too many readings"):
        batches = (batch for group in statement.groups for batch in group.batches)
        require(sum(len(batch.records) for batch in batches) <= MAX_PROOF_READINGS)
    with failing_with("a reading is not in a batch that the node signed"):
        readings = list(_readings(statement, file.roots))
        require(statement.selection or len(readings) == 1)
    roots = root_algorithms(file.roots, fingerprint)
    identities = sorted({statement.cards[key.card].identity.algorithm for key in statement.keys})
    return Proved(statement.node, readings, roots, identities, statement.time, statement.selection)


def _readings(statement: Statement, roots: list[Root]) -> Iterator[ProvedReading]:
    keys, root_ids = {}, {*(root.key.id for root in roots), *statement.branch_roots}
    for each in statement.keys:
        identity = _at(statement.cards, each.card).identity
        key = check_endorsement(statement.node, identity, each.sync, each.endorsement)
        keys[key.id] = key
    names = {
        (each.source, each.series): (each.name, each.unit, each.no_data, Overlay(each.overlay))
        for each in statement.names
    }

    def signed_with(excerpt: Excerpt) -> str:
        require(excerpt.seal)
        assert excerpt.seal
        require((key_id := decode(excerpt.seal.header, Header).signing_key) in keys)
        header, id = check_seal(excerpt.seal, keys[key_id], root_ids), excerpt.id()
        require((header.count, header.batch_root) == (id.count, id.merkle_root))
        return keys[key_id].verifier.algorithm

    for group in statement.groups:
        algorithm = group.checkpoint and signed_with(group.checkpoint)
        if group.checkpoint:
            _check_members(group.checkpoint, [batch.id() for batch in group.batches], group.path)
        for batch in group.batches:
            revoked = _at(statement.cards, batch.card).revoked
            facts = algorithm or signed_with(batch), batch.received, revoked
            for leaf in batch.leaves():
                require(leaf.kind == Kind.READING)
                name, unit, no_data, overlay = names.get((leaf.source, leaf.series), _UNNAMED)
                yield ProvedReading(leaf, *facts, name, unit, no_data, overlay)


def _check_members(excerpt: Excerpt, batches: list[BatchId], path: list[bytes]) -> None:
    record = _at(excerpt.records, 0)
    if record.kind == Kind.LISTED_CHECKPOINT:
        require(set(batches) <= set(decode(record.body, list[BatchId])))
        return
    require(record.kind == Kind.CHAINED_CHECKPOINT)
    checkpoint = decode(record.body, Checkpoint)
    positions = {place: position for position, place in enumerate(checkpoint.places())}
    wanted = [positions.get((batch.epoch, batch.sequence), -1) for batch in batches]
    known = dict(zip(wanted, member_hashes(batches), strict=True))
    require(len(known) == len(batches))
    require(merkle.root_from_path(known, checkpoint.batches, path) == checkpoint.merkle_root)


def _at(items: Sequence[T], index: int) -> T:
    require(index < len(items))
    return items[index]


def _decompress(data: bytes) -> bytes:
    try:
        require(0 < zstandard.frame_content_size(data) <= MAX_STATEMENT_BYTES)
        return zstandard.ZstdDecompressor().decompress(data, allow_extra_data=False)
    except zstandard.ZstdError:
        return b""
