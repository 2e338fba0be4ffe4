"""An update's exchanges: from a stolen server into a node, and from a stolen node into the server.

The first byte says what the rest is. All around it is rightly sealed and signed, and a manifest may
even bear the release key's signature, so that the parsers behind it are reached.
"""

import logging
from contextlib import suppress

import msgspec
import zstandard
from msgspec import structs

from pqcity_core.protocol.compact import Form
from pqcity_core.protocol.frames import Refused, Type, decode, encode
from pqcity_core.protocol.keys import Purpose, Signer
from pqcity_core.protocol.pieces import MANIFEST, Fetch, Piece, open_piece, seal_piece
from pqcity_core.protocol.release import SignedRelease, describe
from pqcity_core.protocol.update_report import Stage, UpdateOffer, UpdateReport
from pqcity_node.upkeep import updater
from pqcity_node.uplink.settings_exchange import Held
from pqcity_server.control.updates import orders
from pqcity_server.control.updates.shelf import read_shelf
from support.signed_release import new_key, write_release
from support.simulator import Server
from support.updating import UpdatingNode

VERSION, PROGRAM = "2.0.2", b"print('hello')" * 9


class Target:
    def __init__(self, folder):
        logging.disable()
        self.server, self.key = Server(folder), new_key()
        server = self.server
        server.db.change("PRAGMA synchronous = OFF")
        server.ingest.writer.replies.complain = self.complain
        server.configure("rotate_days = 36500")  # or the channel would end with its KEM key
        orders.add(server.folder, write_release(folder / "release", self.key, 2, {"a": PROGRAM}))
        shelved = read_shelf(server.folder)[VERSION]["arm64"]
        (self.signed,) = shelved.read([MANIFEST], 0, 100_000)
        manifest = describe(self.signed).manifest
        (self.packed,) = shelved.read([digest := manifest.files[0].hash], 0, 100_000)
        self.node = server.enrol("pi", kind=UpdatingNode, key=self.key)
        self.node.sender.beat(b'{"version":"2.0.1"}')
        self.node.settle()
        server.configure(f'node = [{{match = "*", version = "{VERSION}"}}]')
        self.offer = offer = UpdateOffer(VERSION, shelved.id, 0)
        self.genuine = self.piece(Piece(offer.release, MANIFEST, 0, [self.signed]))
        self.parts = {
            self.as_frame: [self.genuine],
            self.as_piece: [
                encode(Piece(offer.release, MANIFEST, 0, [self.signed])),
                encode(Piece(offer.release, MANIFEST, 0, wait=5, withdrawn=True)),
            ],
            self.as_offer: [encode(offer), encode(structs.replace(offer, version="../x"))],
            self.as_signed: [self.signed],
            self.as_manifest: [msgspec.msgpack.encode(manifest)],
            self.as_file: [self.packed, zstandard.compress(bytes(len(PROGRAM)))],
            self.as_fetch: [
                encode(Fetch(offer.release, files, 3, 100)) for files in ([MANIFEST], [digest] * 2)
            ],
            self.as_report: [
                encode(UpdateReport("arm64", "2.0.1", stage, offer, "why")) for stage in Stage
            ],
        }
        self.seeds = [bytes([n]) + s for n, seeds in enumerate(self.parts.values()) for s in seeds]

    def __call__(self, data):
        self.server.clocks.passed += 30
        with suppress(Refused):  # by the harness, where it must read the part itself
            list(self.parts)[int.from_bytes(data[:1]) % len(self.parts)](data[1:])

    def complain(self, error):
        raise error

    def close(self):
        self.node.updater.close()
        logging.disable(logging.NOTSET)
        self.server.close()

    def piece(self, piece):
        return seal_piece(piece, self.channel().keys)

    def channel(self):
        if not self.node.session.channels.for_batches(0):
            self.node.sender.beat(b'{"version":"2.0.1"}')
            self.node.settle()
        return self.node.session.channel

    def fetch(self, signed=None, packed=None, offer=None, first=b""):
        """A whole download, into a fresh updater. Returns whether that takes the frame `first`."""
        node, offer = self.node, offer or self.offer
        self.channel()
        node.updater.close()
        (node.folder / updater.FILE).unlink(missing_ok=True)
        node.start_updater()
        node.session.updates.offer, is_taken = offer, False
        for turn in range(100):
            if not node.fetches():
                break
            fetcher = node.updater.fetcher
            asked = fetcher._download._open
            if not turn:
                node.updater.receive(first, node.now)
                if is_taken := not fetcher._download._open:
                    continue
            whole = (packed or self.packed) if asked.files[0] else (signed or self.signed)
            part = whole[asked.offset :][: asked.length]
            answer = Piece(offer.release, asked.files[0], asked.offset, [part])
            node.updater.receive(self.piece(answer), node.now)
        report = node.session.updates.report
        assert not report.reason.startswith("The update failed"), report.reason
        assert decode(encode(report), UpdateReport) == report
        if report.stage == Stage.READY:
            assert node.staged() <= {PROGRAM}, "what was not signed would run"
        return is_taken

    def as_frame(self, data):
        assert not self.fetch(first=data) or data == self.genuine, "a forged piece was believed"

    def as_piece(self, data):
        self.fetch(
            first=self.piece(structs.replace(decode(data, Piece), release=self.offer.release))
        )

    def as_offer(self, data):
        self.fetch(offer=decode(data, UpdateOffer))

    def as_signed(self, data):
        self.fetch(signed=data)

    def as_manifest(self, data):
        packed, secret = zstandard.compress(data), self.key.secret
        signature = Signer(secret).sign(Purpose.RELEASE, packed)
        self.fetch(signed=encode(SignedRelease([], secret.public, packed, signature)))

    def as_file(self, data):
        self.fetch(packed=data)

    def as_fetch(self, data):
        self.as_report(encode(UpdateReport("arm64", "2.0.1")))
        with suppress(Refused):  # the release's id is new in each run, and the corpus is not
            data = encode(structs.replace(decode(data, Fetch), release=self.offer.release))
        channel = self.channel()
        answer = self.server.exchange(channel.seal(bytes([Form.FETCH]) + data)[0])
        if answer.startswith(Type.PIECE.prefix):
            parts = open_piece(answer, channel.keys).parts
            assert all(part in self.signed or part in self.packed for part in parts), "a leak"
            assert sum(map(len, parts)) <= decode(data, Fetch).length

    def as_report(self, data):
        server, channel = self.server, self.channel()
        server.db.change("DELETE FROM sync_nonce")
        orders.resume(server.db, VERSION)
        sync = self.node.session._new_sync(Held(), 0, on_channel=True)
        sync = structs.replace(sync, update=decode(data, UpdateReport))
        answer = server.exchange(channel.seal(bytes([Form.SYNC]) + encode(sync))[0])
        assert answer.startswith(Type.TERMS.prefix), answer
        server.upkeep()
        reason = server.db.value("SELECT update_reason FROM nodes") or ""
        assert "\n" not in reason and "\x1b" not in reason
