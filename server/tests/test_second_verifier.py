"""The proof page's verifier gives what `pqcity verify` gives, on sound proofs and altered ones."""

import random
from collections import Counter
from itertools import product
from math import inf
from pathlib import Path

import pytest
import zstandard
from msgspec import Raw
from msgspec.msgpack import decode, encode

import pqcity_crypto as crypto
from pqcity_core.protocol import limits
from pqcity_core.protocol.proof import Selection
from pqcity_core.protocol.records import Kind, Record
from pqcity_server.evidence.prove import prove, prove_range
from support.made_proofs import START, Key, Maker, alterations, altered, bridge, chain, root
from support.overlays import mark, set_sections
from support.simulator import reading
from support.two_verifiers import REFUSED, verdicts

FROZEN = sorted((Path(__file__).resolve().parents[2] / "tests/frozen").rglob("*.proof"))
SIGNATURES = [each for each in crypto.ALGORITHMS if each.kind == "signature" and each.available]
system, optional = pytest.mark.system, pytest.mark.optional
# `make test-system` takes a sample of the alterations, and `make test-verifiers` all.
sampled = pytest.mark.parametrize(
    "every", [pytest.param(11, marks=system), pytest.param(1, marks=optional)]
)


def frozen(path):
    return path.read_bytes(), bytes.fromhex(path.with_name("fingerprint").read_text())


def made(proofs):
    return verdicts({name: (proof, Key("first root").fingerprint) for name, proof in proofs})


def changed(layer, value, make=Maker.format_2):
    return make(Maker({layer: value}.get))


def all_of(server, node="pi"):
    return prove_range(server.folder, node, Selection(None, None, -inf, inf), as_it_is=True)


def test_frozen_proofs_under_their_own_fingerprint_and_another():
    cases = {(path, "own"): frozen(path) for path in FROZEN}
    cases |= {(path, "other"): (path.read_bytes(), bytes(32)) for path in FROZEN}
    found = verdicts(cases)
    assert {found[path, "other"] for path in FROZEN} == {REFUSED}
    statuses = {(path.parent.name, found[path, "own"]) for path in FROZEN}
    assert statuses == {("1", 3), ("2", 0), ("3", 0), ("grown", 0)}


@sampled
def test_frozen_proofs_with_a_byte_changed_or_cut_short(every):
    chance, cases = random.Random(every), {}
    for path in FROZEN:
        proof, trusted = frozen(path)
        for at in [*range(40), *chance.sample(range(len(proof)), 200)][::every]:
            flipped = bytes([proof[at] ^ 1 << chance.randrange(8)])
            cases[path, at, "flipped"] = proof[:at] + flipped + proof[at + 1 :], trusted
            cases[path, at, "cut"] = proof[:at], trusted
        cases[path, "longer"] = proof + b"\0", trusted
    assert set(verdicts(cases).values()) <= {REFUSED, "lacks"}


@sampled
def test_frozen_proofs_with_each_field_altered(every):
    cases = {}
    for path in FROZEN:
        proof, trusted = frozen(path)
        line, _, content = proof.partition(b"\n")
        for said, other in [*alterations(decode(content))][::every]:
            cases[path.parts[-2:], said] = line + b"\n" + encode(other), trusted
    assert Counter(verdicts(cases).values())[REFUSED] > 500 / every


@system
def test_a_citys_proofs_through_calibration_revocation_and_new_roots(server, tmp_path):
    def send(node, first):
        node.capture(*(reading(id, series=str(id % 2)) for id in range(first, first + 7)))
        node.drain()
        node.settle()
        node.now += 600
        proofs.append(prove(server.folder, server.db.value("SELECT max(id) FROM readings")))
        proofs.append(all_of(server))

    proofs, node = [], server.enrol("pi", mode="channel", batch_size=3)
    stays = server.enrol("stays", allow=("X-Wing", "ML-DSA-65"))
    node.capture(Record(Kind.SERIES, "1", '{"name":"Square","unit":"°C","no_data":5}'.encode()))
    send(node, 0)
    set_sections(server, "calibration = [{gain = 2, offset = -0.5}]\nvalid = [0, 20]")
    mark(server, "pi", START + 2, START + 4, "wasp")
    server.rotate(root=True)
    send(node, 10)
    server.revoke("pi")
    send(node := server.enrol("pi", tmp_path / "card", replace=True, batch_size=4), 20)
    server.rotate(policy="hybrid")
    send(node, 30)
    send(node, 40)
    for first in 50, 60, 70:  # on a branch, beyond the keys that the chain holds
        server.rotate(root=True)
        send(stays, first)
    proofs.append(all_of(server, "stays"))
    roots = server.authority.roots.fingerprints
    found = verdicts({(n, at): (p, roots[at]) for n, p in enumerate(proofs) for at in (0, 2, -1)})
    assert {found[n, 0] for n in range(len(proofs))} == {0}
    assert (found[0, -1], found[len(proofs) - 1, -1]) == (REFUSED, 0)


