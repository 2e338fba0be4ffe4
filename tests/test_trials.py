"""Trials between a real node and a real server, with no sockets."""

import os

import pytest
from msgspec import structs

from pqcity_core.errors import PqcityError
from pqcity_core.protocol import message, trial
from pqcity_core.protocol.batch import Codec
from pqcity_core.protocol.frames import Reason, Type, join, split
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_core.protocol.trial import Order, Pair
from pqcity_node.inputs.threads import SourceThreads
from pqcity_node.settings.reloading import Reloader
from pqcity_node.uplink import trial_cap
from pqcity_node.uplink.trials import Trials
from pqcity_server.control import trial_orders
from pqcity_server.evidence.audit import Audit
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from pqcity_server.store import trials
from support.simulator import reading

DAY = 86_400
DEFAULT, SMALL = ("X-Wing", "ML-DSA-65"), ("ML-KEM-768", "ML-DSA-44")
LARGE = "ML-KEM-1024", "ML-DSA-87"
TRIAL_FRAMES = [kind.prefix for kind in (Type.TRIAL_SYNC, Type.TRIAL_TERMS, Type.TRIAL_MESSAGE)]


def enrol(server, name="pi", **settings):
    node = server.enrol(name, **{"mode": None, "trial_mb_a_month": None} | settings)
    speak(node)
    return node


def speak(node):
    """A heartbeat, whose receipt brings any news. Returns all frames until the node is quiet."""
    node.sender.beat(b"{}")
    return node.settle()


def until(node, kind):
    """The node's first frame of this type, which is not delivered."""
    node.sender.beat(b"{}")
    while not (frames := node.poll())[0].startswith(kind.prefix):
        for frame in frames:
            node.receive(node.server.exchange(frame))
    return frames[0]


def counts(server):
    query = "SELECT kem, signature, count(*) FROM timings WHERE mode = 'trial' GROUP BY 1, 2"
    return {(kem, signature): count for kem, signature, count in server.db.rows(query)}


def causes(server, id):
    parts = trials.parts_of(server.db, id)
    assert not any(part.due for part in parts)
    return [part.cause for part in parts]


def swap(node, pair):
    node.config = structs.replace(node.config, kem=pair[0], signature=pair[1])
    node.session.configure(node.config)
    node.settle()
    speak(node)


def test_pairs_take_turns_and_leave_the_node_as_it_was(server):
    node = enrol(server)
    channel, batches = node.session.channel, server.count("batch")
    id = server.trial(["pi"], SMALL, LARGE, messages=6, payload_bytes=2000)
    speak(node)
    assert counts(server) == {SMALL: 6, LARGE: 6} and causes(server, id) == [None, None]
    order = server.db.rows("SELECT place FROM trial_message ORDER BY time")
    assert all(order[at] != order[at + 1] for at in range(0, 12, 2))
    for row in server.db.rows("SELECT * FROM timings WHERE mode = 'trial'"):
        readings, payload, wire, *steps = row[9:20]
        assert (readings, payload) == (0, 2000) and min(steps) > 0
        assert 0 < wire - payload - Pair(*row[4:6]).overhead < trial.FIELD_BYTES
    assert node.session.channel is channel and server.count("batch") == batches + 1
    assert server.db.row("SELECT kem, signature FROM nodes") == DEFAULT
    assert (server.count(), server.count("signing_key"), server.refusals()) == (0, 1, {})
    assert not list(Audit(server.folder).findings())


def test_a_kem_key_may_take_several_pieces(server, monkeypatch):
    for module in ("core.protocol.trial", "node.uplink.trials", "server.control.trials"):
        monkeypatch.setattr(f"pqcity_{module}.KEY_PIECE_BYTES", 500)
    node = enrol(server)
    server.trial(["pi"], LARGE)
    assert sum(frame.startswith(Type.TRIAL_SYNC.prefix) for frame in speak(node)) == 4
    assert counts(server) == {LARGE: 3}


