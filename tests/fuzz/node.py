"""Frames into a node. The first byte says whether the rest is a frame, or what the server signs."""

import hmac
import logging
from contextlib import suppress

from msgspec import structs

from pqcity_core.protocol.enrolment import Applicant
from pqcity_core.protocol.frames import Reason, Refused, Type, decode, encode, join, split
from pqcity_core.protocol.keys import Purpose
from pqcity_core.protocol.receipt import Outcome, Receipt, hint
from pqcity_core.protocol.sync import Terms
from pqcity_crypto import CryptoError
from pqcity_node.session import _Asked
from pqcity_server.control import registry
from support.simulator import Server, reading

NONCE = bytes(16)


class Target:
    def __init__(self, folder):
        logging.disable()
        self.server = Server(folder)
        self.node, self.root = self.server.enrol("pi"), self.server.authority.roots.signer
        terms = self.node.settle()[-1]
        self.node.capture(reading(1))
        (frame,) = self.node.poll()
        (self.flight,) = self.node.sender._active.values()
        self.channel = self.flight.sealed.starts
        self.suite, self.receipts = self.node.session.suite, []
        self.node.sender.watch = lambda *seen: self.receipts.append(seen)
        self.receipt = self.flight.sealed.ticket.seal(Receipt(Outcome.STORED))
        (token,) = registry.invite(self.server.folder, ["other"])
        self.applicant = Applicant(token, self.node.credentials.identity)
        self.applicant._nonce = NONCE
        welcome = self.server.exchange(self.applicant.hello())
        enrolled = self.server.exchange(self.applicant.enrol(welcome))
        fresh = structs.replace(decode(split(terms, Type.TERMS, 2)[0], Terms), nonce=NONCE)
        bodies = [
            (0, terms), (0, self.receipt), (0, hint(frame, Reason.UNKNOWN_KEM_KEY)),
            (1, encode(fresh)), (1, encode(structs.replace(fresh, piece=b"", refusal="revoked"))),
            (1, encode(structs.replace(fresh, roots=self.server.authority.roots.chain))),
            (2, b"\1"), (2, b"\x82more"), (3, welcome), (3, enrolled),
            (5, b"\1\0\1"), (5, b"\xc0\0\1\0\2"),
            (4, split(welcome, Type.WELCOME, 2)[0]),
        ]  # fmt: skip
        self.seeds = [bytes([mode]) + body for mode, body in bodies]

    def __call__(self, data):
        mode, body = int.from_bytes(data[:1]) % 6, data[1:]
        sender, session, ticket = self.node.sender, self.node.session, self.flight.sealed.ticket
        sender._tries[ticket.reference] = self.flight
        session.suite, session._asked = self.suite, {NONCE: _Asked(0.0, None)}
        session.take_channel(self.channel)
        self.receipts.clear()
        if mode == 0:
            self.node.receive(body)
            assert body == self.receipt or not self.receipts, "a forged receipt was believed"
            assert session.suite is self.suite, "forged terms were believed"
        elif mode == 1:
            self.node.receive(join(Type.TERMS, body, self.root.sign(Purpose.TERMS, body)))
            assert self.node.credentials.membership.root == self.server.authority.roots.current
        elif mode == 2:
            body = Type.RECEIPT.prefix + ticket.reference + body
            self.node.receive(body + ticket._mac(body))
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

    def close(self):
        logging.disable(logging.NOTSET)
        self.server.close()
