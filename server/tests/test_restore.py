import io
import shutil
import sqlite3

import pytest
import zstandard

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason, Type
from pqcity_core.protocol.keys import SecretKey
from pqcity_node.outbox.settings import OutboxConfig
from pqcity_node.upkeep.enrol import enrol
from pqcity_server import config
from pqcity_server.control import ledger, registry, roots
from pqcity_server.evidence.audit import Audit
from pqcity_server.recovery import archive, restore
from pqcity_server.recovery.backup import backup
from pqcity_server.store import tables
from support.city import prepend
from support.simulator import Node, Server, reading

MODES = pytest.mark.parametrize("mode", ["message", "channel"])
WARNING = "Revocations made after the backup could not all be read"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "city.backup"


@pytest.fixture
def bring_back(server, file, new_database):
    def bring_back(*, empty=False, **how):
        server.stop()
        if empty:
            shutil.rmtree(server.folder)
        database = new_database() if empty else None
        restored = restore.restore(
            server.folder, file, database, system=server.clocks.system, **how
        )
        server.restart()
        return restored

    return bring_back


def send(node, *ids):
    node.capture(*map(reading, ids))
    node.drain()


def beat(node):
    """Any frame after a restore draws a hint, and an idle node sends heartbeats."""
    node.sender.beat(b"{}")
    node.settle()
    node.now += 10
    node.settle()
    node.drain()


def is_refused(node):
    node.restart()
    node.settle()
    return node.session.suite is None


def content(folder):
    ignored = ("server.lock", "roots.lock", "telemetry.db-shm")
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name not in ignored}


@MODES
@pytest.mark.parametrize("empty", [False, True])
def test_nodes_send_again_what_came_after_the_backup(server, file, bring_back, empty, mode):
    node = server.enrol("pi", mode=mode, batch_size=2)
    node.capture(*map(reading, range(6)))
    node.settle()
    backup(server.folder, file)
    node.capture(reading(1, 100))
    send(node, *range(6, 12))
    node.restart()
    send(node, 12)
    before, store_id = server.values(), server.authority.ledger.store_of(None).store
    bring_back(empty=empty)
    assert server.count() == 6 and server.authority.ledger.store_of(None).store != store_id
    assert server.count("channel") == 0 and not list(server.folder.glob("keys/kem/*"))
    beat(node)
    assert server.values() == before and server.count("versions") == 14
    assert not any(Reason(reason).suspicious for reason in server.refusals())
    audit = Audit(server.folder)
    assert (list(audit.findings()), audit.proved, audit.lost) == ([], 14, 0)


def test_a_batch_that_the_node_no_longer_has_is_noted_and_is_no_finding(server, file, bring_back):
    node = server.enrol("pi", mode="channel", batch_size=1, outbox=OutboxConfig(keep_mb=0))
    backup(server.folder, file)
    node.capture(reading(1), reading(2))
    node.settle()
    bring_back()
    node.drain()
    audit = Audit(server.folder)
    assert (list(audit.findings()), audit.lost) == ([], 2)


def test_a_backup_is_private_and_holds_no_kem_secret(server, file):
    send(server.enrol("pi"), 1)
    files.write(server.folder / "keys" / "broker.key", b"the TLS key")
    backup(server.folder, file)
    stream = io.BytesIO(file.read_bytes()[len(archive.PREFIX) : -32])
    plain = zstandard.ZstdDecompressor().stream_reader(stream).read()
    (kem,) = server.folder.glob("keys/kem/*")
    assert files.load(kem, SecretKey).secret not in plain and kem.read_bytes() not in plain
    assert all(files.load(p, SecretKey).secret in plain for p in server.folder.glob("keys/root-*"))
    assert b"the TLS key" in plain and file.stat().st_mode & 0o777 == 0o600


def test_a_backup_is_of_one_moment(server, file, bring_back, monkeypatch):
    node, read = server.enrol("pi"), tables.read
    send(node, 0)
    with monkeypatch.context() as patch:
        patch.setattr(
            tables, "read", lambda db: (send(node, server.count()) or c for c in read(db))
        )
        backup(server.folder, file)
    assert server.count() > 10
    bring_back()
    assert (server.count(), server.count("batch"), server.count("seal")) == (1, 2, 2)


def test_a_backup_overwrites_only_a_backup(server, file):
    backup(server.folder, file)
    backup(server.folder, file)
    with pytest.raises(PqcityError, match="pqcity's own files"):
        backup(server.folder, server.folder / "server.toml")
    file.write_text("notes")
    with pytest.raises(PqcityError, match="not a backup"):
        backup(server.folder, file)


def test_what_befell_the_fleet_since_the_backup_is_kept(server, file, bring_back, tmp_path, caplog):
    stolen, replaced = server.enrol("stolen"), server.enrol("replaced")
    (token,) = registry.invite(server.folder, ["invited"])
    backup(server.folder, file)
    server.revoke("stolen")
    card, late = server.enrol("replaced", tmp_path / "card", replace=True), server.enrol("late")
    send(card, 1)
    send(late, 2)
    restored = bring_back()
    assert restored.active == 2 and WARNING not in caplog.text
    assert is_refused(stolen) and is_refused(replaced)
    with pytest.raises(PqcityError, match="voided"):
        enrol(tmp_path / "invited", token, server.exchange)
    beat(card)
    beat(late)
    assert server.count() == 2 and not list(Audit(server.folder).findings())
    assert sqlite3.connect(restored.aside).execute("SELECT count(*) FROM readings").fetchone() == (
        2,
    )


