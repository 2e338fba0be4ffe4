import csv
import json
import math
from pathlib import Path

import pytest
import zstandard
from msgspec import structs

import pqcity_crypto as crypto
from pqcity_bench import workload
from pqcity_core.errors import PqcityError
from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Leaf
from pqcity_core.protocol.frames import decode, encode
from pqcity_core.protocol.keys import Purpose, SecretKey, Signer
from pqcity_core.protocol.proof import Selection, Unproved, format1, format2, verify
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.protocol.roots import Certificate, Root, Subject
from pqcity_server.evidence.audit import Audit
from pqcity_server.evidence.prove import NotYetProved, prove, prove_range
from pqcity_server.recovery.restore import restore
from pqcity_server.store import nodes
from support.city import pqcity
from support.evidence import find_reading
from support.simulator import reading

MODES = pytest.mark.parametrize("mode", ["message", "channel"])
FROZEN = Path(__file__).resolve().parents[2] / "tests" / "frozen" / "1"
START = 1_700_000_000  # the time of reading 0


def deliver(server, mode, name="pi"):
    node = server.enrol(name, mode=mode, batch_size=5)
    node.capture(*(reading(id, f"secret-{id}.") for id in range(13)))
    node.drain()
    return node


def proof_of(server, id, node="pi"):
    return prove(server.folder, find_reading(server.folder, node, str(id)))


def range_of(server, first=-math.inf, end=math.inf, series=None):
    selection = Selection(None, series, START + first, START + end)
    return prove_range(server.folder, "pi", selection, as_it_is=True)


def check(server, proof):
    return verify(proof, server.authority.roots.fingerprints[0])


def statement_in(proof):
    file = decode(proof.removeprefix(format2.PREFIX), format2._File)
    return zstandard.decompress(file.statement)


@MODES
def test_each_reading_is_proved_and_shows_no_other(server, mode):
    deliver(server, mode)
    seeds = [seed for (seed,) in server.db.rows("SELECT seed FROM batch")]
    for id in range(13):
        proved = check(server, proof := proof_of(server, id))
        ((leaf, algorithm, received, revoked, *_),) = proved.readings
        assert (proved.node, leaf.source, leaf.body) == (
            "pi",
            "test",
            reading(id, f"secret-{id}.").body,
        )
        stored = server.db.value("SELECT received FROM readings WHERE observation_id = ?", str(id))
        assert (algorithm, received, revoked) == ("ML-DSA-65", round(stored, 3), None)
        plain = statement_in(proof)
        assert plain.count(b"secret-") == 1 and not any(seed in plain for seed in seeds)


@MODES
def test_a_proof_says_that_the_card_has_been_revoked_since(server, mode, tmp_path):
    deliver(server, mode)
    server.revoke("pi")
    revoked = server.db.value("SELECT revoked FROM nodes")
    card = server.enrol("pi", tmp_path / "card", replace=True, mode=mode)
    card.capture(reading(20))
    card.drain()
    assert [check(server, proof_of(server, id)).readings[0].revoked for id in (7, 20)] == [
        revoked,
        None,
    ]


def test_nobody_waits_for_the_checkpoint_of_a_replaced_card(server, tmp_path):
    node = deliver(server, "channel")
    node.capture(reading(20))
    node.settle()
    assert "1 reading awaits a checkpoint" in notes_of(server)
    server.enrol("pi", tmp_path / "card", replace=True).drain()
    assert notes_of(server).startswith("never to be proved: 'pi': 1 of its readings")
    for attempt in (lambda: proof_of(server, 20), lambda: range_of(server, 20)):
        with pytest.raises(PqcityError, match="revoked or replaced") as refusal:
            attempt()
        assert not isinstance(refusal.value, NotYetProved)
    whole = prove_range(server.folder, "pi", Selection(None, None, 0, math.inf), as_it_is=False)
    assert "never signed by their card" in check(server, whole).selection.gaps[0]


def notes_of(server):
    audit = Audit(server.folder)
    assert not list(audit.findings())
    return "\n".join(audit.notes())