def test_telemetry_goes_first(server):
    node = enrol(server)
    server.trial(["pi"], SMALL)
    first = until(node, Type.TRIAL_MESSAGE)
    node.capture(reading(1))
    (batch,) = node.poll()
    node.receive(server.exchange(first))
    assert batch[:2] not in TRIAL_FRAMES and not node.poll()
    node.receive(server.exchange(batch))
    node.settle()
    assert counts(server) == {SMALL: 3} and server.count() == 1


def test_a_node_keeps_to_its_own_allow(server):
    node = enrol(server, allow=(*DEFAULT, *LARGE))
    id = server.trial(["pi"], SMALL, LARGE)
    speak(node)
    assert counts(server) == {LARGE: 3} and "`allow` in its node.toml" in causes(server, id)[0]
    assert not server.authority.kem_keys.current_id(SMALL[0])


def test_a_node_that_cannot_take_part_has_its_cause_and_hears_nothing(server):
    old = server.enrol("old")
    old.session.trial_bytes = lambda now: None
    server.enrol("new"), enrol(server, "gone"), server.revoke("gone"), server.upkeep()
    speak(old), speak(old)
    found = causes(server, server.trial(["old", "new", "gone"], SMALL))
    assert ["Upgrade" in found[0], "never run" in found[1], "revoked" in found[2]] == [True] * 3
    assert len(speak(old)) == 2


def test_a_node_that_is_off_is_given_up_and_not_bothered_later(server):
    node = enrol(server)
    id = server.trial(["pi"], SMALL)
    server.run_for(900)
    assert trials.parts_of(server.db, id)[0].due  # over HTTP, it may only be quiet
    server.run_for(200)
    assert "did not answer" in causes(server, id)[0]
    assert not [frame for frame in speak(node) if frame[:2] in TRIAL_FRAMES]


def test_a_quiet_node_on_mqtt_is_told_until_it_syncs(server):
    node, pushed = enrol(server), []
    server.ingest.upkeep.push = lambda name, frame: pushed.append(frame)
    server.trial(["pi"], SMALL)
    server.upkeep(), server.upkeep(), server.run_for(11)
    assert len(pushed) == 2
    node.receive(pushed[-1])
    node.step(), server.run_for(11), node.settle()
    assert counts(server) == {SMALL: 3} and len(pushed) == 2


def test_a_quiet_node_on_http_asks_for_news_for_a_while_after_a_start_and_a_trial(server):
    node = enrol(server)
    node.trials = Trials(node.credentials, node.sender, is_pushed_to=False)

    def frames_in(seconds):
        sent = 0
        for _ in range(seconds):
            node.now += 1
            sent += len(node.settle()) // 2
        return sent

    frames_in(60)
    server.trial(["pi"], SMALL)
    frames_in(35)
    assert counts(server) == {SMALL: 3}
    assert 10 < frames_in(2800) <= 18 and frames_in(2000) == 0


@pytest.mark.parametrize(("cap", "cause"), [(0.05, "leaves 0.05 MB"), (0, "takes no trials")])
def test_a_trial_past_the_cap_is_not_begun(server, cap, cause):
    node = enrol(server, trial_mb_a_month=cap)
    id = server.trial(["pi"], SMALL, messages=30)
    speak(node)
    assert not counts(server) and cause in causes(server, id)[0]


def test_a_trial_that_just_fits_the_cap_is_finished(server):
    pair = Pair(*LARGE)
    cost = trial.setup_cost(pair) + 10 * trial.message_cost(pair, 100)
    node = enrol(server, trial_mb_a_month=(cost + 1) / 1e6)
    server.trial(["pi"], LARGE, messages=10)
    speak(node)
    assert counts(server) == {LARGE: 10}


def test_a_server_that_ignores_the_cap_gains_nothing_by_restarts_or_dates(server, monkeypatch):
    monkeypatch.setattr("pqcity_server.control.trials._cost", lambda part: 0)
    node, spent = enrol(server, trial_mb_a_month=0.5), 0
    for year in range(5):
        server.trial(["pi"], SMALL, messages=30, payload_bytes=5000)
        node.clock_error, node.now = year * 365 * DAY, year * 1e6
        node.restart()
        node.session.trial_bytes = lambda now: 1
        spent += sum(len(frame) for frame in speak(node) if frame[:2] in TRIAL_FRAMES)
    assert 300_000 < spent <= 500_000


