"""Frames into a node. The first byte says whether the rest is a frame, or what the server signs
or seals. No source is ever started."""

import hmac
import logging
from contextlib import suppress
from types import SimpleNamespace

from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_core.protocol.address import Announcement, BrokerAddress
from pqcity_core.protocol.allow import is_sound
from pqcity_core.protocol.enrolment import Applicant
from pqcity_core.protocol.examination import Request
from pqcity_core.protocol.frames import Reason, Refused, Type, decode, encode, join, split
from pqcity_core.protocol.keys import Purpose
from pqcity_core.protocol.receipt import Outcome, Receipt, hint
from pqcity_core.protocol.roots import Root
from pqcity_core.protocol.settings import read_settings, seal_settings
from pqcity_core.protocol.sync import Terms
from pqcity_core.protocol.trial import Order, Pair, TrialTerms, read_trial_sync
from pqcity_crypto import CryptoError
from pqcity_node.inputs.command import CommandInput
from pqcity_node.settings.config import NodeConfig
from pqcity_node.settings.merge import combine
from pqcity_node.uplink.addresses import awaited
from pqcity_node.uplink.sync_schedule import OpenSync
from pqcity_node.uplink.trials import Trials
from pqcity_server.control import registry
from support.remote import Examined
from support.simulator import Server, reading

NONCE = bytes(16)
ANNOUNCEMENTS = [  # never dialled
    Announcement(0, "http://a.example:8470", BrokerAddress("a.example", 8471, "PEM"), 5683),
    Announcement(0, "https://[2001:db8::1]/city"),
]
REQUESTS = [Request(NONCE, "logs", 1), Request(bytes(range(16)), "other")]
SETTINGS = [
    b'{"kem":"ML-KEM-1024","signature":"Ed25519","mode":"channel","flush_interval":0}',
    b'{"source":[{"url":"https://a:b@x.example:8/v1.1?k=1","since":"2026-01-31","sweep":0.1}]}',
    b'{"source":[{"url":"http://x.example","token_url":"http://[2001:db8::1]/t","client_id":"a",'
    b'"client_secret":"b"},{"type":"w1","names":{"a":"b"},"interval":"5m"},{"type":"iio"}]}',
    b'{"source":[{"type":"modbus","url":"tcp://x.example","registers":[{"name":"a","number":1}]}]}',
    b'{"source":[{"type":"csv","path":"a","zone":"UTC","encoding":"utf-16"}]}',
    b'{"source":[{"type":"command","command":["a"]},{"type":"serial","port":"a"}]}',
]