@MODES
def test_proofs_outlast_roll_overs(server, mode):
    deliver(server, mode)
    before = proof_of(server, 7)
    server.rotate(root=True)
    server.rotate(root=True)
    first, *later = server.authority.roots.fingerprints
    for fingerprint in (first, *later):
        assert verify(proof_of(server, 7), fingerprint).readings == verify(before, first).readings
    with pytest.raises(Unproved, match="does not lead from that root"):
        verify(before, later[0])


@pytest.mark.parametrize("format", [1, 2])
def test_no_byte_of_a_proof_can_change(server, format):
    if format == 1:
        proof = (FROZEN / "channel.proof").read_bytes()
        root = bytes.fromhex((FROZEN / "fingerprint").read_text())
    else:
        deliver(server, "channel")
        proof, root = range_of(server, 3, 9), server.authority.roots.fingerprints[0]
    assert verify(proof, root)
    # Keys and signatures are most of the file, and there a sample stands for the rest.
    for at in {*range(60), *range(0, len(proof), 53), *range(len(proof))[-700:]}:
        for altered in (
            proof[:at] + bytes([proof[at] ^ 1 << at % 8]) + proof[at + 1 :],
            proof[:at],
        ):
            with pytest.raises(Unproved):
                verify(altered, root)
    with pytest.raises(Unproved):
        verify(proof + b"\0", root)


@MODES
def test_even_the_root_cannot_prove_what_the_node_did_not_sign(server, mode):
    deliver(server, mode)
    plain, keys = statement_in(range_of(server, 6, 12)), server.authority.roots

    def changed(change):
        statement = decode(plain, format2.Statement)
        change(statement, statement.groups[0].batches[0])
        return format2.countersign(statement, keys.chain, keys.signer)

    assert len(check(server, changed(lambda *_: None)).readings) == 6
    for change in (
        lambda _, batch: setattr(batch.records[0], "body", b"{}"),
        lambda _, batch: setattr(batch, "sequence", batch.sequence + 1),
        lambda _, batch: batch.records.append(batch.records[0]),
        lambda statement, batch: statement.groups[0].batches.append(batch),
        lambda statement, _: setattr(statement, "node", "other"),
        lambda statement, _: setattr(statement.groups[0], "checkpoint", None),
        lambda statement, _: statement.keys.clear(),
    ):
        with pytest.raises(Unproved):
            check(server, changed(change))


def test_a_revoked_card_with_a_published_proof_can_make_no_other(server):
    node = server.enrol("pi")
    node.capture(reading(1))
    node.drain()
    published = decode(statement_in(proof_of(server, 1)), format2.Statement)
    server.revoke("pi")
    keys, key = server.authority.roots, published.keys[0]
    with pytest.raises(Unproved, match="did not countersign"):
        check(server, format2.countersign(published, keys.chain, node.credentials.identity))
    # Nor does the certificate that it got at enrolment count in the earlier format.
    admission = Certificate.issue(keys.signer, "pi", node.credentials.identity.public)
    chain = format1.CertificateChain(admission, key.sync, key.endorsement)
    seal = published.groups[0].batches[0].seal
    with pytest.raises(Unproved, match="certificate"):
        check(
            server,
            bytes(format1.Proof(keys.chain, chain, seal, None, format1.Branch(b"", []))),
        )


@pytest.mark.parametrize("name", ["message", "channel"])
def test_a_reading_with_a_format_1_proof_gets_a_countersigned_one(tmp_path, name):
    restore(tmp_path / "old", FROZEN / "city.backup")
    root = bytes.fromhex((FROZEN / "fingerprint").read_text())
    old = verify((FROZEN / f"{name}.proof").read_bytes(), root)
    new = verify(prove(tmp_path / "old", find_reading(tmp_path / "old", name, "7")), root)
    assert (new.node, new.readings[0].leaf) == (old.node, old.readings[0].leaf)
    assert new.countersigned and not old.countersigned


