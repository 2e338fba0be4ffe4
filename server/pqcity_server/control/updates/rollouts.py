"""Carries out the plan between groups of frames, and gives each sync its offer.

All that a roll-out knows is in the tables, except how long a node has waited. That is counted by
the monotonic clock from when this worker first saw it so, which no date and no restart can shorten.
"""

import time

from msgspec import structs

from pqcity_core.protocol.update_report import FAILED, Stage, UpdateOffer, UpdateReport

from ...query.words import one_line
from ...store import Database, nodes, reports, updates
from ...store.nodes import NodeRow
from ...store.updates import Checkup, NodeUpdate, Place, State, Stop
from ..authority import Authority
from ..sync_prompts import SyncPrompts
from ..thresholds import LOOK_SECONDS, LOOK_SHARE
from .plan import Plan, make_plan
from .shelf import read_shelf

_KINDS = "rollout", "release"  # of trouble


def answer_report(
    authority: Authority, db: Database, node: NodeRow, identity: bytes, report: UpdateReport | None
) -> UpdateOffer | None:
    """Inside the transaction that grants a sync. A node switches only on an offer that answers
    the stage `ready`, so a stop holds from the moment at which it is stored."""
    _note_report(authority, db, node, identity, report)
    place = updates.place_of(db, node.name)
    if not (report and place.version and place.offered):
        return None
    if place.checkup == Checkup.ASKED:
        updates.set_places(db, {node.id: place._replace(checkup=Checkup.PASSED)})
    offer = UpdateOffer(place.version, place.offered, place.attempt)
    is_over = report.version == offer.version or (report.stage in FAILED and report.offer == offer)
    is_wanted = offer.version == authority.fleet_settings.wanted(node.name).release
    return offer if is_wanted and not is_over and offer.version not in updates.stops(db) else None


def _note_report(
    authority: Authority, db: Database, node: NodeRow, identity: bytes, report: UpdateReport | None
) -> None:
    card, last = updates.last_report(db, node.id)
    is_repeat = bool(report and last and (report.stage, report.offer) == (last.stage, last.offer))
    if report:
        earlier = last.reason if last and is_repeat else ""  # a signed sync gives none
        report = structs.replace(report, reason=one_line(report.reason) or earlier)
    if report == last and card in (None, identity):
        return
    updates.set_report(db, node.id, identity, report)
    if report and report.offer and report.stage == Stage.RETURNED:
        version, why = report.offer.version, Stop(node.name, report.reason)
        if is_repeat:
            updates.explain_stop(db, version, why)
        elif version in read_shelf(authority.folder):
            updates.stop(db, version, why)


class Rollouts:
    def __init__(self, authority: Authority, db: Database, prompts: SyncPrompts) -> None:
        self._authority, self._db, self._prompts = authority, db, prompts
        self._due = 0.0
        self._first_seen: dict[tuple[object, ...], float] = {}

    def follow(self) -> None:
        authority, db = self._authority, self._db
        if authority.clock.monotonic() < self._due:
            return
        began = time.thread_time()
        if any(section.version for section in authority.config.node) or updates.any_wanted(db):
            fleet, plan = self._plan()
            if _changes(fleet, plan) or plan.troubles != self._reported():
                with db.transaction(alone=True):  # so that two workers do not both give a turn
                    self._store(*self._plan())
        pause = max(LOOK_SECONDS, (time.thread_time() - began) / LOOK_SHARE)
        self._due = authority.clock.monotonic() + min(pause, 10 * LOOK_SECONDS)

    def _plan(self) -> tuple[list[NodeUpdate], Plan]:
        authority, now = self._authority, self._authority.clock.monotonic()
        seen: dict[tuple[object, ...], float] = {}

        def waited(node: NodeUpdate) -> float:
            place = node.place
            key = node.id, place.offered, place.turns, place.state == State.UPDATED
            seen[key] = self._first_seen.get(key, now)
            return now - seen[key]

        fleet, stops = updates.load(self._db), updates.stops(self._db)
        wanted, shelf = authority.fleet_settings.wanted, read_shelf(authority.folder)
        plan = make_plan(fleet, lambda name: wanted(name).release, shelf, stops, waited)
        self._first_seen = seen
        return fleet, plan

    def _store(self, fleet: list[NodeUpdate], plan: Plan) -> None:
        db, now, changes = self._db, self._authority.clock.now(), _changes(fleet, plan)
        updates.set_places(db, changes)
        stale = [n.id for n in fleet if n.id in changes and _should_sync(n.place, changes[n.id])]
        nodes.ask_to_sync(db, stale)
        self._prompts.add(stale)
        for kind, version in self._reported().keys() | plan.troubles.keys():
            reports.report(db, kind, plan.troubles.get((kind, version)), now, subject=version)

    def _reported(self) -> dict[tuple[str, str], str]:
        held = reports.current(self._db, self._authority.clock.now())
        return {(each.kind, each.subject): each.cause for each in held if each.kind in _KINDS}


def _changes(fleet: list[NodeUpdate], plan: Plan) -> dict[int, Place]:
    return {node.id: plan.places[node.id] for node in fleet if plan.places[node.id] != node.place}


def _should_sync(old: Place, new: Place) -> bool:
    """A node whose turn has ended learns of it with its next piece, unless it has them all."""
    if old.state == State.SWITCHING and (new.reason or not new.offered):
        return True
    has_new_turn = bool(new.offered) and (new.offered, new.turns) != (old.offered, old.turns)
    return has_new_turn or (new.checkup == Checkup.ASKED and old.checkup != Checkup.ASKED)
