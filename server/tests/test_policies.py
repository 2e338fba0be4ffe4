"""Every algorithm is a setting, and a running city moves from one set to another."""

import json
import shutil
from contextlib import closing
from itertools import count

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import utils
from msgspec import structs

import pqcity_crypto as crypto
from pqcity.server import server as commands
from pqcity.verify import verify as verify_command
from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.compact import Form
from pqcity_core.protocol.enrolment import Hello
from pqcity_core.protocol.frames import Reason, Type, decode, encode, join, split
from pqcity_core.protocol.keys import SecretKey, Signer
from pqcity_core.protocol.proof import verify
from pqcity_core.protocol.receipt import hinted_reason
from pqcity_core.protocol.roots import Root
from pqcity_core.protocol.sync import Terms, read_sync, seal_terms
from pqcity_core.protocol.token import invite_id
from pqcity_node.upkeep.enrol import enrol
from pqcity_node.uplink import identities
from pqcity_node.uplink.settings_exchange import Held
from pqcity_server import config, install
from pqcity_server.config.policies import POLICIES
from pqcity_server.control import registry, roots
from pqcity_server.evidence.audit import Audit
from pqcity_server.evidence.prove import prove
from pqcity_server.recovery.backup import backup
from pqcity_server.recovery.restore import restore
from support.simulator import Node, OldReleaseNode, Server, reading
from support.web import parts, web_app

IDS = count(1000)
OLD, LEVEL_5, HYBRID = (POLICIES[name]["signature"] for name in ("default", "level-5", "hybrid"))
LEVEL_5_LINES = 'kem = "ML-KEM-1024"\nsignature = "ML-DSA-87"\nallow = ["ML-KEM-1024", "ML-DSA-87"]'
P384_ORDER = int("ff" * 24 + "c7634d81f4372ddf581a0db248b0a77aecec196accc52973", 16)