@pytest.mark.parametrize(
    "slow", [pytest.param(False, marks=system), pytest.param(True, marks=optional)]
)
def test_each_algorithm_is_checked_strictly_or_said_to_be_lacking(slow):
    def spoiled(name, spoil):
        statement = (maker := Maker(signer=name)).statement(group := maker.group("message"))
        seal = group[1][0][-1]
        seal[-1] = spoil(seal[-1])
        return maker.countersign(statement)

    spoils = {
        "sound": lambda signature: signature,
        "first": lambda signature: bytes([signature[0] ^ 1]) + signature[1:],
        "last": lambda signature: signature[:-1] + bytes([signature[-1] ^ 1]),
        "cut": lambda signature: signature.rstrip(b"\0")[:-1],
        "longer": lambda signature: signature + b"\1",
    }
    names = [a.name for a in SIGNATURES if slow == a.name.startswith(("SLH", "SPHINCS", "Rainbow"))]
    found = made(((n, how), spoiled(n, spoil)) for n in names for how, spoil in spoils.items())
    for (name, how), verdict in found.items():
        is_built_in = name.startswith(("ML", "SLH", "Falcon", "Ed", "ECDSA", "RSA"))
        assert verdict == ((0 if how == "sound" else REFUSED) if is_built_in else "lacks"), name


@system
def test_falcon_with_and_without_padding():
    def padded(name, length):
        statement = (maker := Maker(signer=name)).statement(group := maker.group("message"))
        seal = group[1][0][-1]
        seal[-1] = seal[-1].rstrip(b"\0").ljust(length, b"\0")
        return maker.countersign(statement)

    sizes = {"Falcon-512": 666, "Falcon-1024": 1280}
    found = made(((n, by), padded(n, size + by)) for n, size in sizes.items() for by in (-99, 0, 1))
    assert [*found.values()] == [0, 0, REFUSED] * 2


@system
def test_chains_of_roots():
    first, second, ed = Key("first root"), Key("second root"), Key("classical", "Ed25519")
    other = Key("hybrid", "MLDSA65-Ed25519-SHA512")
    last, hybrid = root(second, bytes(32)), root(other, bytes(32))
    chains = {
        "one": (0, first, chain(first)),
        "bridge": (0, other, [bridge(first, hybrid), hybrid]),
        "bridge within an algorithm": (0, second, [bridge(first, last), last]),
        "bridge to another successor": (
            1,
            other,
            [bridge(first, hybrid), root(other, first.id * 2)],
        ),
        "not announced": (1, second, [root(first, bytes(32)), last]),
        "signed by an earlier root": (1, first, chain(first, second)),
        "classical": (1, ed, chain(first, ed)),
        "through a classical one": (1, second, chain(first, ed, second)),
        "a stranger before": (1, second, [hybrid, *chain(first, second)]),
        "a forebear before": (0, second, chain(other, first, second)),
        "twice": (0, second, chain(first, other, first, second)),
        "long": (0, second, chain(first, *(Key(f"root {n}") for n in range(40)), second)),
    }
    proofs = {}
    for name, (_, signer, roots) in chains.items():
        maker = Maker(roots=[first, signer])
        proofs[name] = maker.countersign(maker.statement(maker.group("message")), roots)
    assert made(proofs.items()) == {name: verdict for name, (verdict, *_) in chains.items()}


SIGNED = ["checkpoint", "checkpoint's batch", "checkpoint's batch's record"]
LAYERS = {
    "message": ["roots", "sync", "header", "inner hash", "batch", "batch's record", "statement"],
    "listed": [*SIGNED, "statement"],
    "chained": [*SIGNED, "batch", "batch's record", "other batch", "statement"],
}


@sampled
@pytest.mark.parametrize(
    ("make", "layers"),
    [
        *((lambda maker, kind=kind: maker.format_2(kind), LAYERS[kind]) for kind in LAYERS),
        (Maker.one_reading, ["batch's record", "statement"]),
        (Maker.format_1, ["subject", "sync", "header", "batch", "batch's record", "file"]),
        (lambda maker: maker.format_1("listed"), [*SIGNED, "batch", "batch's record", "file"]),
    ],
    ids=[*LAYERS, "one reading", "format 1", "format 1, listed"],
)
def test_each_field_altered_under_good_signatures(make, layers, every):
    found = made([("sound", make(Maker())), *altered(make, layers, every)])
    assert found["sound"] in (0, 3)
    assert Counter(found.values())[REFUSED] > 100 / every


@system
def test_groups_in_any_order_and_batches_in_the_wrong_one():
    maker = Maker()
    message, listed, chained = map(maker.group, ("message", "listed", "chained"))
    groups = {
        "all kinds": (0, [message, listed, chained]),
        "any order of groups": (0, [chained, message]),
        "none": (0, []),
        "a group twice": (0, [message, message]),
        "a batch with no seal": (REFUSED, [[None, listed[1], []]]),
        "under another checkpoint": (REFUSED, [[listed[0], chained[1], []]]),
    }
    found = made((n, maker.countersign(maker.statement(*g))) for n, (_, g) in groups.items())
    assert found == {name: verdict for name, (verdict, _) in groups.items()}
    assert made([("chained, in format 1", maker.format_1("chained"))]).popitem()[1] == REFUSED