def test_in_an_empty_folder_it_warns_and_a_later_node_enrols_again(
    server, file, bring_back, caplog
):
    server.enrol("pi")
    backup(server.folder, file)
    late = server.enrol("late")
    send(late, 1, 2)
    bring_back(empty=True)
    assert WARNING in caplog.text and is_refused(late)
    server.enrol("late").drain()
    assert server.count() == 2


@pytest.mark.parametrize("damaged", ["data/telemetry.db", ledger.FILE])
def test_revocations_outlast_a_damaged_database_or_ledger(server, file, caplog, damaged):
    if server.db.for_update:
        pytest.skip("it damages a SQLite file")
    send(server.enrol("pi"), 1)
    backup(server.folder, file)
    server.revoke("pi")
    server.stop()
    with (server.folder / damaged).open("r+b") as opened:
        opened.write(b"\xff" * 100)
    assert restore.restore(server.folder, file).active == 0
    assert (WARNING in caplog.text) == (damaged == ledger.FILE)
    server.restart()
    assert server.count() == 1


def test_after_a_theft_no_card_that_the_thief_enrolled_stays(server, file, bring_back, tmp_path):
    honest, taken, revoked = map(server.enrol, ("honest", "taken", "revoked"))
    backup(server.folder, file)
    server.revoke("revoked")
    thieves = [server.enrol("thief"), server.enrol("taken", tmp_path / "card", replace=True)]
    assert bring_back(after_theft=True).active == 1
    server.rotate(root=True, erase_now=True)
    assert all(map(is_refused, [*thieves, taken, revoked])) and not is_refused(honest)


@MODES
def test_a_channel_opens_after_retention_and_a_restore(server, file, bring_back, mode):
    node = server.enrol("pi", mode=mode, batch_size=1)
    send(node, 1, 2, 3)
    server.configure("retention_days = 1")
    server.run_for(86_402)
    backup(server.folder, file)
    bring_back()
    send(node, 4, 5)
    assert sorted(server.values()) == ["4", "5"] and not list(Audit(server.folder).findings())


@pytest.mark.parametrize("ahead", ["folder", "backup"])
def test_the_root_never_goes_back(server, file, bring_back, tmp_path, ahead):
    node = server.enrol("pi")
    send(node, 1)
    backup(server.folder, file)
    shutil.copytree(server.folder / "keys", tmp_path / "keys")
    roots.roll_over(server.folder)
    chain = roots.roll_over(server.folder).chain
    secrets = set(server.folder.glob("keys/root-*"))
    server.upkeep()
    send(node, 2)
    if ahead == "backup":
        backup(server.folder, file)
        shutil.rmtree(server.folder / "keys")
        (tmp_path / "keys").rename(server.folder / "keys")
    bring_back()
    beat(node)
    assert (
        server.authority.roots.chain == chain and set(server.folder.glob("keys/root-*")) == secrets
    )
    assert server.count() == 2 and not list(Audit(server.folder).findings())
    assert len(roots.roll_over(server.folder).chain) == 4


def test_a_stolen_server_is_left_behind_with_the_successor_from_the_safe(server, file, bring_back):
    node, stolen = server.enrol("pi"), server.authority.roots.current
    send(node, 1)
    safe = roots.hand_over_next(server.folder, file.with_name("safe"))
    backup(server.folder, file)
    bring_back(empty=True)
    roots.roll_over(server.folder, safe)
    server.upkeep()
    send(node, 2)
    assert node.credentials.membership.root.key.fingerprint == stolen.successor
    assert server.count() == 2 and not list(Audit(server.folder).findings())


def rewrite(file, change=lambda manifest: None, extra=()):
    """With a right digest."""
    with file.open("rb") as old:
        manifest, chunks = archive.read(old)
        chunks = [*chunks, *extra]
    change(manifest)
    with file.open("wb") as new:
        archive.write(new, manifest, chunks)


def foreign(file):
    other = Server(file.parent / "other")
    backup(other.folder, file)
    other.close()