def run(folder, *words):
    done = CliRunner().invoke(commands, [*map(str, words), "--dir", folder], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done


def progress(server):
    server.upkeep()
    listed = json.loads(run(server.folder, "policy", "--json").stdout)["nodes"]
    return {each["node"]: each["waiting"] for each in listed}


def inventory(server):
    bill = json.loads(run(server.folder, "inventory").stdout)
    return {each["name"] for each in bill["components"] if each["type"] == "cryptographic-asset"}


def deliver(*nodes):
    """Each stores one more reading, and takes up whatever its receipt tells it of."""
    for node in nodes:
        node.capture(reading(id := next(IDS)))
        node.drain()
        node.settle()
        node.now += 600
        assert str(id) in node.server.values()


def held(node):
    known = node.credentials
    return known.membership.root.key.algorithm, known.identity.public.algorithm


def old_release(server, name, **settings):
    node = server.enrol(name)
    node.outbox.close()
    return OldReleaseNode(server, node.folder, **settings)


def upgraded(node):
    node.outbox.close()
    return Node(node.server, node.folder, mode=node.config.mode)


def all_proves(server):
    assert not list(Audit(server.folder).findings())
    first, *_, last = server.authority.roots.fingerprints
    ends = server.db.rows("SELECT min(id), max(id) FROM readings GROUP BY node")
    for id in {id for both in ends for id in both}:
        proof = prove(server.folder, id)
        assert verify(proof, first).readings == verify(proof, last).readings != []


def newest(server):
    return server.db.value("SELECT max(id) FROM readings")


def root_secrets(server):
    return len(list(server.folder.glob("keys/root-*")))


def new_key(algorithm):
    return SecretKey.generate(crypto.signature(algorithm))


@pytest.mark.parametrize("policy", ["level-5", "hybrid"])
def test_a_new_city_uses_nothing_outside_its_policy(tmp_path, policy):
    run(tmp_path / "server", "init", "--policy", policy)
    kem, signature = POLICIES[policy]["allow"]
    with closing(Server(tmp_path)) as server:
        deliver(node := server.enrol("pi"))
        assert held(node) == (signature, signature)
        assert set(server.db.rows("SELECT algorithm FROM server_key")) == {(kem,), (signature,)}
        fixed = {"AES-256-GCM", "SHA-256", "SHA-512", "SHAKE256", "HKDF-SHA-512", "HMAC-SHA-256"}
        parts = {*crypto.PARTS.get(kem, ()), *crypto.PARTS.get(signature, ())}
        assert inventory(server) == {kem, signature} | fixed | parts
        assert not server.refusals() and "policy" not in server.troubles()


def test_install_writes_a_policy_and_changes_no_other_citys(tmp_path):
    assert install.init(tmp_path / "server", "127.0.0.1", "level-5")
    assert roots.load_chain(tmp_path / "server")[-1].key.algorithm == LEVEL_5
    assert install.init(tmp_path / "server", "127.0.0.1", "level-5") is None
    with pytest.raises(PqcityError, match="rotate --policy hybrid"):
        install.init(tmp_path / "server", "127.0.0.1", "hybrid")


def test_a_city_with_no_nodes_keeps_no_old_root(server):
    server.stop()
    run(server.folder, "rotate", "--policy", "hybrid")
    assert root_secrets(server) == 1 and OLD not in inventory(server)


def test_a_policy_that_a_node_section_contradicts_changes_nothing(server):
    deliver(node := server.enrol("pi"))
    file = server.folder / "server.toml"
    plain = file.read_text()
    file.write_text(swapped := plain + '[[node]]\nmatch = "p*"\nkem = "ML-KEM-1024"\n')
    with pytest.raises(PqcityError, match=r"for p\* in server.toml names ML-KEM-1024, which the"):
        run(server.folder, "rotate", "--policy", "hybrid")
    assert file.read_text() == swapped and len(roots.load_chain(server.folder)) == 1
    run(server.folder, "rotate", "--policy", "level-5")
    server.upkeep()
    deliver(node)
    assert progress(server) == {"pi": None}


def test_a_move_by_hand_names_the_node_section_that_holds_it_up(server):
    deliver(server.enrol("pi"))
    server.configure(LEVEL_5_LINES + '\nnode = [{ match = "pi", signature = "ML-DSA-44" }]')
    assert "[[node]] for pi in server.toml names ML-DSA-44" in server.troubles()["policy"]


def test_nobody_is_told_to_rotate_while_a_rotation_runs(server):
    with roots.lock(server.folder):
        server.configure(LEVEL_5_LINES)
        assert "policy" not in server.troubles()
    server.upkeep()
    assert "rotate --root" in server.troubles()["policy"]


def test_a_default_outside_a_strict_allow_names_the_key_to_set(tmp_path):
    with pytest.raises(PqcityError, match="set `signature` to one that is"):
        config.check(b'allow = ["X-Wing", "ML-DSA-87"]', tmp_path)


def test_the_inventory_names_the_kem_of_enrolment(server):
    deliver(server.enrol("pi", kem="ML-KEM-768"))
    assert {"X-Wing", "X25519", "SHA3-256"} < inventory(server)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('root_signature = "Ed25519"\nallow = ["standard", "Ed25519"]', "which is classical"),
        ('identity_signature = "ML-KEM-768"', "not a signature"),
        ('enrolment_kem = "ML-KEM-768"\nallow = ["X-Wing", "ML-DSA-65"]', "not under `allow`"),
    ],
)
def test_a_setting_that_will_not_do_is_a_mistake(line, complaint, tmp_path):
    with pytest.raises(PqcityError, match=complaint):
        config.check(line.encode(), tmp_path)


def test_an_allow_with_nothing_sound_is_a_trouble_and_lowers_nothing(server):
    server.configure('kem = "X25519"\nsignature = "Ed25519"\nallow = ["X25519", "Ed25519"]')
    server.rotate(root=True)
    assert held(server.enrol("pi")) == (OLD, OLD)
    assert "no sound kem" in server.troubles()["policy"]


def test_an_upgraded_city_with_a_strict_allow_goes_on_and_is_told(server):
    lineage = structs.replace(roots.load_lineage(server.folder), follows_allow=False)
    files.save(roots.lineage_path(server.folder), lineage)
    old = old_release(server, "old")
    server.configure(LEVEL_5_LINES)
    deliver(old)
    cause = server.troubles()["policy"]
    assert all(words in cause for words in ("The root is ML-DSA-65", "X-Wing", "Some nodes"))
    assert "rotate --root" in run(server.folder, "inventory").stderr

    def old_hello():
        (token,) = registry.invite(server.folder, ["late"])
        invite = invite_id(token.secret)
        return server.exchange(join(Type.HELLO, encode(Hello(invite, token.root, bytes(16)))))

    assert old_hello().startswith(Type.WELCOME.prefix)
    server.rotate(root=True)
    assert hinted_reason(old_hello()) is Reason.UNKNOWN_VERSION
    deliver(old, upgraded_later := server.enrol("new"))
    deliver(upgraded(old))
    assert held(upgraded_later) == (LEVEL_5, LEVEL_5) and "policy" not in server.troubles()


