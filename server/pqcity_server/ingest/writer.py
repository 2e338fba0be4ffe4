"""The second stage, on one thread: commits a group of opened frames, and has them answered.

No frame raises past `write`, and no receipt leaves before its commit is on disk.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import compress
from typing import NamedTuple

import msgspec

from pqcity_core.protocol.enrolment import Account
from pqcity_core.protocol.frames import Reason, Refused, Type, encode
from pqcity_core.protocol.opening import (
    Origin,
    SignOfLife,
    VerifiedBatch,
    VerifiedControl,
    VerifiedFetch,
    VerifiedSync,
    VerifiedTrialMessage,
    VerifiedTrialSync,
)
from pqcity_core.protocol.receipt import Outcome, Receipt
from pqcity_core.protocol.records import NODE_SOURCE, Kind, Status
from pqcity_core.rate import Bucket

from ..control import enrolment
from ..control.authority import Authority
from ..control.holders import Holders
from ..control.syncs import Syncs
from ..control.trials import Trials
from ..control.updates.serving import Pieces
from ..listen.inbox import Arrival
from ..store import Database, Unavailable, nodes, scope
from ..store.batches import Batches, Commit, Result, Written
from ..store.delivery import Delivery
from ..store.nodes import NodeRow
from ..store.refusals import Refusals, count_barred
from ..store.shapes import Outdated
from .opener import Opened, OpenedRun
from .replies import Answer, Replies

_OUTCOMES = {
    Result.STORED: Outcome.STORED,
    Result.DUPLICATE: Outcome.STORED,
    Result.UNMATCHED: Outcome.UNMATCHED,
}


class _Committed(NamedTuple):
    nodes: dict[str, NodeRow]
    written: Written  # with a result for each frame that held a sound batch


class Writer:
    def __init__(self, authority: Authority, db: Database, broker: Account | None) -> None:
        """`broker` is where nodes reach it, with no account filled in."""
        self._authority, self._db, self._broker = authority, db, broker
        self.batches, self.refusals = Batches(db), Refusals(db)
        self.replies = Replies(self.refusals, authority.clock.monotonic)
        self._holders = Holders(authority, db)
        self._syncs = Syncs(authority, db, self.refusals, self._holders)
        self.trials = Trials(authority, db, self.batches.names, self._syncs.admit)
        self._pieces = Pieces(authority, db)
        self._quotas: dict[tuple[str, float], Bucket] = {}
        self._erasures: str | None = None

    def write(self, opened: Iterable[Opened | OpenedRun]) -> None:
        group, runs, has_room = [], [], cache(lambda node: self._charge(node, 0))
        for each in opened:
            if isinstance(each, OpenedRun):
                if has_room(each.origin.node):
                    runs.append(each)
                else:
                    self._refuse([], [each], Refused(Reason.OVER_QUOTA))
                continue
            result = each.result
            if type(result) is VerifiedBatch and not has_room(result.origin.node):
                self.replies.refuse(each.arrival, Refused(Reason.OVER_QUOTA), result.origin.node)
            elif isinstance(result, VerifiedBatch | SignOfLife):
                group.append(each)
            elif isinstance(result, Exception):
                self.replies.refuse(each.arrival, result)
                # These lead back to the group, and would keep all of its frames in memory.
                result.__traceback__ = result.__context__ = result.__cause__ = None
            else:
                self._answer_control(each.arrival, result)
        if group or runs:
            self._commit(group, runs)

    def _answer_control(self, arrival: Arrival, verified: VerifiedControl | None) -> None:
        node = None
        try:
            if isinstance(verified, VerifiedSync):
                node = verified.sync.node
                answer = self._syncs.answer(verified)
            elif isinstance(verified, VerifiedFetch):
                node = verified.origin.node
                answer = self._pieces.answer(verified)
            elif isinstance(verified, VerifiedTrialSync):
                node = verified.signed.claim.node
                answer = self.trials.answer_sync(verified)
            elif isinstance(verified, VerifiedTrialMessage):
                node = verified.origin.node
                answer = self.trials.answer_message(verified, arrival.transport, len(arrival.frame))
            elif arrival.frame.startswith(Type.HELLO.prefix):
                answer = enrolment.welcome(self._authority, arrival.frame)
            else:
                answer = enrolment.admit(self._authority, self._db, self._broker, arrival.frame)
        except Exception as error:
            self.replies.refuse(arrival, error, node)
        else:
            arrival.reply(answer, 1)

    def _commit(self, group: list[Opened], runs: list[OpenedRun], *, again: bool = False) -> None:
        try:
            committed = self._store(group, runs)
        except Exception as error:
            self.batches.forget()
            frames = len(group) + sum(len(each.arrivals) for each in runs)
            if isinstance(error, Outdated) and not again:
                self._commit(group, runs, again=True)
            elif isinstance(error, Unavailable) or frames == 1:
                self._refuse(group, runs, error)
            else:  # so that one batch cannot hold up the others
                for each in group:
                    self._commit([each], [])
                for run in runs if group or len(runs) > 1 else runs[0].apart():
                    self._commit([], [run])
        else:
            self._answer(group, runs, committed)

    def _refuse(self, group: list[Opened], runs: list[OpenedRun], error: Exception) -> None:
        for each in group:
            self.replies.refuse(each.arrival, error, _origin(each).node)
        for run in runs:
            for arrival in run.arrivals:
                self.replies.refuse(arrival, error, run.origin.node)

    def _store(self, group: list[Opened], runs: list[OpenedRun]) -> _Committed:
        authority, db, clock = self._authority, self._db, self._authority.clock
        deliveries = [each.delivery for each in group if each.delivery]
        origins = {*map(_origin, group), *(each.origin for each in runs)}
        with db.transaction():
            if authority.has_gone_back(db):
                raise Unavailable("the database has gone back")  # upkeep takes a new store
            self._check_still_active(origins)
            self._holders.review()
            rows, now = nodes.lock(db, {origin.node for origin in origins}), clock.now()
            commit = Commit(
                rows,
                now,
                clock.stamp(),
                authority.config.device,
                authority.ledger.acceptance,
                authority.progress.read(),
            )
            deliveries = self._unerased(deliveries, runs)
            written = self.batches.write(deliveries, [each.run for each in runs], commit)
            results, stored, last_batch = written
            new = [d for d, r in zip(deliveries, results, strict=True) if r is Result.STORED]
            for name in {each.node for each in new if each.barred}:
                count_barred(db, name, sum(each.barred for each in new if each.node == name), now)
            heard = {each.node for each in new}
            heard |= {each.origin.node for each in compress(runs, stored)}
            for each in group:
                result = each.result
                if type(result) is VerifiedBatch and result.keep:  # even for a duplicate
                    place = *result.keep, result.origin.epoch, result.origin.kem_key
                    nodes.keep_frame(db, rows[result.origin.node].id, *place, each.arrival.frame)
                elif type(result) is SignOfLife:
                    node = rows[result.origin.node]
                    # A replayed opener brings an old channel back, with its signs not yet seen.
                    sign = node.id, result.channel, result.ticket.counter
                    if result.origin.epoch == node.epoch and nodes.is_new_sign(db, *sign):
                        heard.add(node.name)
            nodes.heard(db, [rows[name].id for name in heard], now)
            for name in {o.node for o in origins if o.epoch == rows[o.node].epoch}:
                if nodes.is_cloned(db, rows[name], rows[name].run, rows[name].epoch):
                    self.refusals.count(name, Reason.CLONED)
        if last_batch:
            authority.progress.committed(last_batch)
        return _Committed(rows, written)

    def _check_still_active(self, origins: Iterable[Origin]) -> None:
        """A card may have been revoked since its frame was opened, even by a frame of its group."""
        active = self._authority.ledger.active
        if any(active.get(origin.node) != origin.identity for origin in origins):
            raise Refused(Reason.REVOKED)

    def _unerased(self, deliveries: list[Delivery], runs: list[OpenedRun]) -> list[Delivery]:
        ledger = self._authority.ledger
        if not ledger.erased:
            return deliveries
        if any(each.origin.node in ledger.erased for each in runs):
            raise Refused(Reason.BUSY)  # opened before the erasure; the node will send it again
        if self._erasures != (count := self._db.setting("erasures")):
            self.batches.forget()
            self._erasures = count
        return [
            scope.withhold(d, ledger.erased[d.node], ledger.acceptance)
            if d.node in ledger.erased
            else d
            for d in deliveries
        ]

    def _answer(self, group: list[Opened], runs: list[OpenedRun], committed: _Committed) -> None:
        results, answers, stored = iter(committed.written.results), list[Answer](), Counter[str]()
        receipt_for = cache(lambda origin, outcome: self._receipt(origin, outcome, committed))
        for each in group:
            verified = each.result
            assert isinstance(verified, VerifiedBatch | SignOfLife)
            origin = verified.origin
            if isinstance(verified, SignOfLife):
                if not any(receipt := receipt_for(origin, Outcome.NEWS)):
                    each.arrival.reply(b"", 1)  # with no news, an answer is not worth its bytes
                    continue
            elif not verified.batch:
                self.refusals.count(origin.node, Reason.BAD_BATCH)
                receipt = receipt_for(origin, Outcome.REJECTED)
            else:
                receipt = receipt_for(origin, _OUTCOMES[result := next(results)])
                if result is Result.DUPLICATE:
                    self.refusals.count(origin.node, Reason.DUPLICATE)
                else:
                    stored[origin.node] += each.size
                    if verified.batch.source == NODE_SOURCE:
                        self._note_clock(verified)
                if verified.timed_receipt and verified.steps:
                    receipt = receipt._replace(extra=encode(verified.steps[4:]))
            answers.append((each.arrival, verified.ticket, receipt))
        self.replies.receipt(answers)
        for run, new in zip(runs, committed.written.stored, strict=True):
            if duplicates := len(run.arrivals) - len(new):
                self.refusals.count(run.origin.node, Reason.DUPLICATE, duplicates)
            stored[run.origin.node] += new.size
            self.replies.receipt_run(run, receipt_for(run.origin, Outcome.STORED))
        for node, size in stored.items():
            self._charge(node, size)

    def _receipt(self, origin: Origin, outcome: Outcome, committed: _Committed) -> Receipt:
        node = committed.nodes[origin.node]
        stale = node.terms != self._authority.terms(node.name, node.kem)
        stale |= self._holders.should_sync(node)
        return Receipt(outcome, stale or origin.epoch != node.epoch, node.checkpoint_request > 0)

    def _note_clock(self, verified: VerifiedBatch) -> None:
        assert verified.batch
        record = verified.batch.records[0]
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            if record.kind == Kind.STATUS:
                status = msgspec.json.decode(record.body, type=Status)
                if status.clock is not None and status.clock_synced is not False:
                    self._authority.clock.witness(verified.origin.node, status.clock)

    def _charge(self, node: str, size: int) -> bool:
        """A few bytes can unpack to a megabyte, so what a node stores is bounded. Only what was
        stored is charged, so replays use up nothing."""
        daily = self._authority.config.node_gb_a_day * 1e9
        if (node, daily) not in self._quotas:
            self._quotas[node, daily] = Bucket(daily, daily / 86400)
        return self._quotas[node, daily].take(self._authority.clock.monotonic(), size)


def _origin(opened: Opened) -> Origin:
    assert isinstance(opened.result, VerifiedBatch | SignOfLife)
    return opened.result.origin
