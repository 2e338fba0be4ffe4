"""Proofs that are put together as docs/protocol.md says, by someone who holds every key.

Each layer goes through `change` before it is hashed or signed. So a changed field stands under good
signatures, and only the rule about that field can refuse it.
"""

import json
from functools import cache
from hashlib import sha256, sha512
from itertools import islice
from math import inf

import zstandard
from msgspec import Raw
from msgspec.msgpack import encode

import pqcity_crypto as crypto

START, EPOCH = 1_700_000_000, 1_700_000_000_000
SALT = bytes(range(16))


def label(purpose):
    return f"pqcity/{purpose if purpose.startswith('2 ') else f'1 {purpose}'}\0".encode()


@cache
class Key:
    """The same name gives the same key, and the same message the same signature."""

    def __init__(self, name, algorithm="ML-DSA-44"):
        scheme = crypto.signature(algorithm)
        pair = scheme.generate()
        self.public, signer = [algorithm, pair.public], scheme.signer(pair.secret)
        self.sign = cache(lambda purpose, message: signer(label(purpose) + message))
        self.fingerprint = fingerprint(self.public)
        self.id = self.fingerprint[:16]


def fingerprint(public):
    return sha256(label("key") + public[0].encode() + b"\0" + public[1]).digest()


def root(key, successor):
    return [key.public, successor, key.sign("root", successor)]


def bridge(key, next_root):
    public, successor, _ = next_root
    return root(key, sha256(label("2 bridge") + fingerprint(public) + successor).digest())


def chain(*keys):
    successors = [key.fingerprint for key in keys[1:]] + [bytes(32)]
    return list(map(root, keys, successors))