def test_whoever_edits_a_hello_cannot_choose_the_kem(server, tmp_path):
    server.configure('enrolment_kem = "ML-KEM-1024"')

    def strips(frame):
        assert frame.startswith(Type.HELLO.prefix), "the token's secret was sent"
        hello = decode(split(frame, Type.HELLO, 1)[0], Hello)
        return server.exchange(join(Type.HELLO, encode(structs.replace(hello, takes_any=False))))

    with pytest.raises(PqcityError, match="Check the address and the network"):
        enrol(tmp_path / "pi", *registry.invite(server.folder, ["pi"]), strips)


def test_a_nodes_allow_binds_its_enrolment_and_the_token_stays_good(server, tmp_path):
    (token,), folder = registry.invite(server.folder, ["pi"]), tmp_path / "pi"
    files.write(folder / "node.toml", b'allow = ["ML-KEM-1024", "ML-DSA-87"]')
    with pytest.raises(PqcityError, match="enrols nodes with X-Wing"):
        enrol(folder, token, server.exchange)
    server.rotate(policy="level-5")
    assert enrol(folder, token, server.exchange).root.key.algorithm == LEVEL_5


@pytest.mark.parametrize("lost", ["enrol", "enrolled"])
def test_an_enrolment_that_was_cut_short_is_finished_after_a_move(server, tmp_path, lost):
    def loses(frame):
        if frame.startswith(Type.HELLO.prefix):
            return server.exchange(frame)
        if lost == "enrolled":
            server.exchange(frame)
        raise TimeoutError

    (token,) = registry.invite(server.folder, ["pi"])
    with pytest.raises(TimeoutError):
        enrol(tmp_path / "pi", token, loses)
    server.rotate(policy="hybrid")
    enrol(tmp_path / "pi", token, server.exchange)
    deliver(node := Node(server, tmp_path / "pi"))
    assert held(node) == (HYBRID, HYBRID) and progress(server) == {"pi": None}


@pytest.mark.parametrize(("policy", "mode"), [("level-5", "message"), ("hybrid", "channel")])
def test_a_city_moves_and_strands_nobody(server, policy, mode):
    (kem, signature), first = POLICIES[policy]["allow"], server.authority.roots.fingerprints[0]
    live, away = server.enrol("live", mode=mode), server.enrol("away", mode=mode)
    strict = server.enrol("strict", mode=mode, allow=("X-Wing", OLD))
    old = old_release(server, "old", mode=mode)
    deliver(live, away, strict, old)
    early = prove(server.folder, server.db.value("SELECT min(id) FROM readings"))
    passwords = server.authority.passwords()

    assert "yet to follow: 4." in run(server.folder, "rotate", "--policy", policy).stdout
    server.upkeep()
    deliver(live, strict, old)
    waiting = progress(server)
    assert waiting["live"] is None and "not synced" in waiting["away"]
    assert "upgrade it" in waiting["old"] and "node.toml" in waiting["strict"]
    (shown,) = parts(web_app(server).test_client(), "/algorithms", "section", "policy")
    assert "1 of 4 nodes has followed." in shown and "1 waiting away It has not synced" in shown
    assert "1 waiting old Its release cannot follow: upgrade it." in shown
    assert (held(live), held(old), held(strict)) == ((signature,) * 2, (OLD,) * 2, (OLD,) * 2)
    assert OLD in inventory(server) and "Some nodes" in server.troubles()["policy"]
    for _ in range(3):  # the old root rotates too, beyond the keys that the chain holds
        server.rotate(root=True, erase_now=True)
        deliver(old)
    deliver(old)
    assert root_secrets(server) == 2 and verify(prove(server.folder, newest(server)), first)

    strict.session.configure(structs.replace(strict.config, allow=("standard",)))
    deliver(away, strict, old := upgraded(old))
    assert not any(progress(server).values()) and root_secrets(server) == 1
    assert {held(node) for node in (live, away, strict, old)} == {(signature, signature)}
    assert set(server.db.rows("SELECT kem, signature FROM nodes")) == {(kem, signature)}
    assert not {OLD, "X-Wing"} & inventory(server) and "policy" not in server.troubles()
    assert not any(Reason(reason).suspicious for reason in server.refusals())
    assert server.authority.passwords() == passwords and verify(early, first).node == "live"
    all_proves(server)


