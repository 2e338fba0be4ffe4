"""Opens frames with a server's keys, and gives what they hold as JSON values."""

from hashlib import sha256

from msgspec import Struct, json, structs

from pqcity_core.protocol.checkpoint import Checkpoint
from pqcity_core.protocol.compact import CHANNEL_ID
from pqcity_core.protocol.enrolment import Admission, Application, Welcome, read_hello
from pqcity_core.protocol.frames import Type, decode, split
from pqcity_core.protocol.keys import DEFAULT_CIPHER, ZERO_NONCE, Purpose, derive
from pqcity_core.protocol.message import read_message
from pqcity_core.protocol.opening import SignOfLife, VerifiedSync, open_frame
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.protocol.settings import open_settings
from pqcity_core.protocol.sync import open_terms
from pqcity_crypto import cipher

LONGEST_HEX = 200  # bytes; keys and signatures are longer, and are given by their hash


def plain(value):
    match value:
        case Record(kind=Kind.CHAINED_CHECKPOINT):
            return plain([value.kind, value.series, decode(value.body, Checkpoint)])
        case Record():
            return plain([value.kind, value.series, value.body.decode()])
        case Struct():
            return plain(structs.asdict(value))
        case tuple() if hasattr(value, "_asdict"):
            return plain(value._asdict())
        case dict():
            return {name: plain(each) for name, each in value.items()}
        case list() | tuple():
            return [plain(each) for each in value]
        case bytes() if len(value) > LONGEST_HEX:
            return f"SHA-256 {sha256(value).hexdigest()}"
        case bytes():
            return value.hex()
    return value


def read_exchange(server, frames, answer):
    """What a node's frames hold, and what their one answer does. `server` has handled them."""
    if frames[0][1] == Type.HELLO:
        welcome = decode(split(answer, Type.WELCOME, 2)[0], Welcome)
        return plain({"sent": [read_hello(frames[0])], "answered": welcome})
    if frames[0][1] == Type.ENROL:
        return plain(_read_enrolment(server, frames[0], answer))
    known, policy = server.ingest.known, server.authority.policy()
    opened = [open_frame(frame, None, known, policy) for frame in frames]
    sent = [_read_frame(known, frame, each) for frame, each in zip(frames, opened, strict=True)]
    return plain({"sent": sent, "answered": _read_answer(server, frames[0], opened[0], answer)})


def _read_frame(known, frame, opened):
    values = {}
    if frame[1] == Type.MESSAGE:
        values["header"] = read_message(frame).claim
    elif frame[1] == Type.COMPACT:
        counter, payload, times = known.channel(frame[CHANNEL_ID]).channel.open(frame)
        values = {"counter": counter, "payload": payload, "time to encrypt": times and times[0]}
    if isinstance(opened, VerifiedSync):
        return values | {"sync": opened.sync}
    if isinstance(opened, SignOfLife):
        return values
    return values | {"batch": opened.batch, "Merkle root": opened.merkle_root}


def _read_answer(server, frame, opened, answer):
    if not answer:
        return None
    if answer[1] == Type.RECEIPT:
        return opened.ticket.open(answer)
    if answer[1] == Type.COMPACT_RECEIPT:
        channel = server.ingest.known.channel(frame[CHANNEL_ID]).channel
        receipt, counters = channel.open_receipt(answer)
        return plain(receipt) | {"counters": counters}
    sync, root = opened.sync, server.authority.roots.current
    terms, _ = open_terms(answer, sync.node, [sync.nonce], root, opened.identity)
    settings = terms.sealed_settings and json.decode(
        open_settings(terms.sealed_settings, terms, opened.channel_keys)
    )
    return plain(terms) | {"sealed_settings": settings}


def _read_enrolment(server, frame, answer):
    """The node's secrets are gone, so the answer's key is derived as the server derives it."""
    header, capsule, _, _ = split(frame, Type.ENROL, 4)
    application = decode(header, Application)
    shared = server.ingest.known.kem_key(application.kem_key).decapsulate(capsule)
    fresh, box = split(answer, Type.ENROLLED, 2)
    (key,) = derive(derive(shared, Purpose.ENROL, header + capsule, 2)[1], Purpose.ENROLLED, fresh)
    admission = decode(cipher(DEFAULT_CIPHER).decrypt(key, ZERO_NONCE, box, b""), Admission)
    subject = admission.certificate.check([server.authority.roots.current], Purpose.ADMISSION)
    return {"sent": [application], "answered": plain(admission) | {"certificate": subject}}