def tree(leaves, shown):
    """The root, and the path for the leaves at the indices `shown`."""
    level, known, path = [sha256(b"\0" + encode(leaf)).digest() for leaf in leaves], {*shown}, []
    while len(level) > 1:
        path += [level[at ^ 1] for at in sorted(known) if at ^ 1 in {*range(len(level))} - known]
        pairs = (level[at : at + 2] for at in range(0, len(level), 2))
        level = [sha256(b"\1" + b"".join(two)).digest() if two[1:] else two[0] for two in pairs]
        known = {at // 2 for at in known}
    return level[0], path


def observation(number):
    time = f"2023-11-14T22:13:{20 + number}Z"
    return json.dumps({"@iot.id": number, "phenomenonTime": time, "result": number}).encode()


class Maker:
    def __init__(self, change=lambda layer, value: value, signer="ML-DSA-44", roots=None):
        self.change, self.signer, self.identity = change, Key("signer", signer), Key("identity")
        self.roots = roots or [Key("first root"), Key("second root")]

    def signed_key(self):
        body = ["pi", self.roots[0].fingerprint, SALT, SALT, 0, self.signer.public, "X-Wing"]
        body += [b"", 0, "Pi", 2, START, b"", [[1, 1, 1]], b"", None, "", b"", 0, "", None, b""]
        sync = encode(self.change("sync", body))
        return sync, self.identity.sign("endorse", sync)

    def seal(self, count, merkle_root):
        header = [self.roots[0].id, "pi", self.signer.id, SALT, EPOCH, "AES-256-GCM", "zstd"]
        header = encode(self.change("header", [*header, count, merkle_root, 1]))
        inner = self.change("inner hash", bytes(64))
        hashed = sha512(header + (inner if isinstance(inner, bytes) else b"")).digest()
        return [header, inner, self.signer.sign("message", hashed)]

    def excerpt(self, layer, source, sequence, records, shown, sealed=True):
        """Returns it, and the batch's id. A record is `(kind, series, body)`."""
        source, epoch, sequence = [*self.change(layer, [source, EPOCH, sequence]), 0, 0, 0][:3]
        records = [[at, SALT, *record] for at, record in enumerate(records)]
        records[shown[0]] = [*self.change(f"{layer}'s record", records[shown[0]]), *[0] * 5][:5]
        leaves = [[salt, source, epoch, sequence, at, *rest] for at, salt, *rest in records]
        merkle_root, path = tree(leaves, shown)
        seal = self.seal(len(records), merkle_root) if sealed else None
        head = [source, epoch, sequence, len(records)]
        excerpt = [*head, START + 60.5, 0, [records[at] for at in shown], path, seal]
        return excerpt, [*head[1:], merkle_root]

    def group(self, kind, bodies=None, shown=(1, 2)):
        """Of the `kind` message, listed or chained."""
        readings = [(1, "no2", body) for body in bodies or map(observation, range(5))]
        first = {"message": 1, "listed": 11, "chained": 2**52}[kind]
        batch, id = self.excerpt("batch", "air", first, readings, shown, kind == "message")
        if kind == "message":
            return [None, [batch], []]
        other, other_id = self.excerpt("other batch", "air", first + 1, readings[:1], [0], False)
        ids, path = [[EPOCH - 1, 7, 1, bytes(32)], id, other_id], []
        if kind == "listed":
            record = 4, "", encode(self.change("checkpoint", ids))
        else:
            merkle_root, path = tree(ids, [1, 2])
            body = [bytes(32), [[EPOCH - 1, 7, 1], [EPOCH, first, 2]], merkle_root]
            record = 5, "", encode(self.change("checkpoint", body))
        checkpoint, _ = self.excerpt("checkpoint's batch", "", first + 2, [record] * 2, [0])
        return [checkpoint, [batch, other], path]

    def statement(self, *groups, ranged=True):
        span = ["air", "no2", START, START + 10, ["a gap"], START + 70.25] if ranged else None
        stretches = [
            [-inf, START + 2, 2.0, -0.5, False, 0.0, 100.0, None, None],
            [START + 2, inf, None, 0.0, False, None, None, "m", "wasps"],
        ]
        names = [["air", "no2", "Square", "µg/m³", -9999.0, stretches]]
        cards = [[self.identity.public, START + 80.5], [Key("later card").public, None]]
        keys = [[0, *self.signed_key()]]
        return ["pi", START + 90.125, span, cards, keys, names, list(groups), [bytes(16)]]

    def countersign(self, statement, roots=None):
        roots = self.change("roots", roots or chain(*self.roots))
        content = encode(self.change("statement", statement))
        frame = self.change("frame", zstandard.compress(content))
        signature = self.roots[-1].sign("2 proof", sha512(encode([roots, frame])).digest())
        return b"pqcity proof 2\n" + encode(self.change("file", [roots, frame, signature]))

    def format_2(self, kind="message"):
        return self.countersign(self.statement(self.group(kind)))

    def one_reading(self):
        return self.countersign(self.statement(self.group("message", shown=[1]), ranged=False))

    def format_1(self, kind="message"):
        def branch(excerpt, layer):
            source, epoch, sequence, _, _, _, ((at, salt, *rest),), path, _ = excerpt
            return [encode(self.change(layer, [salt, source, epoch, sequence, at, *rest])), path]

        checkpoint, (batch, *_), _ = self.group(kind, shown=[1])
        subject = ["pi", self.identity.public, self.roots[-1].fingerprint]
        subject = encode(self.change("subject", subject))
        card = [[subject, self.roots[-1].sign("certificate", subject)], *self.signed_key()]
        links = [chain(*self.roots), card, (checkpoint or batch)[-1]]
        branches = [checkpoint and branch(checkpoint, "checkpoint's leaf"), branch(batch, "leaf")]
        return b"pqcity proof 1\n" + encode(self.change("file", links + branches))


def others(value):
    """What might stand in its place: near values, extremes, other types and other encodings."""
    yield from (None, {}) if value is not None else (0, 1.5, "", b"", [])
    if isinstance(value, bool):
        yield from (not value, 1)
    elif isinstance(value, int):
        yield from (value + 1, value - 1, -1, 256, 10_001, 2**53, 2**53 + 1, float(value), True)
        yield Raw(b"\xd3" + value.to_bytes(8))
    elif isinstance(value, float):
        yield from (-value, 0, 2**60, 1e300, inf, float("nan"), "1")
    elif isinstance(value, str):
        yield from ("", f"{value}x", value.lower(), f"\ufeff{value}", f"{value}\0", "é" * 501)
        yield from (value.encode(), Raw(b"\xa1\xff"))
        yield Raw(b"\xda" + len(value.encode()).to_bytes(2) + value.encode())
    elif isinstance(value, bytes):
        yield from (
            b"",
            value[:-1],
            value + b"\0",
            bytes(byte ^ 1 for byte in value[:1]) + value[1:],
        )
        yield from ("x" * len(value), Raw(b"\xc6" + len(value).to_bytes(4) + value))
    elif isinstance(value, list):
        yield from (value[:length] for length in range(len(value)))
        yield from (value[1:], value[::-1], value + value[-1:], [*value, {"later": [bytes(32)]}])
        yield from ([*value, bytes(32)], [*value, Raw(b"\xc1")])
        yield Raw(b"\xdc" + len(value).to_bytes(2) + b"".join(map(encode, value)))


def alterations(value, where=""):
    """Each way to alter one field of it, at any depth, with a description."""
    for other in others(value):
        yield f"{where} = {bytes(other) if isinstance(other, Raw) else other!r}"[:110], other
    for at, field in enumerate(value if isinstance(value, list) else ()):
        for said, other in alterations(field, f"{where}[{at}]"):
            yield said, [*value[:at], other, *value[at + 1 :]]


def altered(make, layers, every=1):
    """For each alteration in those layers, its description and the proof that `make` gives."""
    found = {}
    make(Maker(lambda layer, value: found.setdefault(layer, value) and value))
    for layer in layers:
        for said, other in islice(alterations(found[layer], layer), 0, None, every):
            if isinstance(other, list) or not layer.endswith(("batch", "record")):
                change = {layer: other}.get
                yield said, make(Maker(change))