def test_nodes_catch_up_from_any_of_several_moves(server):
    away, old, mover = server.enrol("away"), old_release(server, "old"), server.enrol("mover")
    stays = server.enrol("stays", allow=("X-Wing", OLD, "ML-KEM-1024", LEVEL_5))
    for policy in ("level-5", "hybrid", "default", "hybrid"):
        server.rotate(policy=policy)
        deliver(mover, old, stays)
        assert held(mover) == (POLICIES[policy]["signature"],) * 2
    assert (held(old), held(stays)) == ((OLD, OLD), (OLD, OLD))
    server.revoke("stays")
    deliver(away, upgraded(old))
    assert not any(progress(server).values()) and root_secrets(server) == 1
    all_proves(server)


def test_an_identity_that_is_not_derived_from_a_seed(server):
    deliver(node := server.enrol("pi"))
    server.configure('identity_signature = "SLH-DSA-SHA2-128f"')
    deliver(node)
    node.restart()
    deliver(node)
    assert held(node) == (OLD, "SLH-DSA-SHA2-128f") and progress(server) == {"pi": None}


def test_a_pair_is_spared_only_until_its_node_has_followed(server):
    node, _ = server.enrol("pi", kem="ML-KEM-768"), server.enrol("away")
    server.rotate(policy="level-5")
    deliver(node)
    assert "keeps ML-KEM-768" in progress(server)["pi"]
    node.session.configure(structs.replace(node.config, kem=None))
    deliver(node)
    node.session.configure(node.config)
    node.settle()
    assert "does not accept ML-KEM-768" in node.session.refusal


def test_no_server_moves_a_node_to_a_root_outside_its_allow(server):
    node = server.enrol("pi", allow=("X-Wing", OLD))
    server.rotate(policy="level-5")
    roots.close_branch(server.folder, server.authority.roots.lineage.branches[0])
    server.restart()
    node.settle()
    assert held(node) == (OLD, OLD) and "root is ML-DSA-87" in node.session.refusal


def test_a_policy_is_not_written_unless_the_root_can_rotate(server, tmp_path):
    safe = roots.hand_over_next(server.folder, tmp_path / "stick")
    toml = (server.folder / "server.toml").read_bytes()
    with pytest.raises(PqcityError, match="not on this machine"):
        server.rotate(policy="hybrid")
    assert (server.folder / "server.toml").read_bytes() == toml
    run(server.folder, "rotate", "--policy", "hybrid", "--next-root", safe)
    assert roots.load_chain(server.folder)[-1].key.algorithm == HYBRID


@pytest.mark.parametrize("saves", [2, 3])
def test_a_rotation_that_is_cut_short_during_a_move_strands_nobody(server, monkeypatch, saves):
    old, save, done = old_release(server, "old"), files.save, []
    server.rotate(policy="hybrid")

    def fails(path, value):
        if len(done) == saves:
            raise OSError("a power cut")
        done.append(save(path, value))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="power cut"):
        patch.setattr(files, "save", fails)
        server.rotate(root=True)
    server.restart()
    deliver(old)
    server.rotate(root=True)
    deliver(old)
    deliver(upgraded(old))
    assert progress(server) == {"old": None}


@pytest.mark.parametrize("how", ["revoke", "replace"])
def test_a_card_that_is_revoked_gains_nothing_from_a_move(server, tmp_path, how):
    deliver(thief := server.enrol("pi"), server.enrol("away"))
    server.configure(f'identity_signature = "{HYBRID}"')
    if how == "revoke":
        server.revoke("pi")
    else:
        server.enrol("pi", tmp_path / "new card", replace=True)
    server.rotate(policy="hybrid")
    thief.credentials.take_identity(HYBRID, HYBRID, None)
    thief.restart()
    thief.capture(reading(1))
    thief.settle()
    assert thief.credentials.membership.revoked and server.count() == 2
    assert len(server.authority.ledger.cards["pi"][0].identities) == 1


def test_an_old_image_of_a_card_follows_and_a_revocation_reaches_both(server, tmp_path):
    deliver(node := server.enrol("pi"))
    shutil.copytree(node.folder, tmp_path / "image")
    for policy in ("level-5", "hybrid"):
        server.rotate(policy=policy)
        deliver(node)
    deliver(image := Node(server, tmp_path / "image"))
    assert image.credentials.identity.public == node.credentials.identity.public
    assert "cloned" not in server.refusals()
    server.revoke("pi")
    for card in (node, image):
        card.restart()
        card.settle()
        assert card.credentials.membership.revoked


