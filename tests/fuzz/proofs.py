"""Proofs: whole files, single links in a genuine format 1 file, and any statement that the root
has countersigned."""

import math
from pathlib import Path

import zstandard
from msgspec import structs

from pqcity_core.protocol.frames import Refused, decode, encode
from pqcity_core.protocol.proof import Selection, Unproved, format1, format2, verify
from pqcity_crypto import CryptoError
from pqcity_server.evidence.prove import prove, prove_range
from pqcity_server.recovery.restore import restore
from support.simulator import Server, reading

FROZEN = Path(__file__).resolve().parents[1] / "frozen" / "1"


class Target:
    def __init__(self, folder):
        restore(folder / "server", FROZEN / "city.backup")
        server = Server(folder)
        node = server.enrol("pi", mode="channel", batch_size=5)
        node.capture(*map(reading, range(20)))
        node.drain()
        self.keys, self.root = server.authority.roots, server.authority.roots.fingerprints[0]
        everything = Selection(None, None, -math.inf, math.inf)
        files = [
            prove_range(server.folder, n, everything, as_it_is=True) for n in ("pi", "channel")
        ]
        files += [prove(server.folder, server.db.value("SELECT min(id) FROM readings"))]
        statements = [zstandard.decompress(decode(f[15:], format2._File).statement) for f in files]
        files += [(FROZEN / "channel.proof").read_bytes()]
        self.signed = {
            (p.node, encode(r.leaf))
            for f in files
            for p in [verify(f, self.root)]
            for r in p.readings
        }
        self.proof = decode(files[-1].removeprefix(format1.PREFIX), format1.Proof)
        self.seeds = [b"\0" + file for file in files] + [
            b"\1" + encode(self.proof.reading),
            b"\2" + encode(self.proof.checkpoint),
            b"\3" + self.proof.reading.leaf,
            b"\4" + self.proof.checkpoint.leaf,
            *(b"\5" + statement for statement in statements),
        ]
        server.close()

    def __call__(self, data):
        mode, file = int.from_bytes(data[:1]) % 6, data[1:]
        try:
            if mode == 5:
                file = format2.countersign(
                    decode(file, format2.Statement), self.keys.chain, self.keys.signer
                )
            elif mode:
                part = "reading" if mode % 2 else "checkpoint"
                path = getattr(self.proof, part).path
                branch = decode(file, format1.Branch) if mode < 3 else format1.Branch(file, path)
                file = bytes(structs.replace(self.proof, **{part: branch}))
        except Refused:
            return
        try:
            proved = verify(file, self.root)
        except (Unproved, CryptoError):  # each ends the command with one line
            return
        for each in proved.readings:
            assert (proved.node, encode(each.leaf)) in self.signed, "the node never signed this"

    def close(self):
        pass
