"""Tells each node its series' `high` and `low`, so that it sends a crossing at once."""

import time

from pqcity_core.protocol.message import Keys
from pqcity_core.protocol.settings import seal_settings
from pqcity_core.protocol.sync import Sync, Terms
from pqcity_core.protocol.thresholds import write_thresholds

from ..query import thresholds
from ..store import Database, nodes
from .authority import Authority
from .sync_prompts import SyncPrompts

LOOK_SECONDS, LOOK_SHARE = 2, 0.01  # between looks; they take at most this share of the writer


def add_to(
    terms: Terms, authority: Authority, db: Database, node: int, sync: Sync, channel: Keys | None
) -> None:
    """For a grant."""
    if sync.thresholds is None:
        nodes.note_thresholds(db, node, None)
        return
    data = write_thresholds(thresholds.by_node(db, authority.clock.now(), node).get(sync.node, []))
    terms.thresholds = authority.fleet_settings.version_of(sync.node, data)
    nodes.note_thresholds(db, node, terms.thresholds)
    if channel and terms.thresholds not in (sync.thresholds, b""):
        terms.sealed_thresholds = seal_settings(data, terms, channel)


class ThresholdChanges:
    """Asks a node to sync when its series' limits have changed, or it has a new series with one."""

    def __init__(self, authority: Authority, db: Database, prompts: SyncPrompts) -> None:
        self._authority, self._db, self._prompts = authority, db, prompts
        self._due, self._any_told = 0.0, True

    def follow(self) -> None:
        authority, db = self._authority, self._db
        any_limit = any(
            rule.high is not None or rule.low is not None for rule in authority.config.series
        )
        if authority.clock.monotonic() < self._due or not (any_limit or self._any_told):
            return
        began, wanted = time.thread_time(), thresholds.by_node(db, authority.clock.now())
        version_of, told = authority.fleet_settings.version_of, nodes.thresholds_told(db)
        stale = [
            id
            for id, name, version in told
            if version != version_of(name, write_thresholds(wanted.get(name, [])))
        ]
        nodes.ask_to_sync(db, stale)
        self._prompts.add(stale)
        self._any_told = any_limit or any(version for _, _, version in told)
        pause = max(LOOK_SECONDS, (time.thread_time() - began) / LOOK_SHARE)
        self._due = authority.clock.monotonic() + pause
