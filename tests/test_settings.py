"""Settings from server.toml, from the section to the node and back to `node_settings`.

The sources of these nodes are planned and never started, so no address here is ever called.
"""

import json
import logging
import os
from contextlib import closing

import pytest
from msgspec import structs

from pqcity_core.disk import files
from pqcity_core.errors import PqcityError
from pqcity_core.protocol.checkpoint import Range
from pqcity_core.protocol.frames import Reason, Refused, Type, decode, encode, split
from pqcity_core.protocol.limits import MAX_HEADER_BYTES, MAX_LEDGER_COPY_BYTES, MAX_SYNC_RANGES
from pqcity_core.protocol.settings import Settings, as_bits, open_settings
from pqcity_core.protocol.sync import Sync, Terms, Trouble, read_sync
from pqcity_node.inputs.threads import SourceThreads
from pqcity_node.settings import config
from pqcity_node.settings.merge import combine
from pqcity_node.settings.reloading import Reloader
from pqcity_node.upkeep import doctor, status
from pqcity_node.upkeep.heartbeats import Heartbeats
from pqcity_node.uplink.probe import Question
from pqcity_server.doctor import examine
from support.web import always_fresh, parts, web_app  # noqa: F401

SECRET = "correct-horse-battery"
SOURCE = f"""[[node.source]]
url = "https://sensors.example.org/v1.1"
username = "city"
password = "{SECRET}"
"""
APPLIED, PENDING = ("applied", None), ("pending", None)


def rewrite(path, text):
    edited = path.stat().st_mtime_ns + 1
    files.write(path, text.encode())
    os.utime(path, ns=(edited, edited))


def sections(server, keys=None, top="", match="north-*"):
    section = "" if keys is None else f'[[node]]\nmatch = "{match}"\n{keys}'
    rewrite(server.folder / "server.toml", f'host = "127.0.0.1"\n{top}\n{section}\n')
    server.upkeep()
    error = server.authority.config_error
    assert not error or "which `allow` rules out" in error


def state(server, name="north-1"):
    return tuple(server.db.row("SELECT settings, settings_error FROM nodes WHERE node = ?", name))


class Pi:
    """A simulated node that takes settings, as the service does."""

    def __init__(self, server, name="north-1", toml="", **how):
        self.node = server.enrol(name, **how)
        self.folder, self.frames = self.node.folder, []
        rewrite(self.folder / "node.toml", toml)
        self.restart()

    def restart(self):
        node, folder = self.node, self.folder
        node.config = config.load(folder)
        node.restart()
        self.sources = SourceThreads(folder, [], [])
        parts = self.sources, node.sender, node.outbox
        self.reloader = Reloader(node.credentials, lambda: config.load(folder), list, *parts)
        self.heartbeats = Heartbeats(folder, node.outbox, node.sender)

    @property
    def config(self):
        return self.node.sender.config

    def settle(self):
        for _ in range(70):  # the trial after a swap takes 42
            self.reloader.follow_file()
            self.reloader.follow_server()
            if self.node.session.suite:
                self.heartbeats.tick(self.node.now)
            if not (frames := self.node.step()):
                return self
            self.frames += frames
        raise AssertionError("it never stops talking")

    def exchange(self):
        """The least that a node sends."""
        self.node.sender.show_life()
        return self.settle()


def test_a_change_applies_with_the_next_exchange_and_lasts_through_a_restart(server, caplog):
    caplog.set_level(logging.DEBUG)
    north, south = Pi(server).settle(), Pi(server, "south-1").settle()
    sections(server, f'kem = "ML-KEM-1024"\nmode = "message"\nflush_interval = 0\n{SOURCE}')
    assert (state(server), state(server, "south-1")) == (PENDING, (None, None))
    north.exchange(), south.exchange()
    assert state(server) == APPLIED and north.config.source[0].password == SECRET
    assert server.db.rows("SELECT kem FROM nodes ORDER BY node") == [("ML-KEM-1024",), ("X-Wing",)]

    since = server.db.value("SELECT since FROM node_settings")
    server.restart(), north.restart()
    assert (north.node.session.mode, north.sources.names) == ("message", {"sensors.example.org"})
    north.settle()
    assert server.db.rows("SELECT state, since FROM node_settings") == [("applied", since)]

    (path,) = north.folder.glob("keys/settings-*")
    assert path.stat().st_mode & 0o777 == 0o600
    shown = [caplog.text, *status.lines(status.report(north.folder)), repr(north.reloader.in_force)]
    stored = [path.read_bytes() for path in server.folder.glob("data/*") if path.is_file()]
    assert not any(SECRET.encode() in data for data in north.frames + stored)
    assert SECRET not in "".join(shown)

    sections(server)
    north.exchange()
    assert (north.config, state(server)) == (config.NodeConfig(), (None, None))
    assert not path.exists()