@pytest.mark.parametrize("format", ["json", "csv"])
def test_verify_prints_a_format_1_proof_whole_and_does_not_pass_it(format):
    root = (FROZEN / "fingerprint").read_text()
    proof = FROZEN / "channel.proof"
    body = verify(proof.read_bytes(), bytes.fromhex(root)).readings[0].leaf.body.decode()
    done = pqcity("verify", proof, "--root", root, "--format", format, check=False)
    lines = done.stdout.splitlines()
    shown = json.loads(done.stdout) if format == "json" else next(csv.DictReader(lines))
    assert (shown["node"], shown["observation_id"], shown["json"]) == ("channel", "7", body)
    assert done.returncode == 3 and "lacks the server's countersignature" in done.stderr


def test_links_of_format_1_proofs_cannot_be_recombined(tmp_path):
    root = bytes.fromhex((FROZEN / "fingerprint").read_text())
    ours, theirs = (
        decode((FROZEN / f"{name}.proof").read_bytes().removeprefix(format1.PREFIX), format1.Proof)
        for name in ("channel", "message")
    )
    leaf = structs.replace(decode(ours.reading.leaf, Leaf), body=b'{"result": 1}')
    usurper = Signer(SecretKey.generate(crypto.signature("ML-DSA-65")))
    identity = ours.chain.certificate.check(ours.roots, Purpose.CERTIFICATE).identity
    subject = encode(Subject("channel", identity, usurper.public.fingerprint))
    certificate = Certificate(subject, usurper.sign(Purpose.CERTIFICATE, subject))
    own = structs.replace(ours.chain, certificate=certificate)
    for change in (
        *({link: getattr(theirs, link)} for link in ("chain", "seal", "checkpoint", "reading")),
        {"reading": format1.Branch(encode(leaf), ours.reading.path)},
        {"checkpoint": None, "reading": ours.checkpoint},
        {"roots": []},
        {"roots": [Root.announce(usurper, ours.roots[0].key), *ours.roots], "chain": own},
    ):
        with pytest.raises(Unproved):
            verify(bytes(structs.replace(ours, **change)), root)


def test_what_cannot_be_proved_says_why(server):
    node = deliver(server, "channel")
    node.capture(reading(20), reading(1, series="2"))
    node.settle()
    server.db.change("UPDATE reading SET result_text = '0}' WHERE key = '3'")
    server.db.change("UPDATE batch SET time = 0 WHERE sequence = 3")
    for id, why in [
        *((20, "not yet proved"), (99, "no such"), (1, "Several")),
        *((2, "server audit"), (12, "did not accept")),
    ]:
        with pytest.raises(PqcityError, match=why):
            proof_of(server, id)
    with pytest.raises(PqcityError, match="No reading has the id 5"):
        prove(server.folder, 5)
    with pytest.raises(PqcityError, match="server audit"):
        range_of(server, 5, 9)


@MODES
def test_a_range_holds_its_current_readings_with_their_names(server, mode):
    node = deliver(server, mode)
    named = Record(Kind.SERIES, "1", '{"name":"Square","unit":"°C"}'.encode())
    node.capture(named, reading(4, 44), reading(5, series="2"))
    node.drain()
    proved = check(server, range_of(server, 3, 6, series="1"))
    bodies = {each.leaf.body for each in proved.readings}
    assert bodies == {reading(*each).body for each in [(3, "secret-3."), (4, 44), (5, "secret-5.")]}
    assert {(each.name, each.unit) for each in proved.readings} == {("Square", "°C")}
    assert proved.selection.gaps == []
    assert len(check(server, range_of(server)).readings) == 14


@pytest.mark.parametrize(
    ("trouble", "gap"),
    [
        ("removed", "lacks 1 batches"),
        ("expired", "retention"),
        ("waiting", "1 readings are not yet"),
    ],
)
def test_a_range_that_may_lack_readings_says_so(server, trouble, gap):
    node = deliver(server, "channel")
    if trouble == "removed":
        server.db.change("DELETE FROM reading WHERE id / 65536 = 2")
        server.db.change("DELETE FROM batch WHERE id = 2")
    elif trouble == "expired":
        server.configure("retention_days = 1")
        server.run_for(86_402)
    node.capture(reading(13))
    node.settle() if trouble == "waiting" else node.drain()
    (said,) = check(server, range_of(server)).selection.gaps
    assert gap in said