class Target:
    def __init__(self, folder):
        logging.disable()
        self.server = Server(folder)
        self.node, self.root = self.server.enrol("pi"), self.server.authority.roots.signer
        terms = self.node.settle()[-1]
        self.examined = Examined(self.node, ["true"])
        self.node.capture(reading(1))
        (frame,) = self.node.poll()
        (self.flight,) = self.node.sender._window.flights.values()
        self.channel = self.flight.sealed.starts
        self.suite, self.receipts = self.node.session.suite, []
        self.node.sender.watch = lambda *seen: self.receipts.append(seen)
        self.receipt = self.flight.sealed.ticket.seal(Receipt(Outcome.STORED))
        (token,) = registry.invite(self.server.folder, ["other"])
        self.applicant = Applicant(token, lambda _: self.node.credentials.identity)
        self.applicant._nonce = NONCE
        welcome = self.server.exchange(self.applicant.hello())
        enrolled = self.server.exchange(self.applicant.enrol(welcome))
        fresh = structs.replace(decode(split(terms, Type.TERMS, 2)[0], Terms), nonce=NONCE)
        self.offered = structs.replace(fresh, settings=bytes(16))
        identity = self.node.credentials.identity.public.id
        self.order = Order(NONCE, [Pair("X-Wing", "ML-DSA-44")], 2, 100)
        key = self.node.credentials.membership.kem_key
        root = self.server.authority.roots.current
        bridge = Root.bridge(self.root, root)
        bodies = [
            (8, encode(self.order)),
            (8, encode(Order(NONCE, [Pair("X25519", "Ed25519"), Pair("a", "X-Wing")], 0, 0))),
            (9, encode(TrialTerms("pi", NONCE, True, 1, key.id, 0, key.data))),
            (9, encode(TrialTerms("pi", NONCE, False))),
            (1, encode(structs.replace(fresh, trial=self.order))),
            *((7, text) for text in SETTINGS),
            (6, seal_settings(SETTINGS[0], self.offered, self.channel.keys)),
            (0, terms),
            (0, self.receipt),
            (0, hint(frame, Reason.UNKNOWN_KEM_KEY)),
            (1, encode(fresh)),
            (1, encode(structs.replace(fresh, piece=b"", refusal="revoked"))),
            (1, encode(structs.replace(fresh, roots=self.server.authority.roots.chain))),
            (1, encode(structs.replace(fresh, refusal="not-allowed", identity=identity))),
            (1, encode(structs.replace(fresh, ledger_copy=bytes(560), wants_ledger_copy=True))),
            (1, encode(structs.replace(fresh, offered_root="ML-DSA-87", use_identity="Ed25519"))),
            (1, encode(structs.replace(fresh, use_identity="MLDSA65-Ed25519-SHA512"))),
            (1, encode(structs.replace(fresh, roots=[bridge, root]))),
            *((1, encode(structs.replace(fresh, address=each))) for each in ANNOUNCEMENTS),
            *((1, encode(structs.replace(fresh, request=each))) for each in REQUESTS),
            (2, b"\1"),
            (2, b"\x82more"),
            (3, welcome),
            (3, enrolled),
            (5, b"\1\0\1"),
            (5, b"\xc0\0\1\0\2"),
            (4, split(welcome, Type.WELCOME, 2)[0]),
        ]
        self.seeds = [bytes([mode]) + body for mode, body in bodies]

    def __call__(self, data):
        mode, body = int.from_bytes(data[:1]) % 10, data[1:]
        sender, session, ticket = self.node.sender, self.node.session, self.flight.sealed.ticket
        sender._window.tries[ticket.reference] = self.flight
        session.suite, session.schedule.open = self.suite, {NONCE: OpenSync(0.0, None)}
        session.channels.replace(self.channel)
        self.receipts.clear()
        if mode == 0:
            self.node.receive(body)
            assert body == self.receipt or not self.receipts, "a forged receipt was believed"
            assert session.suite is self.suite, "forged terms were believed"
        elif mode == 1:
            self.node.receive(join(Type.TERMS, body, self.root.sign(Purpose.TERMS, body)))
            assert self.node.credentials.membership.root == self.server.authority.roots.current
            assert is_sound(self.node.credentials.identity.public.algorithm, "signature")
            self.examined.tick()
            known = self.node.credentials.membership
            assert known.url == self.server.url, "terms alone made the node change over"
            assert not set("?#@ ") & set(address.url if (address := awaited(known)) else "")
        elif mode == 2:
            body = Type.RECEIPT.prefix + ticket.reference + body
            self.node.receive(body + ticket._mac(body))
        elif mode == 6:
            session.schedule.open = {NONCE: OpenSync(0.0, self.channel)}
            session.settings.offer = None
            body = encode(structs.replace(self.offered, sealed_settings=body))
            self.node.receive(join(Type.TERMS, body, self.root.sign(Purpose.TERMS, body)))
            offer = session.settings.offer
            assert not offer or offer.text in (None, SETTINGS[0]), "altered settings were believed"
        elif mode == 7:
            with suppress(PqcityError):
                own, url = NodeConfig(), "http://server.example"
                taken = combine(self.node.folder, url, own, read_settings(body), ()).config
                assert not any(any(source.needs()) for source in taken.source)
                assert not any(isinstance(source, CommandInput) for source in taken.source)
                assert taken.signature != "Ed25519" and taken.allow == own.allow
        elif mode == 8:
            with suppress(Refused):
                for frame in self.start_trial(decode(body, Order)):
                    sync = read_trial_sync(frame).claim
                    assert sync.skip_reason or (sync.kem, sync.key.algorithm) == self.order.pairs[0]
        elif mode == 9:
            self.start_trial(self.order)
            self.trials._exchange.nonces.add(NONCE)
            signature = self.root.sign(Purpose.TRIAL_TERMS, body)
            self.trials.receive(join(Type.TRIAL_TERMS, body, signature), 0.0)
            self.trials.poll(0.0)
        elif mode == 5:
            body = Type.COMPACT_RECEIPT.prefix + body
            self.node.receive(body + hmac.digest(self.channel.receipt_key, body, "sha256")[:16])
            assert not self.receipts, "a channel's receipt was believed for a message"
        else:
            if mode == 4:
                body = join(Type.WELCOME, body, self.root.sign(Purpose.WELCOME, body))
            for step in (self.applicant.finish, self.applicant.enrol):
                with suppress(Refused, CryptoError):  # each ends the command with one line
                    step(body)

    def start_trial(self, order):
        """With a fresh cap, on a node that is idle and allows one pair."""
        session = SimpleNamespace(suite=self.suite, trial=order, prompt=lambda: None)
        session.schedule = self.node.session.schedule
        config = NodeConfig(allow=tuple(self.order.pairs[0]))
        sender = SimpleNamespace(session=session, config=config, waiting=False, unnoted_bytes=0)
        sender.answered = None
        (self.node.folder / "trials.json").unlink(missing_ok=True)
        self.trials = Trials(self.node.credentials, sender, is_pushed_to=True)
        return self.trials.poll(0.0)

    def close(self):
        logging.disable(logging.NOTSET)
        self.examined.examiner.close()
        self.server.close()
