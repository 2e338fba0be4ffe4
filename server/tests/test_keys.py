"""The life of keys, as histories: what befalls the server while a node holds a backlog."""

import shutil
from threading import Timer

import pytest
from msgspec import structs

import pqcity_crypto as crypto
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.frames import Reason, Type, decode, split
from pqcity_core.protocol.keys import SecretKey, Signer
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_core.protocol.roots import Root
from pqcity_core.protocol.sync import Terms, seal_terms
from pqcity_node.upkeep.enrol import enrol
from pqcity_server.control import kem, next_root, registry, roots
from pqcity_server.evidence.audit import Audit
from support.simulator import Node, reading

MODES = pytest.mark.parametrize("mode", ["message", "channel"])


def rotate(server):
    assert server.rotate() == 1


def erase(server):
    server.authority.kem_keys.erase()
    server.upkeep()


def make(server):
    """Another node asks for the key, which makes it."""
    server.enrol(f"other-{server.count('nodes')}").settle()


def roll(server):
    roots.roll_over(server.folder)
    server.upkeep()


def restart(server):
    server.restart()


def secrets(server):
    return {path.stem for path in (server.folder / "keys" / "kem").glob("*")}


def new_signer():
    return Signer(SecretKey.generate(crypto.signature("ML-DSA-65")))


HISTORIES = {
    "a rotation, within its grace": [rotate],
    "a rotation, erased": [rotate, erase],
    "three rotations": [rotate, make, erase] * 3,
    "a roll-over": [roll],
    "two roll-overs": [roll, roll],
    "everything": [roll, rotate, erase, make, restart, roll, rotate, erase, restart],
}


@MODES
@pytest.mark.parametrize("rebooted", [False, True])
@pytest.mark.parametrize("history", HISTORIES)
def test_a_node_that_was_offline_delivers_its_backlog(server, history, rebooted, mode):
    node = server.enrol("pi", mode=mode, batch_size=2)
    node.capture(reading(0))
    node.drain()
    node.capture(*map(reading, range(1, 7)))
    for event in HISTORIES[history]:
        event(server)
    if rebooted:
        node.restart()
    node.drain()
    node.settle()
    assert server.count("versions") == server.count() == 7
    assert node.credentials.membership.root == server.authority.roots.current
    assert node.session.suite.kem.id == server.authority.kem_keys.current("X-Wing").id
    assert not any(Reason(reason).suspicious for reason in server.refusals())
    assert not list(Audit(server.folder).findings())


@MODES
def test_the_schedule_rotates_then_erases_and_recorded_traffic_closes(server, mode):
    node = server.enrol("pi", mode=mode)
    for id in (1, 2):
        node.capture(reading(id))
        recorded = node.settle()[-2]
    old = node.session.suite.kem.id.hex()
    for days, retired, erased in [(6.9, 0, 0), (0.2, 1, 0), (1.9, 1, 0), (0.2, 1, 1)]:
        server.run_for(days * kem.DAY)
        assert server.count("server_key WHERE retired IS NOT NULL") == retired
        assert (old not in secrets(server)) == erased
        assert server.count("channel") == 0 if erased else server.count("channel") > 0
        assert bool(hinted_reason(server.exchange(recorded))) == erased


def test_enrolment_waits_for_a_key_that_a_slow_machine_is_making(server, monkeypatch):
    generate, delay = kem._generate, 4 * kem.QUICK_SECONDS
    monkeypatch.setattr(kem, "_generate", lambda *given: Timer(delay, generate, given).start())
    server.enrol("pi")
    assert not server.refusals()


def test_a_key_that_fails_to_be_made_is_tried_again(server, monkeypatch):
    node = server.enrol("pi", kem="ML-KEM-768")
    with monkeypatch.context() as patch:
        patch.setattr(SecretKey, "generate", lambda _: 1 / 0)
        assert hinted_reason(node.step()[-1]) is Reason.BUSY
    node.drain()
    assert node.session.suite.kem.algorithm == "ML-KEM-768"


@pytest.mark.parametrize("damage", [None, b""])
def test_a_kem_secret_that_is_lost_or_damaged_is_replaced(server, damage):
    node = server.enrol("pi")
    node.settle()
    path = kem.key_path(server.folder, node.session.suite.kem.id)
    path.unlink() if damage is None else path.write_bytes(damage)
    server.restart()
    node.capture(reading(1))
    node.drain()
    assert server.count() == 1


def test_a_roll_over_erases_the_old_root_and_keeps_open_tokens_good(server, tmp_path):
    (token,) = registry.invite(server.folder, ["pi"])
    roll(server)
    roll(server)
    current = server.authority.roots.current
    kept = [path.name for path in sorted(tmp_path.glob("server*/**/root-*"))]
    assert kept == list(map(next_root.file_name, (current.key.fingerprint, current.successor)))
    assert enrol(tmp_path / "pi", token, server.exchange).root == current


def test_a_node_that_enrols_just_after_a_roll_over_is_certified_by_the_new_root(server, tmp_path):
    (token,) = registry.invite(server.folder, ["pi"])
    roots.roll_over(server.folder)
    try:
        enrol(tmp_path / "pi", token, server.exchange)
    except PqcityError:  # the root changed between its two frames
        enrol(tmp_path / "pi", token, server.exchange)
    server.upkeep()
    node = Node(server, tmp_path / "pi")
    node.capture(reading(1))
    node.drain()
    assert not list(Audit(server.folder).findings())