def test_the_cap_comes_back_as_the_node_runs_and_fails_closed(tmp_path, monkeypatch):
    def started(now=0):
        (cap := trial_cap.TrialCap(tmp_path)).tick(30, now)
        return cap

    cap = started()
    assert not list(tmp_path.iterdir())
    assert cap.spend(30_000_000) and not cap.spend(1) and started(9e9).left == 0
    cap.tick(30, DAY)
    assert cap.left == started().left == 1_000_000
    (tmp_path / trial_cap.FILE).write_text("{")
    assert started().left == 0
    (tmp_path / trial_cap.FILE).unlink()
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    assert not started().spend(1)


def test_a_trial_key_cannot_sign_a_reading(server):
    node = enrol(server)
    server.trial(["pi"], DEFAULT)
    frame = until(node, Type.TRIAL_MESSAGE)
    (part,) = node.trials._parts
    suite = node.session.suite._replace(signer=part.signer, codec=Codec("none"))
    batch = structs.replace(trial.filler(0, 1), source="test", records=[reading(1)])
    forged = message.seal(batch, suite, message.OPENS_COMPACT).frame
    assert hinted_reason(server.exchange(forged)) is Reason.UNKNOWN_SIGNER
    assert hinted_reason(server.exchange(Type.MESSAGE.prefix + frame[2:])) is Reason.UNKNOWN_SIGNER
    server.db.change(
        "INSERT INTO signing_key SELECT p.node, key_id, identity, 'ML-DSA-65', 0, sync, endorsement"
        " FROM trial_part p JOIN node n ON n.id = p.node"
    )
    assert hinted_reason(server.exchange(forged)) is Reason.UNKNOWN_SIGNER
    seen = server.db.value("SELECT last_seen FROM node")
    server.exchange(message.seal(batch, suite, kind=Type.TRIAL_MESSAGE).frame)
    server.exchange(frame)
    assert server.count() == 0 and server.db.value("SELECT last_seen FROM node") == seen
    assert counts(server) == {DEFAULT: 1}


def test_forged_replayed_and_revoked_frames_add_nothing(server):
    node, other = enrol(server), enrol(server, "other")
    server.trial(["pi"], SMALL)
    sync = until(node, Type.TRIAL_SYNC)
    body, _ = split(sync, Type.TRIAL_SYNC, 2)
    forged = trial.seal_trial_sync(trial.read_trial_sync(sync).claim, other.credentials.identity)
    assert hinted_reason(server.exchange(forged)) is Reason.BAD_SIGNATURE
    terms = server.exchange(sync)
    body, signature = split(terms, Type.TRIAL_TERMS, 2)
    node.receive(join(Type.TRIAL_TERMS, body, bytes(len(signature))))
    assert not node.poll() and hinted_reason(server.exchange(sync)) is Reason.REPLAYED_SYNC
    node.receive(terms)
    (first,) = node.poll()
    for _ in range(3):
        node.receive(server.exchange(first))
    server.revoke("pi")
    assert hinted_reason(server.exchange(node.poll()[0])) is Reason.REVOKED
    assert counts(server) == {SMALL: 1}


def test_an_order_that_the_server_never_made_makes_no_key(server):
    node = enrol(server)
    node.session.trial = Order(bytes(16), [Pair(*LARGE), Pair("no", "such")], 3, 10)
    node.settle()
    assert not counts(server) and not server.authority.kem_keys.current_id(LARGE[0])


