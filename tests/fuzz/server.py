"""Frames into the server, from a stranger and from an enrolled node that is hostile.

The first byte says which part of a frame the rest is. All around that part is rightly sealed and
signed, so the parsers behind the signature are reached. The compiled core and the reference must
agree on each frame, and whatever is stored must pass the audit.
"""

import logging
import os
from contextlib import suppress
from hashlib import sha512

from msgspec import Raw, json, structs

from pqcity_core.errors import PqcityError
from pqcity_core.protocol import message
from pqcity_core.protocol.address import AddressReport
from pqcity_core.protocol.batch import Batch, Codec, read_batch
from pqcity_core.protocol.checkpoint import Checkpoint
from pqcity_core.protocol.compact import CompactChannel, Context, Form, derive_seed
from pqcity_core.protocol.enrolment import Applicant
from pqcity_core.protocol.examination import Answer, Request
from pqcity_core.protocol.frames import Refused, Type, decode, encode, join, split
from pqcity_core.protocol.handover import Handover
from pqcity_core.protocol.keys import ZERO_NONCE, PublicKey, Purpose
from pqcity_core.protocol.limits import MAX_COUNT
from pqcity_core.protocol.records import Kind, Record, SeriesInfo, Status
from pqcity_core.protocol.sync import read_sync
from pqcity_core.protocol.trial import filler, read_trial_sync
from pqcity_server.control import registry
from pqcity_server.control.ledger_copy import LedgerCopy
from pqcity_server.control.trials import order_for
from pqcity_server.evidence.audit import Audit
from pqcity_server.query.addresses import followers
from pqcity_server.store import examinations, retention
from support.both_ways import assert_alike
from support.remote import announce, ask, reply_to
from support.simulator import Server, reading

AUDIT_EVERY = 200
RECEIPTS = Type.RECEIPT.prefix, Type.COMPACT_RECEIPT.prefix