@pytest.mark.parametrize("trick", ["own successor", "announces again", "other hash", "old root"])
def test_a_thief_of_the_old_root_cannot_choose_the_successor(server, trick):
    node, stolen, own = server.enrol("pi"), server.authority.roots.signer, new_signer()
    roll(server)
    if trick == "old root":
        node.settle()
        node.restart()
    trusted = node.credentials.membership.root
    (sync,) = node.poll()
    answer = server.exchange(sync)
    terms = decode(split(answer, Type.TERMS, 2)[0], Terms)
    usurper = Root.announce(own, own.public)
    chain, successor, signer = {
        "own successor": ([usurper], usurper.successor, own),
        "announces again": ([Root.announce(stolen, own.public), usurper], usurper.successor, own),
        "other hash": ([], own.public.fingerprint, stolen),
        "old root": ([], trusted.successor, stolen),
    }[trick]
    node.receive(seal_terms(structs.replace(terms, roots=chain, successor=successor), signer))
    assert (node.session.suite, node.credentials.membership.root) == (None, trusted)
    node.receive(answer)
    assert node.session.suite.root == server.authority.roots.current.key.id


def test_a_roll_over_that_was_cut_short_is_finished_by_the_next(server, monkeypatch):
    node = server.enrol("pi")
    node.capture(reading(1))
    node.drain()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(roots, "erase_retired", lambda *_: 1 / 0)
        roll(server)
    roll(server)
    assert not list(Audit(server.folder).findings())
    assert len(server.authority.roots.chain) == len(list(server.root.rglob("root-*"))) == 2


@MODES
@pytest.mark.parametrize("how", ["revoke", "replace"])
def test_a_card_is_refused_from_its_next_frame(server, tmp_path, how, mode):
    node = server.enrol("pi", mode=mode)
    node.capture(reading(1))
    node.settle()
    node.capture(reading(2))
    (frame,) = node.poll()
    assert frame.startswith((Type.MESSAGE if mode == "message" else Type.COMPACT).prefix)
    if how == "revoke":
        registry.revoke(server.folder, "pi")
    else:
        server.enrol("pi", tmp_path / "new card", replace=True)
    assert hinted_reason(server.exchange(frame)) is Reason.REVOKED
    node.restart()
    node.settle()
    assert (server.count(), node.session.suite, node.outbox.backlog()) == (1, None, 1)


@MODES
@pytest.mark.parametrize("allow", ["", 'allow = ["ML-KEM-1024", "ML-DSA-87"]'])
def test_a_new_default_reaches_nodes_with_no_restart(server, allow, mode):
    node = server.enrol("pi", mode=mode)
    for id in range(3):
        node.capture(reading(id))
        node.drain()
        if id == 0:
            server.configure(f'kem = "ML-KEM-1024"\nsignature = "ML-DSA-87"\n{allow}')
    pairs = server.db.rows("SELECT kem, signature FROM timings WHERE readings > 0 ORDER BY time")
    assert (pairs[0], pairs[2]) == (("X-Wing", "ML-DSA-65"), ("ML-KEM-1024", "ML-DSA-87"))
    assert pairs[1] == pairs[2 if allow else 0]


@MODES
def test_a_pair_that_is_struck_off_stops_at_once_and_resumes_when_allowed(server, mode):
    node = server.enrol("pi", mode=mode, kem="ML-KEM-768")
    node.capture(reading(1))
    node.drain()
    toml = (server.folder / "server.toml").read_bytes()
    server.configure('allow = ["X-Wing", "ML-DSA-65"]')
    node.capture(reading(2))
    node.settle()
    node.now += 10  # a hint on a channel is believed only when no answer follows it
    node.settle()
    assert server.count() == 1 and "does not accept ML-KEM-768" in node.session.refusal
    (server.folder / "server.toml").write_bytes(toml)
    node.drain()
    assert server.count() == 2


@MODES
@pytest.mark.parametrize("original_runs", [True, False])
def test_two_live_copies_of_a_card_are_flagged_and_one_is_not(
    server, tmp_path, original_runs, mode
):
    node = server.enrol("pi", mode=mode)
    node.drain()
    shutil.copytree(node.folder, tmp_path / "clone")
    clone = Node(server, tmp_path / "clone", mode=mode)
    for id, card in enumerate([clone, node if original_runs else clone] * 3):
        card.capture(reading(id))
        card.drain()
    server.upkeep()
    flags = server.db.rows("SELECT node, suspicious FROM refusals WHERE reason = 'cloned'")
    assert set(flags) == ({("pi", 1)} if original_runs else set())
    assert server.count() == 6


def test_withheld_syncs_flag_no_honest_card(server):
    node, withheld = server.enrol("pi"), []
    for _ in range(5):
        node.drain()
        node.session.prompt()
        withheld += node.poll()
        node.restart()
    for id, sync in enumerate(withheld):
        node.capture(reading(id))
        node.drain()
        assert server.exchange(sync).startswith(Type.TERMS.prefix)
    assert "cloned" not in server.refusals()
