"""What the writing thread does between groups of frames."""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress

from pqcity_core.protocol.compact import seal_receipt
from pqcity_core.protocol.frames import Reason, Refused
from pqcity_core.protocol.receipt import Outcome, Receipt

from ..config import ServerConfig
from ..control import erasures, marks, moves, users
from ..control.addresses import AddressChanges
from ..control.authority import Authority
from ..control.clock import TOLERANCE
from ..control.events import CaughtUp, Enrolled, Erased, KemKeyErased, Marked, NewStore, Revoked
from ..control.examinations import Examinations
from ..control.kem import DAY
from ..control.known_keys import KnownKeys
from ..control.settings_states import SettingsStates
from ..control.sync_prompts import SyncPrompts
from ..control.syncs import SHOWN_SECONDS
from ..control.thresholds import ThresholdChanges
from ..control.updates.rollouts import Rollouts
from ..listen.inbox import Inbox
from ..store import Database, cursors, figures, nodes, reports, retention, trials
from ..store.history import History
from .writer import Writer

log = logging.getLogger(__name__)
STALLED_SECONDS = 30
REPORT_SECONDS = 3600  # between reports of a clock that is in doubt


class Upkeep:
    def __init__(
        self, authority: Authority, db: Database, known: KnownKeys, inbox: Inbox, writer: Writer
    ) -> None:
        self._authority, self._db, self._known = authority, db, known
        self._inbox, self._writer, self._history = inbox, writer, History(db)
        self._prompts = SyncPrompts(db)
        self._settings = SettingsStates(authority, db, self._prompts)
        self._thresholds = ThresholdChanges(authority, db, self._prompts)
        self._rollouts = Rollouts(authority, db, self._prompts)
        self._addresses = AddressChanges(authority, db, self._prompts)
        self._examinations = Examinations(authority, db, self._prompts)
        # With a broker: takes each active node's password; sends a frame to a node, unasked.
        self.on_fleet: Callable[[Mapping[str, str]], None] | None = None
        self.push: Callable[[str, bytes], None] | None = None
        self.on_tick: Callable[[], None] = lambda: None
        self._is_public_noted = False
        self._labelled: ServerConfig | None = None  # the settings that the tables follow
        self._followed = 0  # events of the ledger
        self._healthy_until, self._report_due = 0.0, 0.0
        self._reported: dict[str, str] = {}
        self._policy_seen: tuple[object, ...] = ()
        self._waiting: list[str] | None = None  # the keys that were reported to need a restart

    @property
    def healthy(self) -> bool:
        """A failed commit is a refusal, so upkeep too fails until the database takes writes."""
        return self._authority.clock.monotonic() < self._healthy_until

    def is_labelled(self) -> bool:
        """Whether the tables have the districts and public series of the settings in force."""
        held, wanted = self._labelled, self._authority.config
        return held is not None and (held.series, held.node) == (wanted.series, wanted.node)

    def run(self) -> None:
        """Each chore runs whether or not the others can."""
        self.on_tick()
        healthy = True
        for chore in (
            self._authority.refresh,
            self._check_store,
            self._watch_clock,
            self._age_keys,
            self._follow_ledger,
            self._update_tables,
            self._settings.follow,
            self._push_news,
            self._note_public,
            self._writer.trials.end_overdue,
            self._follow_policy,
            self._work_out_figures,
            self._thresholds.follow,
            self._rollouts.follow,
            self._addresses.follow,
            self._examinations.follow,
            self._expire,
        ):
            try:
                chore()
            except Exception as error:
                self._writer.replies.complain(error)
                healthy = False
        self._healthy_until = healthy * (self._authority.clock.monotonic() + STALLED_SECONDS)

    def _check_store(self) -> None:
        authority, db = self._authority, self._db
        if authority.has_gone_back(db):
            with db.transaction(alone=True):
                if authority.has_gone_back(db):  # else another worker has seen to it
                    log.warning(
                        "The database is an older copy. Nodes will send again what they kept."
                    )
                    authority.take_new_store(db)

    def _watch_clock(self) -> None:
        clock, days = self._authority.clock, self._authority.config.retention_days
        clock.tick(len(self._authority.ledger.active))
        if abs(doubt := clock.doubt) <= TOLERANCE:
            self._report_due = 0.0
            self._report("clock", "")
        elif clock.monotonic() >= self._report_due:
            self._report_due = clock.monotonic() + REPORT_SECONDS
            held = retention.older_than(self._db, clock.now() - days * DAY) if days else 0
            way = "ahead of" if doubt > 0 else "behind"
            trouble = (
                f"The clock is {abs(doubt) / DAY:,.1f} days {way} "
                "the time that this server has counted. Until nodes' clocks confirm it, keys and "
                "readings age only as the server runs."
            ) + f" Retention is holding back {held:,} readings." * bool(held)
            log.warning("%s", trouble)
            self._report("clock", trouble)

    def _age_keys(self) -> None:
        settings, keys = self._authority.config, self._authority.kem_keys
        keys.retire(settings.rotate_days)
        keys.erase(settings.grace_days)

    def _follow_ledger(self) -> None:
        authority, ledger = self._authority, self._authority.ledger
        new = ledger.events[self._followed :]
        erased = [event.key for event in new if isinstance(event, KemKeyErased)]
        is_new_store = any(isinstance(event, NewStore) and not event.node for event in new)
        caught_up = [event for event in new if isinstance(event, CaughtUp)]
        for each in caught_up:
            cause, now = each.summary, each.time
            reports.report(
                self._db, "snapshot", cause, now, subject=each.holder, lasts=SHOWN_SECONDS
            )
        # A start counts as a new store here.
        if (is_new_store or caught_up) and (obstacle := erasures.carry_out(self._db, ledger)[1]):
            log.warning("%s Run `pqcity server erase` again to finish.", obstacle)
        if erased or is_new_store or Erased in map(type, new):
            authority.kem_keys.forget_erased()
            self._known.forget()
            self._writer.batches.forget()
        if is_new_store:  # an older copy has the labels of its time
            self._writer.batches.names.label_again()
        if self.on_fleet and (not self._followed or {Enrolled, Revoked} & set(map(type, new))):
            self.on_fleet(authority.passwords())
        authority.mirror(self._db)
        if is_new_store or Marked in map(type, new):
            marks.follow(self._db, ledger, authority.config)
        nodes.forget_channels(self._db, erased)
        self._followed += len(new)

    def _update_tables(self) -> None:
        for node, count in self._inbox.dropped().items():
            self._writer.refusals.count(node, Reason.BUSY, count)
        self._writer.refusals.write(self._authority.clock.now())
        settings = self._authority.config
        self._writer.batches.names.label(settings, self._authority.clock.now())
        self._labelled = settings
        self._history.write(self._authority.clock.now())
        cursors.mirror(self._db, self._authority.config.forward)
        self._report("settings", self._authority.config_error or "")
        self._report_restart()

    def _note_public(self) -> None:
        if not self._is_public_noted and self._authority.config.has_public_series:
            users.note_public(self._authority.folder)
            self._is_public_noted = True

    def _report_restart(self) -> None:
        if self._waiting != (keys := self._authority.waiting_for_restart):
            named = ", ".join(f"`{key}`" for key in keys)
            cause = f"A change of {named} in server.toml waits for a restart of the server."
            reports.report(self._db, "restart", cause * bool(keys), self._authority.clock.now())
            self._waiting = keys

    def _follow_policy(self) -> None:
        authority = self._authority
        if self._policy_seen != (seen := (authority.roots, authority.config, self._followed)):
            if moves.root_is_being_replaced(authority):
                return
            moves.close_branches(authority, self._db)
            cause = " ".join(moves.shortfalls(authority))
            reports.report(self._db, "policy", cause, authority.clock.now())
            if cause and cause != self._reported.get("policy"):
                log.warning("%s", cause)
            self._policy_seen, self._reported["policy"] = seen, cause

    def _push_news(self) -> None:
        """Other transports carry it in their next answer."""
        if not self.push:
            return
        wants_checkpoint = set(nodes.take_checkpoint_requests(self._db))
        stale = {*self._prompts.channels_to_notify(), *self._writer.trials.channels_to_notify()}
        for id in wants_checkpoint | stale:
            with suppress(Refused):
                channel, origin = self._known.channel(id)
                news = Receipt(Outcome.NEWS, id in stale, id in wants_checkpoint)
                unique = memoryview(os.urandom(8)).cast("H")  # a node acts on each only once
                self.push(origin.node, seal_receipt(channel.receipt_key, news, unique))

    def _work_out_figures(self) -> None:
        figures.step(self._db)

    def _expire(self) -> None:
        authority = self._authority
        if days := authority.config.retention_days:
            retention.expire(
                self._db,
                authority.ledger.acceptance,
                authority.progress,
                lambda stamp: authority.clock.age(stamp) - days * DAY,
                authority.config.forward,
            )
            trials.expire(self._db, lambda stamp: authority.clock.age(stamp) > days * DAY)
        self._db.tidy()

    def _report(self, subject: str, trouble: str) -> None:
        if self._reported.get(subject) != trouble:
            self._db.note_task(subject, self._authority.clock.now(), not trouble, trouble)
            self._reported[subject] = trouble