@pytest.mark.parametrize("identity", [OLD, LEVEL_5])
def test_a_copy_that_moves_first_cannot_hide_the_card_that_it_leaves_behind(
    server, tmp_path, identity
):
    deliver(old := old_release(server, "pi"))
    shutil.copytree(old.folder, tmp_path / "copy")
    server.configure(f'root_signature = "{LEVEL_5}"\nidentity_signature = "{identity}"')
    server.rotate(root=True)
    deliver(Node(server, tmp_path / "copy"))
    server.upkeep()
    old.restart()
    old.settle()
    assert "another copy of its card" in server.db.value("SELECT refusal FROM nodes")
    assert "cloned" in server.refusals()


def test_a_node_on_an_old_root_takes_part_in_a_trial(server):
    deliver(node := server.enrol("pi", allow=("X-Wing", OLD), trial_mb_a_month=20))
    server.configure(f'root_signature = "{LEVEL_5}"')
    server.rotate(root=True)
    server.trial(["pi"], ("X-Wing", OLD), messages=2)
    deliver(node)
    assert server.db.rows("SELECT received, cause FROM trial_part") == [(2, None)]


def test_an_earlier_identity_can_neither_send_nor_hand_over(server, tmp_path, monkeypatch):
    """As for one who has broken the old algorithm, and so lacks the card's seed."""
    deliver(node := server.enrol("pi"))
    shutil.copytree(node.folder, tmp_path / "copy")
    server.rotate(policy="level-5")
    deliver(node)
    card = server.authority.ledger.cards["pi"][0]
    known = list(card.identities)
    monkeypatch.setattr(identities, "derived_identity", lambda _, name: new_key(name))
    for identity in (LEVEL_5, HYBRID):
        server.authority.config.identity_signature = identity
        thief = Node(server, tmp_path / "copy")
        thief.credentials.take_identity(identity, LEVEL_5, None)
        thief.capture(reading(1))
        thief.settle()
        thief.outbox.close()
        assert card.identities == known and server.count() == 2
    assert "cloned" in server.refusals()


@pytest.mark.parametrize("mode", ["message", "channel"])
def test_a_handover_ends_the_keys_and_channels_of_the_earlier_identity(server, tmp_path, mode):
    node = server.enrol("pi", mode=mode)
    shutil.copytree(node.folder, tmp_path / "copy")
    deliver(node, earlier := Node(server, tmp_path / "copy", mode=mode), earlier)
    earlier.capture(reading(1))
    frames = earlier.poll(flush=True)
    if mode == "channel":
        sync = earlier.session._new_sync(Held(), earlier.now, on_channel=True)
        frames.append(earlier.session.channel.seal(bytes([Form.SYNC]) + encode(sync))[0])
    server.configure(f'identity_signature = "{LEVEL_5}"')
    deliver(node)
    assert held(node) == (OLD, LEVEL_5)
    assert {hinted_reason(answer) for answer in server.handle(frames)} == {Reason.NOT_ALLOWED}
    server.restart()  # so that nothing is in memory
    assert all(map(hinted_reason, server.handle(frames))) and "1" not in server.values()
    assert not list(Audit(server.folder).findings())


def test_a_thief_of_the_server_leads_no_waiting_node_to_a_key_of_his_own(server, tmp_path):
    old, away = old_release(server, "old"), server.enrol("away")
    server.rotate(policy="level-5")
    deliver(old)
    safe = roots.hand_over_next(server.folder, tmp_path / "stick")
    stolen, own = server.authority.roots, Signer(new_key(LEVEL_5))
    (branch,) = stolen.lineage.branches
    assert not list(server.root.rglob(f"root-{branch.bridge.key.fingerprint[:8].hex()}*"))

    backup(server.folder, tmp_path / "backup")
    server.stop()
    restore(server.folder, tmp_path / "backup", after_theft=True)
    run(server.folder, "rotate", "--next-root", safe)
    server.restart()

    shutil.copytree(old.folder, tmp_path / "upgraded")
    victim = Node(server, tmp_path / "upgraded")
    trusted, (sync,) = victim.credentials.membership.root, victim.poll()
    terms = decode(split(server.exchange(sync), Type.TERMS, 2)[0], Terms)
    usurper, (old_root,) = Root.announce(own, own.public), stolen.branch_signers.values()
    for chain in (
        [branch.bridge, Root.announce(stolen.signer, own.public), usurper],
        [Root.bridge(old_root, usurper), usurper],
    ):
        forged = structs.replace(terms, roots=chain, successor=usurper.successor)
        victim.receive(seal_terms(forged, own))
        assert victim.credentials.membership.root == trusted

    deliver(old, away)
    for node in (old, away):
        assert node.credentials.membership.root.key.fingerprint not in stolen.branch_keys
        assert node.credentials.membership.root != stolen.current