@pytest.mark.parametrize("event", ["loss", "node", "server", "rotation", "restore"])
def test_a_trial_goes_on_after(server, event):
    node = enrol(server)
    id = server.trial(["pi"], SMALL, LARGE)
    backup(server.folder, server.root / "backup")
    server.exchange(until(node, Type.TRIAL_MESSAGE))
    if event == "node":
        node.restart()
    elif event == "rotation":
        server.rotate(root=True, erase_now=True)
    elif event != "loss":
        server.stop()
        if event == "restore":
            restore(server.folder, server.root / "backup", system=server.clocks.system)
        server.restart()
    for _ in range(8):
        node.settle()
        node.now += 60
    assert counts(server) == {SMALL: 3, LARGE: 3} and causes(server, id) == [None, None]
    assert not server.count("refusals WHERE suspicious = 1")


def test_trials_wait_their_turn_and_can_be_stopped(server):
    node = enrol(server)
    first, _ = server.trial(["pi"], SMALL), server.trial(["pi"], LARGE)
    node.receive(server.exchange(until(node, Type.TRIAL_MESSAGE)))
    trial_orders.stop(server.db, trials.parts_of(server.db, first))
    node.settle()
    assert counts(server) == {SMALL: 1, LARGE: 3}


def test_erasure_spares_trials_and_retention_removes_them(server):
    server.configure("retention_days = 2")
    node = enrol(server)
    node.capture(reading(1))
    server.trial(["pi"], SMALL)
    node.drain()
    assert server.erase("pi") == 1
    server.clocks.error = 365 * DAY
    server.upkeep()
    server.clocks.error = 0
    assert counts(server) == {SMALL: 3}
    server.run_for(3 * DAY)
    assert [server.count(table) for table in ("timings", "trial", "trial_part")] == [0, 0, 0]
    assert server.count("step_day") and not list(Audit(server.folder).findings())


def test_a_few_nodes_try_both_pairs_after_a_swap(server):
    for node in [enrol(server, f"pi-{number}") for number in range(5)]:
        swap(node, LARGE)
    assert counts(server) == {DEFAULT: 60, LARGE: 60}


def test_a_pair_that_the_server_has_ruled_out_is_not_tried_after_the_swap(server):
    node = enrol(server)
    server.configure('allow = ["X-Wing", "ML-DSA-87", "ML-KEM-1024", "standard"]')
    del server.authority.accepts["X-Wing"]
    swap(node, LARGE)
    assert counts(server) == {LARGE: 20}


def following(node):
    """Lets the node take up the server's settings."""
    parts = SourceThreads(node.folder, [], []), node.sender, node.outbox
    reloader = Reloader(node.credentials, lambda: node.config, list, *parts)
    for _ in range(4):
        speak(node)
        reloader.follow_server()


@pytest.mark.parametrize("section", ["", '[[node]]\nmatch = "*"\n'])
def test_a_swap_in_server_toml_is_tried_and_a_new_card_is_no_swap(server, section):
    path = server.folder / "server.toml"
    text, pair = path.read_text(), section + 'kem = "{}"\nsignature = "{}"\n'

    def choose(chosen):
        path.write_text(text + pair.format(*chosen) if section else pair.format(*chosen) + text)
        server.upkeep()

    choose(SMALL)
    for card in ("first", "second"):
        node = server.enrol("pi", server.root / card, True, mode=None, trial_mb_a_month=None)
        following(node)
        node.restart()
        following(node)
    assert server.db.row("SELECT kem, signature FROM nodes") == SMALL and not server.count("trial")
    choose(LARGE)
    following(node)
    assert counts(server) == {SMALL: 20, LARGE: 20}


@pytest.mark.parametrize(
    ("is_installed", "said"),
    [(True, r"accept X25519\. Name it under `allow`"), (False, "X25519 is not installed")],
)
def test_a_pair_that_the_server_refuses_has_its_own_cause(server, monkeypatch, is_installed, said):
    monkeypatch.setattr("pqcity_crypto.row.installed", lambda _: is_installed)
    plan = trial_orders.Plan([("X25519", "ML-DSA-65")], 1, 0)
    with pytest.raises(PqcityError, match=said):
        trial_orders.start(server.authority, server.db, [], plan)