@system
def test_limits_of_size_nesting_and_decompression():
    maker = Maker()
    statement = maker.statement(maker.group("message"))
    content = encode(statement)
    frame = zstandard.compress(content)

    def of_size(size):
        return changed("statement", [*statement, bytes(size - len(content) - 5)])

    def stating(size):
        """A frame of one segment and one raw block."""
        block = (8 * len(content) + 1).to_bytes(3, "little") + content
        return changed("frame", frame[:4] + b"\xa0" + size.to_bytes(4, "little") + block)

    def nested(depth):
        return changed("statement", [*statement, Raw(b"\x91" * depth + b"\0")])

    thousand = maker.group("message", [b"1"] * 1000, range(1000))
    sizeless = zstandard.ZstdCompressor(write_content_size=False).compress(content)
    cases = {
        "largest": (0, of_size(limits.MAX_STATEMENT_BYTES)),
        "too large": (1, of_size(limits.MAX_STATEMENT_BYTES + 1)),
        "true size": (0, stating(len(content))),
        "size too small": (1, stating(len(content) - 1)),
        "size too great": (1, stating(len(content) + 1)),
        "no size": (1, changed("frame", sizeless)),
        "two frames": (1, changed("frame", frame + zstandard.compress(b""))),
        "frame cut": (1, changed("frame", frame[:-1])),
        "too many readings": (1, maker.countersign(maker.statement(*[thousand] * 201))),
        "nested": (0, nested(60)),
        "deeply nested": (1, nested(1_000_000)),
        "claims much": (1, b"pqcity proof 2\n" + b"\xdd\xff\xff\xff\xff" * 100_000),
        "file too large": (1, changed("statement", [*statement, random.randbytes(16_000_000)])),
    }
    found = made((name, proof) for name, (_, proof) in cases.items())
    assert found == {name: verdict for name, (verdict, _) in cases.items()}


RESULTS = r"""1 -0 1.50 1e400 -9999 359.5 -7 12345678901234567890123 true false null NaN -Infinity
    "12.5" "+1" ".5" "5." "1e3" "1_0" "1,5" "0x10" "nan" "inf" "" "\t1\n" "\u00a01" "\ufeff1"
    "\u0661" [1] ["1",0] {"a":1} 01 1. -NaN 1e308 "\ud800" "a\u0000" "\ud83d\ude00"
    "\x" "[[" """.split()  # noqa: SIM905
DATES = "2023-11-14 2020-02-30 0000-01-01 0001-01-01 9999-12-31 2020-W53-7 2021-W53-1 2020-W01 2020"
CLOCKS = "T22 T22:13 T2213 t221321 _22:13:21,5 T22:13:21.1234567 T22:13.5 T24:00 T23:59:60 T T22:1"
ZONES = "Z z +01 -0130 +01:00:30 +24:00 +01:75 +1 Z[UTC] /PT1H Z/2024-01-01"


@system
def test_readings_of_every_kind_are_read_alike_under_each_overlay():
    parts = (["", *each.split()] for each in (DATES, CLOCKS, ZONES))
    times = ["".join(each) for each in product(*parts)] + ["2023-11-14 22:13:21 +01:00"]
    texts = [f'{{"phenomenonTime":"{time}","result":1}}' for time in times]
    for value in RESULTS:
        texts += [f'{{"@iot.id":{value},"id":"b"}}', f'{{"phenomenonTime":{value},"result":2}}']
        texts += [value, f'{{"phenomenonTime":"2023-11-14T22:13:21Z","result":{value}}}']
    texts += [f'{{"id":"{"😀" * length}"}}' for length in (500, 501)]
    texts += [f'{{"id":1,"x":{"[" * depth}{"]" * depth}}}' for depth in (63, 64, 100_000)]
    texts += [
        '{"result":1,"result":2}',
        '\ufeff{"id":1}',
        '{"id":1,2:3}',
        '{"id":"' + '\\"' * 99_999,
    ]
    bodies = [*map(str.encode, texts), b'{"id":1,"x":"\xff"}', b""]
    maker = Maker()
    statement = maker.statement(maker.group("message", bodies, range(len(bodies))))
    proofs = []
    for stretch in (
        [-inf, inf, 1.02, 1.0, True, None, None, None, None],
        [-inf, START + 5, 1e10, 0.0, False, None, None, None, None],
        [START, inf, None, 0.0, True, 0.0, 2.0, None, None],
        [-inf, inf, 2.0, 0.0, False, None, None, "", ""],
    ):
        statement[5] = [["air", "no2", None, None, -9999.0, [stretch]]]
        proofs.append((str(stretch), maker.countersign(statement)))
    assert set(made(proofs).values()) == {0}