def test_2000_single_readings_from_a_channel_fit_in_300_kb(server):
    node = server.enrol("pi", mode="channel", batch_size=1)
    node.capture(*(Record(Kind.READING, "1", text) for text in workload.observations(2000)))
    while not node.sender.drained():
        for answer in server.handle(node.poll(flush=True), "pi"):
            node.receive(answer)
        node.now += 1
    proved = check(server, proof := range_of(server))
    assert (len(proved.readings), proved.selection.gaps) == (2000, []) and len(proof) < 300_000


@pytest.mark.parametrize("asked_by", ["a push", "a receipt", "an answer to a sign of life"])
def test_the_server_can_ask_for_a_checkpoint_and_a_replay_cannot(server, asked_by):
    node, pushed = deliver(server, "channel"), []
    node.capture(reading(20))
    node.settle()
    with pytest.raises(NotYetProved):
        proof_of(server, 20)
    assert nodes.request_checkpoint(server.db, "pi")
    if asked_by == "a push":
        server.ingest.upkeep.push = lambda _, frame: pushed.append(frame)
        server.upkeep()
        node.receive(*pushed)
    elif asked_by == "a receipt":
        node.capture(reading(21))
    else:
        node.sender.show_life()
    answers = pushed + node.settle()
    assert check(server, proof_of(server, 20))
    node.capture(reading(22))
    node.settle()
    for answer in answers:
        node.receive(answer)
    assert node.settle() == [] and server.count("readings WHERE proved = 0") == 1


def test_no_view_leaves_a_reading_out_of_a_range(server):
    deliver(server, "channel")
    server.db.change("DROP VIEW readings")
    view = "SELECT * FROM every_version WHERE observation_id != '6'"
    server.db.change(f"CREATE VIEW readings AS {view}")
    assert len(check(server, range_of(server)).readings) == 13


def test_a_corrected_version_that_is_made_current_again_gets_into_no_range(server):
    node = deliver(server, "channel")
    node.capture(reading(6, 60, time=START - 1000))
    node.drain()
    server.db.change("DROP INDEX current_version")
    server.db.change("UPDATE reading SET state = 1")
    with pytest.raises(PqcityError, match="two versions"):
        range_of(server, 0)


def test_a_correction_planted_in_another_nodes_batch_hides_no_reading(server):
    deliver(server, "channel")
    deliver(server, "channel", "other")
    id = find_reading(server.folder, "pi", "6")
    planted = find_reading(server.folder, "other", "6") + 100
    server.db.change("UPDATE reading SET state = 0 WHERE id = ?", id)
    server.db.change(
        "INSERT INTO reading SELECT ?, source, series_id, 1, key, NULL, 0, 0, 0, NULL, '', '', ''"
        " FROM reading WHERE id = ?",
        *(planted, id),
    )
    with pytest.raises(PqcityError, match="marked as superseded"):
        range_of(server)


def test_a_range_says_where_the_chain_ends_so_a_removed_tail_shows(server):
    node = deliver(server, "channel")
    first, last = server.db.row("SELECT max(id) + 1, max(time) FROM batch")
    server.run_for(3600)
    node.capture(reading(13))
    node.drain()
    assert check(server, range_of(server)).selection.as_of > last + 3600
    end = server.db.value("SELECT max(id) FROM batch")
    deliver(server, "channel", "other")
    for table, column in (("reading", "id / 65536"), ("record", "id / 65536"), ("batch", "id")):
        server.db.change(f"DELETE FROM {table} WHERE {column} BETWEEN ? AND ?", first, end)
    assert check(server, range_of(server)).selection.as_of == round(last, 3)


def test_a_stolen_cards_false_checkpoint_blocks_no_range(server):
    node = deliver(server, "channel")
    junk = structs.replace(node.batch(Record(Kind.CHAINED_CHECKPOINT, "", b"?")), source="")
    server.exchange(message.seal(junk, node.session.suite).frame)
    assert len(check(server, range_of(server)).readings) == 13
