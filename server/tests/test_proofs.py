import pytest
from msgspec import structs

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.batch import Leaf
from pqcity_core.protocol.frames import decode, encode
from pqcity_core.protocol.keys import SecretKey, Signer
from pqcity_core.protocol.proof import PREFIX, Branch, Proof, Unproved, verify
from pqcity_core.protocol.roots import Certificate, Root
from pqcity_server.evidence import find_reading, prove
from pqcity_server.keys import roots
from support.simulator import reading

MODES = pytest.mark.parametrize("mode", ["message", "channel"])


def deliver(server, mode, name="pi"):
    node = server.enrol(name, mode=mode, batch_size=5)
    node.capture(*(reading(id, f"secret-{id}.") for id in range(13)))
    node.drain()
    return node


def proof_of(server, id, node="pi"):
    return prove(server.folder, find_reading(server.folder, node, str(id)))


def parts(proof):
    return decode(proof.removeprefix(PREFIX), Proof)


@MODES
def test_each_reading_is_proved_and_shows_no_other(server, mode):
    deliver(server, mode)
    seeds = [seed for (seed,) in server.db.rows("SELECT seed FROM frame")]
    for id in range(13):
        proof = proof_of(server, id)
        node, _, leaf = verify(proof, server.state.roots.fingerprints[0])
        assert (node, leaf.source, leaf.body) == ("pi", "test", reading(id, f"secret-{id}.").body)
        assert bool(parts(proof).checkpoint) == (mode == "channel" and id >= 5)
        assert proof.count(b"secret-") == 1 and not any(seed in proof for seed in seeds)


@MODES
def test_proofs_outlast_roll_overs(server, mode):
    deliver(server, mode)
    before = proof_of(server, 7)
    roots.roll_over(server.folder, server.db)
    first, *later = roots.roll_over(server.folder, server.db).fingerprints
    for fingerprint in (first, *later):
        assert verify(proof_of(server, 7), fingerprint) == verify(before, first)
    with pytest.raises(Unproved, match="does not lead from that root"):
        verify(before, later[0])


def test_no_byte_of_a_proof_can_change(server):
    deliver(server, "channel")
    root = roots.roll_over(server.folder, server.db).fingerprints[-1]
    proof = proof_of(server, 7)
    whole = parts(proof)
    # Within keys and signatures, which are most of the file, a sample stands for the rest.
    large = [whole.pedigree.endorsement, whole.seal.signature, whole.pedigree.certificate.signature]
    large += [part for root in whole.roots for part in (root.key.data, root.signature)]
    large += [whole.pedigree.sync[200:-100], whole.pedigree.certificate.subject[50:-50]]
    inner = {proof.index(part) + at for part in large for at in range(len(part) - 1) if at % 97}
    for at in set(range(len(proof))) - inner:
        for altered in (
            proof[:at] + bytes([proof[at] ^ 1 << at % 8]) + proof[at + 1 :],
            proof[:at],
        ):
            with pytest.raises(Unproved):
                verify(altered, root)
    with pytest.raises(Unproved):
        verify(proof + b"\0", root)


def test_links_of_genuine_proofs_cannot_be_recombined(server):
    deliver(server, "channel")
    deliver(server, "channel", "other")
    ours, theirs = parts(proof_of(server, 7)), parts(proof_of(server, 7, "other"))
    leaf = structs.replace(decode(ours.reading.leaf, Leaf), body=b'{"result": 1}')
    for change in (
        *({link: getattr(theirs, link)} for link in ("pedigree", "seal", "checkpoint", "reading")),
        {"reading": Branch(encode(leaf), ours.reading.path)},
        {"checkpoint": None},
        {"checkpoint": None, "reading": ours.checkpoint},
        {"roots": []},
    ):
        with pytest.raises(Unproved):
            verify(bytes(structs.replace(ours, **change)), server.state.roots.fingerprints[0])


@pytest.mark.parametrize("forger", ["a thief of the old root", "a claimed predecessor"])
def test_only_the_last_root_certifies(server, forger):
    node, signer = deliver(server, "message"), server.state.roots.signer
    root = roots.roll_over(server.folder, server.db).fingerprints[-1]
    proof = parts(proof_of(server, 7))
    if forger == "a claimed predecessor":
        signer = Signer(SecretKey.generate(crypto.signature("ML-DSA-65")))
        proof.roots.insert(0, Root.announce(signer, proof.roots[0].key))
    proof.pedigree.certificate = Certificate.issue(signer, "pi", node.credentials.identity.public)
    with pytest.raises(Unproved, match="certificate"):
        verify(bytes(proof), root)


def test_what_cannot_be_proved_says_why(server):
    node = deliver(server, "channel")
    node.capture(reading(20), reading(1, series="2"))
    node.settle()
    server.db.change("UPDATE reading SET json = '{}' WHERE key = '3'")
    for id, why in [(20, "not yet proved"), (99, "no such"), (1, "Several"), (2, "server audit")]:
        with pytest.raises(PqcityError, match=why):
            proof_of(server, id)
    with pytest.raises(PqcityError, match="No reading has the id 5"):
        prove(server.folder, 5)
    chosen = find_reading(server.folder, "pi", "1", series="2")
    assert chosen == server.db.value("SELECT max(id) FROM readings")