def flip(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


BAD_FILES = {
    "empty": (lambda f: f.write_bytes(b""), "not a backup"),
    "cut short": (lambda f: f.write_bytes(f.read_bytes()[:-1]), "damaged"),
    "only its first line": (lambda f: f.write_bytes(archive.PREFIX), "damaged"),
    "one bit": (flip, "damaged"),
    "another server's": (foreign, "other root keys"),
    "later": (lambda f: rewrite(f, lambda m: setattr(m, "schema", 99)), "later pqcity"),
    "no roots": (lambda f: rewrite(f, lambda m: m.lineage.chain.clear()), "damaged"),
    "a file outside": (lambda f: rewrite(f, lambda m: m.files.update({"../x": b""})), "damaged"),
    "no such table": (lambda f: rewrite(f, extra=[("x; --", [(1,)])]), "damaged"),
    "a row twice": (lambda f: rewrite(f, extra=[("setting", [("store", "")])]), "damaged"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_changes_nothing(server, file, case):
    send(server.enrol("pi"), 1)
    backup(server.folder, file)
    spoil, message = BAD_FILES[case]
    spoil(file)
    server.stop()
    before = content(server.folder)
    with pytest.raises(PqcityError, match=message):
        restore.restore(server.folder, file)
    assert content(server.folder) == before
    server.restart()
    assert server.count() == 1


def test_a_restore_that_is_cut_short_can_be_run_again(server, file, monkeypatch):
    node = server.enrol("pi")
    backup(server.folder, file)
    server.revoke("pi")
    set_aside = restore.set_aside
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(restore, "set_aside", lambda folder: (set_aside(folder), 1 / 0))
        server.stop()
        restore.restore(server.folder, file)
    restore.restore(server.folder, file)
    server.restart()
    assert is_refused(node)


def test_the_folders_settings_stay_and_pruned_ids_are_not_used_again(server, file, bring_back):
    node = server.enrol("pi")
    send(node, 1)
    old = server.db.value("SELECT id FROM readings")
    server.configure("retention_days = 1")
    server.run_for(86_402)
    backup(server.folder, file)
    server.configure("grace_days = 1")
    bring_back()
    send(node, 2)
    assert config.load(server.folder).grace_days == 1 and list(server.values()) == ["2"]
    assert server.db.value("SELECT min(id) FROM batch") > old // 65536


@MODES
@pytest.mark.parametrize("server_too", [False, True])
def test_a_card_from_an_old_image_doubles_and_undoes_nothing(
    server, file, bring_back, tmp_path, server_too, mode
):
    node = server.enrol("pi", mode=mode, batch_size=1)
    node.capture(reading(1, 10), reading(2, 20))
    frames = node.settle()
    node.capture(reading(3, 30), reading(4, 40))
    shutil.copytree(node.folder, tmp_path / "image")
    node.capture(reading(1, 11), reading(3, 31))
    frames += node.settle()
    node.drain()
    if server_too:  # so that the image sends all that it kept, too
        backup(server.folder, file)
        bring_back()
    card = Node(server, tmp_path / "image", mode=mode, batch_size=1)
    card.capture(reading(5, 50))
    frames += card.settle()
    assert server.values() == {"1": 11, "2": 20, "3": 31, "4": 40, "5": 50}
    card.capture(reading(3, 32))  # under a sequence that the lost card has used
    frames += card.settle()
    card.drain()
    assert server.values()["3"] == 32 and server.count("versions") == 8
    nonces = [frame[2:10] for frame in frames if frame.startswith(Type.COMPACT.prefix)]
    assert len(set(nonces)) == len(nonces) and (len(nonces) > 4) == (mode == "channel")
    assert not list(Audit(server.folder).findings())


@pytest.mark.parametrize("empty", [False, True])
def test_a_backup_and_a_restore_beside_a_mistake_have_the_last_good_settings(
    server, file, bring_back, empty
):
    server.configure("grace_days = 1")
    prepend(server.folder / config.FILE, "retention_dayz = 9")
    backup(server.folder, file)
    bring_back(empty=empty)
    assert config.read(server.folder).settings.grace_days == 1
    assert empty or "retention_dayz" in (server.folder / "server.toml.broken").read_text()


def test_a_backup_whose_settings_have_a_mistake_can_be_restored(server, file, bring_back):
    send(server.enrol("pi"), 1)
    sound = (server.folder / config.FILE).read_bytes()
    backup(server.folder, file)
    rewrite(file, lambda m: m.files.update({config.FILE: b"retention_dayz = 9\n" + sound}))
    with pytest.raises(PqcityError, match=r"from-backup.*retention_dayz.*Mend"):
        bring_back(empty=True)
    assert "retention_dayz" in (server.folder / "server.toml.from-backup").read_text()
    (server.folder / config.FILE).write_bytes(sound)
    bring_back()
    assert server.count() == 1


def test_a_backup_from_before_a_lost_folder_brings_no_replaced_card_back(
    server, file, bring_back, tmp_path, caplog
):
    server.enrol("pi")
    backup(server.folder, file)
    stolen = server.enrol("pi", tmp_path / "stolen", replace=True)
    backup(server.folder, tmp_path / "later")
    bring_back(empty=True)
    server.enrol("pi", tmp_path / "card", replace=True)
    (tmp_path / "later").replace(file)
    bring_back()
    assert is_refused(stolen) and "pi has one card" in caplog.text


def test_a_card_revoked_after_a_theft_stays_out_when_a_later_backup_names_it(
    server, file, bring_back, tmp_path
):
    backup(server.folder, file)
    stolen = server.enrol("pi")
    backup(server.folder, tmp_path / "later")
    server.revoke("pi")
    bring_back(after_theft=True)
    (tmp_path / "later").replace(file)
    bring_back()
    assert is_refused(stolen)
