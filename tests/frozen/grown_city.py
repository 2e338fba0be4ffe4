"""Freezes a city that has used all that leaves a mark on disk or on the wire.

`grown/folders.tar.gz` holds its server, the node `pi` and the node `probe`, whose outbox has an
open window, a counter's total and a reading that waits for the clock. `frames.json` holds what
`pi` sent afterwards, with the type of each answer.
"""

import json
import shutil
import tempfile
from pathlib import Path

from pqcity_core.disk import files
from pqcity_core.protocol.frames import Type
from pqcity_core.protocol.proof import Selection
from pqcity_core.protocol.records import Kind, Record
from pqcity_core.tabular import timestamp
from pqcity_node.outbox import undated
from pqcity_node.readings.clock import Moment
from pqcity_node.readings.items import Stamped
from pqcity_node.readings.reading import Reading, to_items
from pqcity_node.readings.rule import MappingRule
from pqcity_server.control import users
from pqcity_server.evidence.prove import prove_range
from pqcity_server.recovery.backup import backup
from support.overlays import mark, say, set_sections
from support.remote import Examined, announce, ask
from support.signed_release import new_key, new_secret, write_release
from support.simulator import reading
from support.updating import UpdatingNode

START = 1_700_000_000  # the time of reading 0
OPEN_HOUR = 4_102_444_800  # in 2100, so that its window stays open
PASSWORD = "a frozen password"
ADDRESS = "http://127.0.0.2:8470"
SETTINGS = 'device = "frozen"\nrotate_days = 1e9\nnode = [{match = "pi", version = "2.0.2"}]'
SECTION = 'node = "pi"\ncalibration = [{gain = 2, offset = 1}]\nvalid = [0, 10]\nhigh = 100'
RELEASED = {"lib/code.py": b"new"}


def measure(node, series, minute, value, **keys):
    taken = Reading(series, value, timestamp(OPEN_HOUR + 60 * minute))
    node.outbox.capture("air", to_items([taken], MappingRule(**keys)))


def freeze_probe(server):
    probe = server.enrol("probe", mode=None, device="frozen")
    measure(probe, "no2", 0, 30, window="1h")
    measure(probe, "rain", 0, 100, counters=["rain"])
    probe.drain()
    return probe


def hold_undated(node):
    body = json.dumps({"phenomenonTime": timestamp(OPEN_HOUR), "result": 5}).encode()
    waiting = Stamped(Record(Kind.READING, "t", body), moment=Moment(OPEN_HOUR, 30))
    with node.outbox._file.use(write=True):
        undated.hold(node.outbox._file, "air", [waiting])
        node.outbox._file.db.execute("UPDATE undated SET boot_id = 'frozen'")


def hear(node):
    node.server.run_for(30)
    node.now += 120
    node.sender.beat(b'{"version":"2.0.1"}')
    return node.settle()


def freeze_grown_city(server, out):
    out.mkdir()
    server.configure(SETTINGS)
    (out / "fingerprint").write_text(server.authority.roots.fingerprints[0].hex() + "\n")
    first = new_key()
    files.save(out / "release.key", key := first.replaced_by(new_secret()))
    write_release(out / "2.0.2.release", key, 2, RELEASED)
    pi = server.enrol("pi", kind=UpdatingNode, key=first, device="frozen", trial_mb_a_month=None)
    pi.capture(*map(reading, range(6)))
    pi.drain()
    probe = freeze_probe(server)
    server.rotate(policy="hybrid")
    set_sections(server, SECTION)
    mark(server, "pi", START + 1, START + 2, "Wasps in the inlet")
    users.add(server.folder, "ada", PASSWORD, ["Old town"])
    users.add(server.folder, "bo", None)
    users.remove(server.folder, "bo")
    announce(server, ADDRESS)
    for node in (pi, probe, pi, probe):
        hear(node)
        node.drain()
    hold_undated(probe)
    probe.outbox.close()
    everything = Selection(None, None, START, START + 6)
    proof = prove_range(server.folder, "pi", everything, as_it_is=False)
    (out / "overlaid.proof").write_bytes(proof)
    backup(server.folder, out / "city.backup")

    say(server, "update", "add", out / "2.0.2.release")
    server.trial(["pi"], ("MLKEM1024-P384", "MLDSA87-ECDSA-P384-SHA512"), messages=1)
    ask(server, "pi")
    server.run_for(30)
    server.stop()
    with tempfile.TemporaryDirectory() as state:
        for folder in (server.folder, probe.folder):
            shutil.copytree(folder, Path(state, folder.name))
        shutil.copytree(pi.layout.folder, Path(state, "versions"))
        shutil.make_archive(out / "folders", "gztar", state, owner="root", group="root")
    server.restart()
    freeze_frames(pi, out)


def freeze_frames(pi, out):
    examined, exchanges = Examined(pi), []
    examined.log("A frozen line.")
    pi.sender.beat(b'{"version":"2.0.1"}')
    for _ in range(12):
        pi.now += 30
        examined.tick()
        for frame in pi.poll():
            pi.receive(answer := pi.server.exchange(frame))
            exchanges.append({"frame": frame.hex(), "answer": answer and Type(answer[1]).name})
    examined.examiner.close()
    assert pi.staged() == set(RELEASED.values())
    frames = {"time": pi.server.clocks.true_time(), "exchanges": exchanges}
    (out / "frames.json").write_text(json.dumps(frames, indent=1) + "\n")