def test_the_row_follows_server_toml_while_the_node_is_away(server):
    sections(server, "batch_size = 7")
    pi = Pi(server)
    server.upkeep()
    assert state(server) == PENDING
    pi.settle()
    for keys, expected in [
        ("batch_size = 8", PENDING),
        ("batch_size = 7\nlabel = 'Market'", APPLIED),
        ("label = 'Market'", PENDING),
        (None, (None, None)),
        ("batch_size = 9", PENDING),
    ]:
        sections(server, keys)
        assert state(server) == expected
    pi.restart()
    assert (pi.settle().config.batch_size, state(server)) == (9, APPLIED)


def test_over_a_broker_an_idle_node_is_told_at_once(server):
    pi = Pi(server).settle()
    server.ingest.upkeep.push = lambda name, frame: pi.node.receive(frame)
    for size in range(1, 8):  # more than hints alone may prompt
        sections(server, f"batch_size = {size}")
        assert (pi.settle().config.batch_size, state(server)) == (size, APPLIED)


@pytest.mark.usefixtures("always_fresh")
def test_the_list_and_its_search_show_what_became_of_the_settings(server):
    def found(query):
        return [row.split()[0] for row in parts(client, f"/nodes?sort=name&{query}", id="node-")]

    client = web_app(server).test_client()
    own = "batch_size = 100\nheartbeat_interval = 60"  # the second is what the server wants too
    plain, wilful = Pi(server).settle(), Pi(server, "north-2", toml=own).settle()
    Pi(server, "north-3").settle(), Pi(server, "south-1").settle()
    sections(server, "batch_size = 7\nheartbeat_interval = 60")
    assert found("q=pending") == ["north-1", "north-2", "north-3"]
    plain.exchange(), wilful.exchange()
    assert found("q=settings applied") == ["north-1", "north-2"]
    assert found("q=settings pending") == found("show=settings:pending") == ["north-3"]
    assert found("q=overrides batch_size") == found("show=settings:overridden") == ["north-2"]
    assert parts(client, "/nodes/north-2", "p", "state")[0].endswith("overrides batch_size")

    rewrite(wilful.folder / "node.toml", "")
    wilful.settle()
    assert found("q=overrides") == []


def test_node_toml_wins_and_both_kinds_of_source_run(server):
    own = 'batch_size = 100\n[[source]]\ntype = "w1"\n[[source]]\nname = "air"\nurl = "a.json"'
    theirs = "[[node.source]]\nname = 'air'\nurl = 'https://b.example'"
    sections(server, f"batch_size = 7\nheartbeat_interval = 60\n{SOURCE}{theirs}")
    pi = Pi(server, toml=own).settle()
    assert [" ".join(line.split()) for line in status.lines(status.report(pi.folder))][2:7] == [
        "setting batch_size = 100, from node.toml",
        "setting heartbeat_interval = 60, from the server",
        "setting source = w1, from node.toml",
        "setting source = air, from node.toml",
        "setting source = sensors.example.org, from the server",
    ]
    assert state(server) == APPLIED and pi.config.source[1].url == "a.json"


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ('kem = "X25519"', "below this node's floor"),
        ('signature = "ML-DSA-87"', "[[node]] in server.toml names ML-DSA-87, which `allow`"),
        (f"{SOURCE}pasword = '{SECRET}'", "Source 1: unknown key 'source.pasword'"),
        (SOURCE * 2, "Two sources are called"),
        (f"{SOURCE}filter = '{'x' * 256_000}'", "more than 256,000 bytes"),
    ],
    ids=["floor", "allow", "typo", "twice", "size"],
)
def test_refused_settings_leave_the_last_good_ones(server, keys, why):
    top = 'allow = ["X-Wing", "ML-DSA-65", "X25519"]'
    sections(server, "batch_size = 7", top)
    pi = Pi(server).settle()
    sections(server, f"batch_size = 8\n{keys}", top)
    for step in (pi.exchange, pi.restart, pi.settle):
        step()
        assert pi.config == config.NodeConfig(batch_size=7)
        assert state(server)[0] == "refused" and why in state(server)[1]
    assert SECRET not in state(server)[1] and not server.refusals()
    assert not any(why.encode() in frame for frame in pi.frames)


