"""Proofs: whole files, and single links inside a file that is otherwise genuine."""

from msgspec import structs

from pqcity_core.protocol.frames import Refused, decode, encode
from pqcity_core.protocol.proof import PREFIX, Branch, Proof, Unproved, verify
from pqcity_server.evidence import prove
from pqcity_server.keys import roots
from support.simulator import Server, reading


class Target:
    def __init__(self, folder):
        server = Server(folder)
        node = server.enrol("pi", mode="channel", batch_size=5)
        node.capture(*map(reading, range(10)))
        node.drain()
        self.root = roots.roll_over(server.folder, server.db).fingerprints[-1]
        ids = server.db.row("SELECT min(id), max(id) FROM readings")
        files = [prove(server.folder, id) for id in ids]
        self.truths = [verify(file, self.root) for file in files]
        self.proof = decode(files[-1].removeprefix(PREFIX), Proof)
        self.seeds = [b"\0" + file for file in files] + [
            b"\1" + encode(self.proof.reading),
            b"\2" + encode(self.proof.checkpoint),
            b"\3" + self.proof.reading.leaf,
            b"\4" + self.proof.checkpoint.leaf,
        ]
        server.close()

    def __call__(self, data):
        mode, file = int.from_bytes(data[:1]) % 5, data[1:]
        if mode:
            part = "reading" if mode % 2 else "checkpoint"
            try:
                path = getattr(self.proof, part).path
                branch = decode(file, Branch) if mode < 3 else Branch(file, path)
            except Refused:
                return
            file = bytes(structs.replace(self.proof, **{part: branch}))
        try:
            proved = verify(file, self.root)
        except Unproved:
            return
        assert proved in self.truths, "something that the node never signed was proved"

    def close(self):
        pass