@pytest.mark.parametrize(
    ("how", "mode"),
    [("empty folder", "message"), ("after theft", "channel"), ("snapshot", "channel")],
)
def test_a_server_that_goes_back_to_the_start_of_a_move_loses_nobody(server, tmp_path, how, mode):
    node, old = server.enrol("pi", mode=mode), old_release(server, "old", mode=mode)
    deliver(node, old, gone := server.enrol("gone"))
    server.rotate(policy="hybrid")
    backup(server.folder, tmp_path / "backup")
    shutil.copytree(server.folder, tmp_path / "snapshot")
    deliver(gone)
    server.revoke("gone")
    deliver(node, old)
    server.stop()
    if how in ("empty folder", "snapshot"):
        shutil.rmtree(server.folder)
    if how == "snapshot":
        shutil.copytree(tmp_path / "snapshot", server.folder)
    else:
        restore(server.folder, tmp_path / "backup", after_theft=how == "after theft")
    server.restart()
    deliver(node, old)
    assert progress(server).keys() == {"pi", "old"} and progress(server)["pi"] is None
    assert server.count("readings WHERE node != 'gone'") == 6 and held(node) == (HYBRID, HYBRID)
    gone.restart()
    for _ in range(2):  # the second try shows the server the identity that it has forgotten
        gone.now += 600
        gone.settle()
    assert gone.credentials.membership.revoked
    all_proves(server)


def test_a_backup_from_before_a_move_restores_into_its_folder(server, tmp_path):
    deliver(node := server.enrol("pi"), old := old_release(server, "old"))
    backup(server.folder, tmp_path / "backup")
    server.rotate(policy="hybrid")
    deliver(node, old)
    server.stop()
    restore(server.folder, tmp_path / "backup")
    server.restart()
    deliver(node, old)
    assert server.count() == 6
    all_proves(server)


def test_verify_names_what_a_proof_rests_on(server, tmp_path):
    deliver(server.enrol("pi"))
    server.rotate(policy="hybrid")
    proof = tmp_path / "proof"
    proof.write_bytes(prove(server.folder, server.db.value("SELECT id FROM readings")))
    first, *_, last = server.authority.roots.fingerprints
    for root, expected in ((first, [OLD, HYBRID]), (last, [HYBRID])):
        done = CliRunner().invoke(verify_command, [str(proof), "--root", root.hex()])
        assert json.loads(done.stdout)["algorithms"] == {
            "root": expected,
            "identity": [OLD],
            "signature": [OLD],
            "hash": ["SHA-256", "SHA-512"],
            "parts": ["ECDSA-P384", "ML-DSA-87", "SHA-384", "SHA-512"],
        }


def mauled(signature):
    """Another valid composite signature on the same message, made with no key."""
    cut = crypto.algorithm(LEVEL_5).output_bytes
    r, s = utils.decode_dss_signature(signature[cut:])
    return signature[:cut] + utils.encode_dss_signature(r, P384_ORDER - s)


def test_a_second_signature_on_the_same_frame_is_only_a_replay(server):
    server.rotate(policy="hybrid")
    node = server.enrol("pi")
    sync = read_sync(node.settle()[0])
    again = join(Type.SYNC, sync.body, mauled(sync.endorsement), mauled(sync.possession))
    assert hinted_reason(server.exchange(again)) is Reason.REPLAYED_SYNC

    node.capture(reading(1))
    (frame,) = node.poll()
    header, capsule, ciphertext, signature, trailer = split(frame, Type.MESSAGE, 5)
    answer = server.exchange(
        join(Type.MESSAGE, header, capsule, ciphertext, mauled(signature), trailer)
    )
    assert hinted_reason(answer) is Reason.BAD_CIPHERTEXT  # so the signature itself held
    node.receive(answer)
    assert node.outbox.backlog() == 1
    node.drain()
    assert server.count("versions") == 1