def test_node_toml_can_refuse_all_and_then_admit_them(server):
    sections(server, "batch_size = 7")
    pi = Pi(server).settle()
    for allowed, size, shown in (("false", 100, "refused"), ("true", 7, "applied")):
        rewrite(pi.folder / "node.toml", f"remote_settings = {allowed}")
        assert (pi.settle().config.batch_size, state(server)[0]) == (size, shown)


def test_a_pair_that_the_server_set_and_then_forbade_does_not_lock_the_node_out(server):
    keys = f'kem = "ML-KEM-1024"\n{SOURCE}'
    sections(server, keys)
    pi = Pi(server).settle()
    sections(server, keys, 'allow = ["X-Wing", "ML-DSA-65"]')
    pi.restart()
    assert pi.settle().node.session.suite.kem.algorithm == "X-Wing" and pi.config.source
    assert "[[node]] in server.toml names ML-KEM-1024" in state(server)[1]
    sections(server, keys)
    assert pi.exchange().node.session.suite.kem.algorithm == "ML-KEM-1024"
    assert state(server) == APPLIED


def test_a_pair_that_the_server_rules_out_is_blamed_on_server_toml(server):
    sections(server, 'kem = "ML-KEM-1024"', 'allow = ["X-Wing", "ML-DSA-65"]')
    cause = "The [[node]] for north-* in server.toml names ML-KEM-1024, which `allow` rules out"
    assert any(cause in each for each in server.troubles().values())
    finding = next(examine(server.folder))
    assert finding[0] == "FAIL" and cause in finding[2]
    assert "ML-KEM-1024" not in server.authority.accepts
    Pi(server).settle()
    server.run_for(60)
    (own,) = [t.cause for t in server.watch() if (t.node, t.kind) == ("north-1", "settings")]
    assert "which `allow` there rules out" in own and "It refused" not in own


def test_old_settings_cannot_be_replayed_or_read_on_another_channel(server):
    sections(server, "batch_size = 7")
    pi, other = Pi(server).settle(), Pi(server, "north-2").settle()
    recorded = [frame for frame in pi.frames if frame.startswith(Type.TERMS.prefix)]
    all_terms = [decode(split(frame, Type.TERMS, 2)[0], Terms) for frame in recorded]
    (sealed,) = [terms for terms in all_terms if terms.sealed_settings]
    assert json.loads(
        open_settings(sealed.sealed_settings, sealed, pi.node.session.channel.keys)
    ) == {"batch_size": 7}
    with pytest.raises(Refused):
        open_settings(sealed.sealed_settings, sealed, other.node.session.channel.keys)
    sections(server, "batch_size = 8")
    pi.exchange().node.session.prompt()
    assert pi.node.poll()  # a sync is open
    for frame in recorded:
        pi.node.receive(frame)
    assert pi.settle().config.batch_size == 8


def test_a_new_enrolment_drops_them_and_a_damaged_file_is_replaced(server):
    sections(server, SOURCE)
    pi = Pi(server).settle()
    (path,) = pi.folder.glob("keys/settings-*")
    path.write_bytes(b"\0" * 99)
    pi.restart()
    assert not pi.config.source and pi.settle().config.source
    pi = Pi(server, replace=True)
    server.upkeep()
    assert (pi.config.source, path.exists(), state(server)) == ([], False, PENDING)
    server.revoke("north-1")
    server.upkeep()
    assert state(server) == (None, None)


def test_the_largest_signed_sync_is_within_the_limit(server):
    sync = read_sync(server.enrol("n" * 63, device="d" * 100).poll()[0]).claim
    ranges = [Range(2**50, 2**32 - 1, 20_000)] * MAX_SYNC_RANGES
    largest = Sync(
        *(sync.node, sync.root, sync.nonce, sync.run, 2**50),
        structs.replace(sync.signing_key, algorithm="s" * 32),
        *("k" * 32, bytes(16), 2**21, sync.device, 2, 2**40, bytes(16), ranges, bytes(16), ""),
    )
    largest.overridden = as_bits(Settings.__struct_fields__)
    largest.ledger_copy = copy = bytes(MAX_LEDGER_COPY_BYTES)
    assert len(encode(largest)) <= len(sync.signing_key.data) + len(copy) + MAX_HEADER_BYTES


