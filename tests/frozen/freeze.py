"""Freezes today's formats: `PYTHONPATH=tests python tests/frozen/freeze.py tests/frozen/NUMBER`.

Run it once for each release that changes a format. What a release has frozen never changes.
The keys in these folders were made for them, and protect nothing.

`folders.tar.gz` holds a server and a node. `exchanges.json` holds frames that this server has not
seen, in order, with its answers and the plain values of both. The backup and the proofs are of a
second server, whose first root is in `fingerprint`. `grown_city.py` describes the third.
"""

import json
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from frozen.grown_city import freeze_grown_city
from frozen.plain import read_exchange
from pqcity_core.protocol import message
from pqcity_core.protocol.batch import Batch
from pqcity_core.protocol.checkpoint import Checkpoint, Range
from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.proof import Selection
from pqcity_core.protocol.records import NODE_SOURCE, Kind, Record
from pqcity_core.protocol.sync import Trouble
from pqcity_node.upkeep.enrol import enrol
from pqcity_node.uplink.probe import Question
from pqcity_node.uplink.settings_exchange import Held
from pqcity_server.control import registry
from pqcity_server.evidence.prove import prove, prove_range
from pqcity_server.recovery.backup import backup
from pqcity_server.store import nodes
from support.evidence import find_reading
from support.simulator import Server, reading

# Keys never age, and the terms list only algorithms that every installation has.
SETTINGS = 'device = "frozen"\nrotate_days = 1e9\nallow = ["X-Wing", "ML-DSA-65"]'
NODE_SETTINGS = '[[node]]\nmatch = "pi"\nheartbeat_interval = 600\n'
SERIES = Record(Kind.SERIES, "1", '{"name":"Square","unit":"°C"}'.encode())
ERASED_AT = 1_600_000_000  # the time of the reading that each server erases


def freeze_folders(server, out):
    """Returns the node `pi`, synced and with no channel yet, and a token to replace its card."""
    with (server.folder / "server.toml").open("a") as file:
        file.write(NODE_SETTINGS)
    server.configure(SETTINGS)
    node = server.enrol("pi", mode=None, batch_size=2, device="frozen")
    node.capture(reading(1, 10), reading(2, 20), reading(1, 11), SERIES)
    node.capture(reading(8, 80, ERASED_AT), reading(8, 81))  # the erasure takes both versions
    node.sender.beat(b'{"version":"1.0.0","backlog":3}')
    node.drain()
    server.erase("pi", until=ERASED_AT + 1)
    waiting = server.enrol("waiting", mode=None, device="frozen")
    waiting.capture(reading(20))
    waiting.drain()
    waiting.capture(reading(21))
    waiting.settle()  # so this one is receipted, and awaits a checkpoint
    waiting.capture(reading(9, 90))
    waiting.outbox.close()
    node.restart()
    node.settle()
    nodes.request_checkpoint(server.db, "pi")
    (token,) = registry.invite(server.folder, ["pi"], hours=1e7, replace=True)
    server.db.purge()
    server.stop()
    with tempfile.TemporaryDirectory() as state:
        for folder in (server.folder, waiting.folder):
            shutil.copytree(folder, Path(state, folder.name))
        shutil.make_archive(out / "folders", "gztar", state, owner="root", group="root")
    server.restart()
    return node, token


def freeze_exchanges(server, node, token, out):
    exchanges = {}

    def exchange(name, *frames):
        """As over MQTT, where one receipt answers several frames."""
        (answer,) = server.handle(frames, "pi")
        wire = {"frames": [frame.hex() for frame in frames], "answer": answer.hex()}
        exchanges[name] = wire | read_exchange(server, frames, answer)
        node.receive(answer)
        return answer

    def send(name, *batches):
        for records in batches:
            node.capture(*records)
        exchange(name, *node.poll())

    send("opener", [reading(3, 30)])
    channel = node.session.channel
    exchange("sign of life, with news", channel.seal(b"")[0])
    sync, checkpoint = node.poll()
    exchange("sync on a channel, and sealed settings", sync)
    exchange("requested checkpoint", checkpoint)
    exchange("sign of life", channel.seal(b"")[0])
    node.session.settings.held = Held(node.session.settings.offer.version, "It has no such sensor.")
    node.session.prompt()
    send("sync that refuses settings")
    context = channel.used
    send("context and whole batch", [reading(4, 40), reading(5, 50)], [reading(6, 60)])
    send("digits", [reading(7, 70)])
    send("against a context", [reading(10, 100), reading(11, 110)])
    exchange("chained checkpoint", *node.poll(flush=True))
    batch = node.batch(reading(12, 120), sequence=100)
    payload = channel.pack_against(batch, server.ingest.known.context(channel.id, context))
    exchange("against a context, with a seed", channel.seal(payload)[0])
    wrong = Checkpoint(None, [Range(batch.epoch, 100, 1)], bytes(32))
    records = [Record(Kind.CHAINED_CHECKPOINT, "", encode(wrong))]
    batch = Batch(NODE_SOURCE, batch.epoch, 101, bytes(16), records)
    exchange("unmatched checkpoint", message.seal(batch, node.session.suite).frame)
    node.restart()
    send("signed sync")
    names = iter(["hello", "enrol a replacement card"])
    enrol(server.root / "new", token, lambda frame: exchange(next(names), frame))
    question = Question(node.credentials, Trouble.ACCOUNT_REFUSED)
    exchange("trouble, and a refusal that names its card", question.frame())
    (out / "exchanges.json").write_text(json.dumps(exchanges, indent=1) + "\n")


def freeze_backup_and_proofs(server, out):
    server.configure(SETTINGS)
    for mode in ("message", "channel"):
        node = server.enrol(mode, mode=mode, batch_size=5, device="frozen")
        node.capture(*map(reading, range(12)), reading(0, 100), reading(99, 99, ERASED_AT), SERIES)
        node.drain()
        server.erase(mode, until=ERASED_AT + 1)
    server.revoke("message")
    (out / "fingerprint").write_text(server.authority.roots.fingerprints[0].hex() + "\n")
    server.rotate(root=True)
    for mode in ("message", "channel"):
        proof = prove(server.folder, find_reading(server.folder, mode, "7"))
        (out / f"{mode}.proof").write_bytes(proof)
    seconds = Selection(None, None, 1_700_000_000, 1_700_000_010)
    proof = prove_range(server.folder, "channel", seconds, as_it_is=False)
    (out / "range.proof").write_bytes(proof)
    backup(server.folder, out / "city.backup")


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    out.mkdir()
    with tempfile.TemporaryDirectory() as root, closing(Server(Path(root))) as server:
        freeze_exchanges(server, *freeze_folders(server, out), out)
    with tempfile.TemporaryDirectory() as root, closing(Server(Path(root))) as server:
        freeze_backup_and_proofs(server, out)
    with tempfile.TemporaryDirectory() as root, closing(Server(Path(root))) as server:
        freeze_grown_city(server, out / "grown")