class Target:
    def __init__(self, folder):
        logging.disable()
        self.server = server = Server(folder)
        server.db.change("PRAGMA synchronous = OFF")
        server.ingest.writer.replies.complain = self.complain
        self.node, self.sequence = server.enrol("pi", trial_mb_a_month=20), 0
        sync = self.node.settle()[0]
        self.suite, self.batch = self.node.session.suite, self.node.batch(reading(1), reading(2))
        opener = message.seal(self.batch, self.suite)
        self.header = message.read_message(opener.frame).claim
        server.exchange(opener.frame)
        self.compact, self.context = self.open_compact()
        self.genuine = [opener.frame, self.compact.seal(b"")[0]]
        single = Batch("test", self.suite.epoch, 2, derive_seed(b"key", 2), [reading(7)])
        checkpoint = encode(Checkpoint.over([self.batch.id(), single.id()], bytes(32)))
        applicant = Applicant(*registry.invite(server.folder, ["b"]), lambda _: self.suite.signer)
        enrol = applicant.enrol(server.exchange(applicant.hello()))
        self.enrol_parts = split(enrol, Type.ENROL, 4)
        status = Status("1", 9.0, 1, 2.0, 3, 4, 5, {"a": "b"}, 6, 7.0, 8, 9.0, True, "a cause")
        records = [
            reading(1, 2.5),
            Record(Kind.SERIES, "1", json.encode(SeriesInfo("a", "b", "c", 1.0, 2.0))),
            Record(Kind.STATUS, "", json.encode(status)),
            Record(Kind.LISTED_CHECKPOINT, "", encode([self.batch.id()])),
        ]
        plain = encode(structs.replace(self.batch, records=records))
        registry.invite(server.folder, ["gone"]), server.revoke("gone"), server.upkeep()
        self.sync, copy = read_sync(sync).claim, LedgerCopy(server.authority, server.db).sealed()
        trial_sync, trial_message = self.start_trial()
        self.new_identity = new = self.node.credentials._identities.of("MLDSA65-Ed25519-SHA512")
        said = announce(server, "http://a.example").announcement  # never dialled
        self.asked = ask(server, "pi")
        report, answer = (
            AddressReport(said.serial, said.id, "arrived"),
            Answer(self.asked.id, "", b"a"),
        )
        self.parts = {
            self.as_frame: [
                *self.genuine,
                sync,
                applicant.hello(),
                enrol,
                trial_sync,
                trial_message,
            ],
            self.as_batch: [plain, encode(self.batch)],
            self.as_compact_payload: [
                *(self.compact.pack_against(batch, self.context) for batch in (single, self.batch)),
                self.compact.pack(self.batch),
                bytes([Form.CONTEXT]) + self.compact.pack(single)[1:],
                b"",
                b"\0" + read_sync(sync).body,
            ],
            self.as_checkpoint: [
                *(
                    b"\1" + each
                    for each in (checkpoint, encode(Checkpoint.over([single.id()], None)))
                ),
                b"\0" + encode([self.batch.id(), single.id()]),
            ],
            self.as_compressed: [Codec().compress(encode(self.batch))],
            self.as_record: [bytes([record.kind]) + record.body for record in records],
            self.as_header: [encode(self.header)],
            self.as_trailer: [encode(opener.steps)],
            self.as_sync: [
                read_sync(sync).body,
                encode(structs.astuple(read_sync(sync).claim)[:10]),
            ],
            self.as_handover: [encode(new.public), encode(self.suite.signer.public)],
            self.as_sync_of_a_new_identity: [self.handing_over(new.public)],
            self.as_application: [self.enrol_parts[0]],
            self.as_ledger_copy: [copy, copy[:16], bytes(8) + copy[8:]],
            self.as_trial_sync: [read_trial_sync(trial_sync).body],
            self.as_trial_batch: [encode(filler(0, 100)), encode(filler(1, 100)), plain],
            self.as_address_report: [encode(report), encode(AddressReport())],
            self.as_answer: [encode(answer), encode(Answer(self.asked.id, "refused"))],
        }
        self.seeds = [bytes([n]) + s for n, seeds in enumerate(self.parts.values()) for s in seeds]

    def __call__(self, data):
        mode = int.from_bytes(data[:1])
        frame = list(self.parts)[mode % len(self.parts)](data[1:])
        self.sequence += 1
        batches = self.server.count("batch")
        topic = "pi" if mode & 128 else None
        assert_alike(self.server, [frame], topic)
        answers = self.server.handle([frame], topic)
        assert len(answers) == 1 or mode & 128
        if mode % len(self.parts) == 0 and frame not in self.genuine:
            assert not any(a.startswith(RECEIPTS) for a in answers), "forged, yet stored"
        if frame.startswith(Type.TRIAL_MESSAGE.prefix):
            assert self.server.count("batch") == batches, "a trial key stored a batch"
        assert len(self.server.authority.ledger.withdrawals) == 1, "a node revoked or erased"
        assert not self.server.authority.ledger.cards["pi"][0].identities[1:], "an unasked handover"
        if self.sequence % AUDIT_EVERY == 0:
            self.audit()

    def complain(self, error):
        """The writer would answer busy and go on. Here a fault of its own is a finding."""
        raise error

    def audit(self):
        self.server.upkeep()
        # A hostile node may well list batches that it never sent.
        assert not [f for f in Audit(self.server.folder).findings() if f.what != "missing"]
        authority = self.server.authority
        retention.expire(
            self.server.db, authority.ledger.acceptance, authority.progress, lambda _: True
        )

    def close(self):
        self.audit()
        logging.disable(logging.NOTSET)
        self.server.close()

    def as_frame(self, data):
        return data

    def as_batch(self, data):
        header = self.header
        with suppress(Refused):
            id = read_batch(data).id()
            header = structs.replace(header, count=id.count, batch_root=id.merkle_root)
        return self.seal(encode(header), Codec().compress(data))

    def open_compact(self):
        opener = message.seal(self.batch, self.suite, message.OPENS_COMPACT, b"key")
        channel = CompactChannel(opener.keys, self.suite.cipher, "zstd", b"key")
        frame, counter = channel.seal(bytes([Form.CONTEXT]) + channel.pack(self.batch)[1:])
        self.server.exchange(opener.frame), self.server.exchange(frame)
        return channel, Context(counter, self.batch, "zstd")

    def as_compact_payload(self, data):
        self.allow_a_sync()
        if self.compact.used > 1000 or not self.server.count("channel WHERE counter = 0"):
            self.compact, self.context = self.open_compact()
        return self.compact.seal(data)[0]

    def as_checkpoint(self, data):
        kind = Kind.CHAINED_CHECKPOINT if any(data[:1]) else Kind.LISTED_CHECKPOINT
        batch = Batch(
            "", self.suite.epoch, self.sequence, os.urandom(16), [Record(kind, "", data[1:])]
        )
        return message.seal(batch, self.suite).frame

    def allow_a_sync(self):
        self.server.ingest.writer._syncs._rates.clear()
        self.server.db.change("DELETE FROM sync_nonce")

    def as_compressed(self, data):
        return self.seal(encode(self.header), data)

    def as_record(self, data):
        record = Record(int.from_bytes(data[:1]), "1", data[1:])
        batch = Batch("test", self.suite.epoch, self.sequence, os.urandom(16), [record])
        return message.seal(batch, self.suite).frame

    def as_header(self, data):
        with suppress(Refused):  # the keys are new in each run, and the corpus is not
            ids = {name: getattr(self.header, name) for name in ("root", "signing_key", "kem_key")}
            data = encode(structs.replace(decode(data, message.Header), **ids))
        return self.seal(data, Codec().compress(encode(self.batch)))

    def as_trailer(self, data):
        batch = structs.replace(self.batch, sequence=self.sequence)
        header = structs.replace(self.header, batch_root=batch.merkle_root())
        return self.seal(encode(header), Codec().compress(encode(batch)), data)

    def as_sync(self, data):
        self.allow_a_sync()
        endorsement = self.node.credentials.identity.sign(Purpose.ENDORSE, data)
        return join(Type.SYNC, data, endorsement, self.suite.signer.sign(Purpose.SYNC, data))

    def handing_over(self, key):
        handover = Handover.issue("pi", self.sync.nonce, key, [self.node.credentials.identity])
        return encode(structs.replace(self.sync, handover=handover))

    def as_handover(self, data):
        """The card vouches for whatever key that is."""
        with suppress(Refused):
            data = self.handing_over(decode(data, PublicKey))
        return self.as_sync_of_a_new_identity(data)

    def as_sync_of_a_new_identity(self, data):
        self.allow_a_sync()
        endorsement = self.new_identity.sign(Purpose.ENDORSE, data)
        return join(Type.SYNC, data, endorsement, self.suite.signer.sign(Purpose.SYNC, data))

    def as_ledger_copy(self, data):
        return self.as_sync(encode(structs.replace(self.sync, ledger_copy=data)))

    def as_address_report(self, data):
        """No report uses up the serials, or spoils the list of nodes."""
        said = announce(self.server, "http://a.example")
        assert said.announcement.serial < MAX_COUNT and followers(self.server.db, said)
        return self.as_sync(encode(structs.replace(self.sync, address=Raw(data))))

    def as_answer(self, data):
        """The last one must be fit to print."""
        with suppress(PqcityError):
            if reply := reply_to(self.server, self.asked):
                assert all(line.isprintable() for line in reply.lines)
        examinations.add(self.server.db, self.asked.node, Request(self.asked.id, "logs"), 0)
        with suppress(Refused):  # the id is new in each run, and the corpus is not
            data = encode(structs.replace(decode(data, Answer), id=self.asked.id))
        sync = structs.replace(self.sync, examinable=True, answer=Raw(data))
        return self.as_compact_payload(b"\0" + encode(sync))

    def start_trial(self):
        """Returns its sync and its first message."""
        self.server.trial(["pi"], ("X-Wing", "ML-DSA-65"), messages=1000)
        self.node.session.trial = order_for(self.server.authority, self.server.db, 1, 10**9)
        sync, _ = self.node.step()
        self.genuine += (frames := self.node.poll())
        self.trial_signer = self.node.trials._parts[0].signer
        return sync, frames[0]

    def as_trial_sync(self, data):
        self.allow_a_sync()
        endorsement = self.node.credentials.identity.sign(Purpose.TRIAL_SYNC, data)
        return join(Type.TRIAL_SYNC, data, endorsement)

    def as_trial_batch(self, data):
        header = encode(structs.replace(self.header, signing_key=self.trial_signer.id))
        return self.seal(header, data, kind=Type.TRIAL_MESSAGE)

    def as_application(self, data):
        _, capsule, sealed, _ = self.enrol_parts
        signature = self.suite.signer.sign(Purpose.ENROL, data + capsule + sealed)
        return join(Type.ENROL, data, capsule, sealed, signature)

    def seal(self, header, packed, steps=b"\x90", kind=Type.MESSAGE):
        purpose = Purpose[kind.name]
        signer = self.suite.signer if kind is Type.MESSAGE else self.trial_signer
        secret, capsule = self.suite.kem.encapsulate()
        keys, cipher = message._keys(secret, header, capsule, purpose), self.suite.cipher
        ciphertext = cipher.encrypt(keys.data, ZERO_NONCE, packed, b"")
        digest = message.signed_hash(header, sha512(capsule + ciphertext).digest())
        signature = signer.sign(purpose, digest)
        trailer = cipher.encrypt(keys.trailer, ZERO_NONCE, steps, signature)
        return join(kind, header, capsule, ciphertext, signature, trailer)