OAUTH = {"url": "https://a.example", "client_id": "a", "client_secret": "b"}
MODBUS = {"type": "modbus", "registers": [{"name": "a", "number": 1}]}


def judge(folder, source, **own):
    own = config.NodeConfig(**own)
    return combine(folder, "http://server.example", own, Settings(source=[source]), ()).config


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ({"type": "command", "command": ["true"]}, "runs a program"),
        ({"url": "keys/membership.json"}, "reads a file"),
        ({"type": "csv", "path": "node.toml"}, "reads a file"),
        ({"type": "w1", "path": "keys"}, "not the kernel's"),
        ({"url": "https://a.example", "ca_file": "node.toml"}, "is a file"),
        (MODBUS | {"url": "rtu:///dev/ttyUSB0"}, "serial port"),
        (MODBUS | {"url": "tcp://localhost."}, "the node itself"),
        ({"url": "http://127.1"}, "the node itself"),
        ({"url": "http://[::ffff:127.0.0.1]"}, "the node itself"),
        (OAUTH | {"token_url": "http://169.254.1.1/token"}, "link-local"),
        (OAUTH | {"token_url": "http://b.example\\@a.example"}, "not a plain"),
    ],
)
def test_what_a_server_may_not_set(tmp_path, source, why):
    with pytest.raises(PqcityError, match=why):
        judge(tmp_path, source)


def test_source_hosts_names_all_that_a_servers_source_may_call(tmp_path):
    hosts = {"source_hosts": ("*.City.example", "localhost")}
    for url in ("https://air.city.example/v1.1", "http://localhost:8080"):
        assert judge(tmp_path, {"url": url, "interval": 0.001}, **hosts).source[0].interval == 1
    with pytest.raises(PqcityError, match="not under `source_hosts`"):
        judge(tmp_path, {"url": "https://city.example.net"}, **hosts)


def test_a_refused_pair_is_on_record_until_a_sync_is_granted(server):
    pi, query = Pi(server, toml='kem = "X25519"').settle(), "SELECT refusal, refused_at FROM nodes"
    why, when = server.db.row(query)
    assert "X25519 is not under `allow`" in why and when
    rewrite(pi.folder / "node.toml", "")
    pi.settle()
    server.exchange(Question(pi.node.credentials).frame())  # the doctor's
    assert tuple(server.db.row(query)) == (None, None)
    server.exchange(Question(pi.node.credentials, Trouble.BROKEN_CONFIG).frame())  # held back
    assert "node.toml is broken" in server.db.row(query)[0]
    pi.exchange()
    assert tuple(server.db.row(query)) == (None, None)


def test_a_replaced_card_is_counted_and_puts_nothing_on_its_successors_record(server, tmp_path):
    question = Question(server.enrol("pi").credentials, Trouble.ACCOUNT_REFUSED)
    server.enrol("pi", tmp_path / "new", replace=True).settle()
    assert question.terms(server.exchange(question.frame())).refusal == Reason.REVOKED
    assert server.refusals() == {"revoked": 1} and not server.db.value("SELECT refusal FROM nodes")


def test_the_doctor_warns_of_a_low_default_and_an_advisory(server, monkeypatch):
    server.configure('kem = "X25519"\nallow = ["standard", "X25519"]')
    node = server.enrol("pi")

    class Direct:
        def __init__(self, credentials, settings):
            self.question = Question(credentials)

        def terms(self):
            return self.question.terms(server.exchange(self.question.frame()))

        def close(self):
            pass

    monkeypatch.setattr(doctor, "Probe", Direct)
    flawed = {"X-Wing": ["X-Wing has a flaw."]}
    monkeypatch.setattr(doctor.crypto, "advisories", lambda name, _: flawed.get(name, []))
    with closing(doctor.examine(node.folder, "node", list)) as findings:
        warned = {subject: text for verdict, subject, text in findings if verdict == "warn"}
    assert "X25519" in warned["pair"]
    assert warned["backend"] == "X-Wing has a flaw."
