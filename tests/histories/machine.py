"""The state machine, and the rules that must always hold."""

import os
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    run_state_machine_as_test,
)

from pqcity_core.protocol.proof import verify
from pqcity_server.evidence.audit import Audit
from pqcity_server.evidence.prove import prove
from pqcity_server.store.database import IDS_A_BATCH
from support.sensorthings import Service
from support.simulator import Server

from .cards import MODES, OUTBOXES, Cards
from .erasures import Erasures
from .forwarding import Forwarding
from .model import DAY, HOUR, LOG, Keys, Results
from .network import Network
from .releases import Releases
from .remote import LOGGED, Remote
from .servers import RETENTION, Servers
from .sources import Sources

STEPS = 30
IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


class History(
    Sources, Network, Cards, Servers, Erasures, Forwarding, Releases, Remote, RuleBasedStateMachine
):
    finished = 0

    def __init__(self):
        super().__init__()
        self.stack, self.results, self.keys = ExitStack(), Results(), Keys()
        self.stored = set()  # the results in the store when it was last looked at
        self.row_ids = {}  # of the current ones among them
        self.counted = set()  # the ids of the readings that the roll-ups should count
        self.unordered = set()  # the ids of those whose latest version may not be current
        self.may_be_barred = set()  # results that an erasure may cover, and need not

    @initialize(mode=MODES, outbox=OUTBOXES, retention=st.booleans())
    def deploy(self, mode, outbox, retention):
        enter = self.stack.enter_context
        self.root = Path(enter(tempfile.TemporaryDirectory(dir=IN_MEMORY)))
        self.server, self.service = enter(closing(Server(self.root))), enter(Service())
        self.start_server(retention)
        self.start_forwarding()
        self.start_holder()
        self.start_network()
        self.start_releases()
        self.start_sources()
        self.start_cards(mode=mode, outbox=outbox)
        self.sense([0, 1])
        self.calm(beat=False)
        self.back_up()
        self.take_image()

    def took(self, results):
        new = set(results) - self.card.handed_over
        self.card.handed_over |= new
        self.unsynced |= new
        self.provable |= {result for result in new if self.results.id_of[result] < LOG}

    @invariant()
    def look(self):
        """Each reading is stored once, and goes only if it has truly aged or is erased."""
        db, results, now = self.server.db, self.results, self.server.clocks.true_time()
        rows = db.rows("SELECT CAST(observation_id AS INTEGER), value, standing, id FROM versions")
        stored = {int(row[1]) for row in rows}
        assert all(results.id_of.get(row[1]) == row[0] for row in rows), "a reading was made up"
        current = [row[0] for row in rows if row[2]]
        before, self.row_ids = self.row_ids, {row[1]: row[3] for row in rows if row[2]}
        kept = all(before.get(result, id) == id for result, id in self.row_ids.items())
        assert kept or self.imaged, "an id has changed"  # an old image sends corrections again
        assert len(current) == len(set(current)), "a reading is doubled"
        erased = {result for result in results.id_of if results.is_erased(result, self.keys)}
        assert not stored & erased, "an erased reading is back"
        for result in self.stored - stored - erased:
            assert self.retention and now - results.came[result] > RETENTION - HOUR, "gone early"
            results.expired.add(result)
        results.came = dict.fromkeys(stored, now) | results.came
        self.stored = stored
        self.counted = (self.counted | set(current)) - {results.id_of[r] for r in erased}
        in_hours = db.value("SELECT coalesce(sum(readings), 0) FROM hourly")
        assert in_hours == len(self.counted), "the roll-ups are off"
        received = db.value("SELECT coalesce(sum(received), 0) FROM trial_part")
        assert received == self.server.count("trial_message"), "a trial's count is off"

    def teardown(self):
        with self.stack:
            if hasattr(self, "card") and not sys.exception():  # or a step has failed
                self.all_comes_right()
                History.finished += 1

    def all_comes_right(self):
        """With true clocks, a good network, and a card that may speak."""
        if self.keys.active != self.card.name:
            self.new_card()
        self.server.clocks.error = self.node.clock_error = self.date_error = 0
        if self.server.count("watcher"):  # or silence would be judged by the date that it last saw
            self.server.watch()
        self.drain()
        for late in self.up:
            self.node.receive(self.exchange(*late))
        for _ in range(50):
            self.read_log()
            self.poll_service()
            if not self.node.outbox.backlog():
                break
            self.drain()
        self.nothing_is_lost()
        self.all_is_provable()
        self.no_secret_is_stored()
        self.settings_are_applied()
        self.policy_is_followed()
        self.a_move_is_followed()
        self.the_log_can_be_read()
        self.all_is_forwarded()
        self.release_is_taken()
        self.all_ages()

    def drain(self):
        """The backlog shrinks to nothing."""
        node, quiet = self.node, 0
        self.beat()
        for _ in range(500):
            for frame in (frames := self.poll(flush=True)):
                node.receive(self.exchange(self.card.name, frame))
            if not frames:
                done = node.sender.drained() and not node.sender.heartbeat_waits
                quiet = quiet + 1 if done else 0
                if quiet == 2:
                    return
                self.wait(120)
                self.look()
        raise AssertionError(f"stuck: {node.sender.hinted} {node.session.refusal}")

    def nothing_is_lost(self):
        results, current = self.results, self.server.values()
        due = {r for r in self.card.handed_over if not results.is_erased(r, self.keys)}
        missing = {
            id: result
            for id, result in results.latest(due - self.may_be_barred | self.stored).items()
            if current.get(str(id)) != result
            and id not in self.unordered
            and not any(results.id_of[gone] == id and gone >= result for gone in results.expired)
        }
        dropped = self.node.outbox.summary().lost if not self.card.keeps_all else 0
        assert not set(missing.values()) & self.stored, "an earlier version is current"
        assert len(missing) <= dropped, f"lost, and not counted: {missing}"

    def all_is_provable(self):
        server = self.server
        # A node that has kept none of what a snapshot lost cannot tell the server of it.
        excused = "missing" if self.snapshot_was_used and self.was_short_of_room else None
        findings = [str(f) for f in Audit(server.folder).findings() if f.what != excused]
        assert not findings, f"the audit fails: {findings}"
        query = "SELECT value, sequence FROM versions v JOIN batch b ON b.id = v.id / ?"
        for result, sequence in server.db.rows(f"{query} WHERE proved = 0", IDS_A_BATCH):
            # No checkpoint covers a batch that a full outbox dropped before its receipt came.
            dropped = not self.card.keeps_all and sequence not in self.receipted
            assert dropped or result not in self.provable, "left unproved"
        if id := server.db.value("SELECT min(id) FROM readings WHERE proved = 1"):
            verify(prove(server.folder, id), server.authority.roots.fingerprints[0])
        assert self.imaged or "cloned" not in server.refusals(), "an honest card is flagged"

    def no_secret_is_stored(self):
        held = b"".join(path.read_bytes() for path in self.server.folder.glob("data/*.db*"))
        assert LOGGED.encode() not in held, "a log is stored in the clear"
        events = self.server.authority.ledger.events
        assert not any(event.secret in held for event in events if hasattr(event, "secret"))

    def settings_are_applied(self):
        for _ in range(3):  # a heartbeat opens the channel on which they come
            self.drain()
        shown = self.server.db.row("SELECT kem, settings FROM nodes WHERE node = 'pi'")
        assert shown == ((self.keys.kem, "applied") if self.keys.kem else ("X-Wing", None))

    def policy_is_followed(self):
        authority, card = self.server.authority, self.node.credentials
        assert card.identity.public.algorithm == authority.config.identity_signature, "no handover"
        assert card.membership.root == authority.roots.current, "the node is on an old root"
        assert not authority.is_moving("pi"), "a node that has followed is still spared"

    def all_ages(self):
        """Whatever the clocks did, keys are rotated, and readings expire."""
        server, keys = self.server, set(self.server.authority.ledger.kem_keys)
        for days in (8, 8):
            self.wait(days * DAY)
        self.look()
        assert not server.count("trial_part WHERE due IS NOT NULL"), "a trial never ends"
        assert not keys & set(server.authority.ledger.kem_keys), "keys do not age"
        assert not (self.retention and self.stored), "retention has stalled"


def explore(number, histories, only=()):
    """With this seed, and `only` the steps named, if any are. Set PQCITY_SHRINK to have a failing
    history cut down, which is slow."""
    steps = {step.function.__name__: step.function for step in History.setup_state().rules}
    left_out = {name: step for name, step in steps.items() if only and name not in only}
    machine = type("History", (History,), left_out)
    how = settings(
        max_examples=histories,
        stateful_step_count=STEPS,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, Phase.shrink][: 1 + bool(os.environ.get("PQCITY_SHRINK"))],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(number)(lambda: machine()), settings=how)
