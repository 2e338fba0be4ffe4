"""The state machine must fail when any one of these safeguards is taken out.

To find each fault in seconds, its histories are drawn from only the steps that bear on it.
"""

from types import SimpleNamespace

import pytest
from msgspec import UNSET, structs

from pqcity_core.disk import release_file
from pqcity_core.protocol import opening, release
from pqcity_node.inputs.base.files.follower import Follower
from pqcity_node.inputs.sensorthings import bookmark, cursor, feed, jsonlines
from pqcity_node.outbox import Outbox, room
from pqcity_node.upkeep.updater import Updater
from pqcity_node.upkeep.versions.layout import Layout
from pqcity_server.control import catch_up, clock, holders, ledger_copy, syncs
from pqcity_server.control.authority import Authority
from pqcity_server.ingest import upkeep, writer
from pqcity_server.publish.forward import refusals
from pqcity_server.recovery import restore
from pqcity_server.store import nodes, readings, retention, rollups, scope

from .machine import explore

pytestmark = [pytest.mark.optional, pytest.mark.timeout(600)]
_append, _change_scope = Outbox._append, cursor.change_scope
_withhold, _up_to = scope.withhold, scope.Scope.up_to


def nothing(*_):
    return None


def believe_the_date(self):
    self._ticked, self._count.elapsed = self.monotonic(), self.now()
    return self._count.elapsed


def stop_at_a_tear(self, text):
    for line in jsonlines._split(text, b"\n"):
        yield from self._read(line, ())
        if self.torn:
            return


def drop_any_batch(outbox_file, wanted, _):
    return room.drop(outbox_file, room.State.PENDING, wanted)


def start_afresh(place, config, scope, now):
    _change_scope(place, config, scope, now)
    cursor._start_at(place, config.start(now), now)


def name_by_all_rows(self, saved, first):
    return self.load() or self.begin(
        first, bookmark._digest(b"".join(i.record.body for i in first))
    )


def rank_as_captured(self, source, records, is_urgent):
    _append(self, source, records, is_urgent)
    self._before_sync = None


def bar_every_series(delivery, scopes, acceptance):
    wide = [structs.replace(each, erased_from=UNSET) for each in scopes]
    return _withhold(delivery, wide, acceptance)


def bar_up_to_the_end_asked_for(self, moment, stored_through):
    return _up_to(self, moment, stored_through) if self.until == scope.FAR else self


SKIPPED = SimpleNamespace(carry_out=lambda *_: (0, None), narrow=nothing)
REMOVED = {
    "counted time": [(clock.Clock, "_elapsed", believe_the_date)],
    "witnesses of the date": [(clock.Clock, "_is_confirmed", lambda *_: True)],
    "doubt of a service's date": [
        (feed.Feed, "_present", lambda self: self._client.now()),
        (cursor, "return_from_future", nothing),
    ],
    "reading past a tear": [(jsonlines.Lines, "read", stop_at_a_tear)],
    "sparing checkpoints": [(room, "_drop_waiting_readings", drop_any_batch)],
    "the place across an edit": [(cursor, "change_scope", start_afresh)],
    "the place across cards": [(Outbox, "delivered", lambda _: {})],
    "a log's name": [(bookmark.Bookmarks, "identify", name_by_all_rows)],
    "a rotated log's tail": [(Follower, "_visit_listed", lambda *_, final: None)],
    "an old image's rank": [(Outbox, "_append", rank_as_captured)],
    "repeats": [(readings, "_hash", lambda _: object())],
    "the roll-ups' memory": [(rollups, "note_expired", nothing)],
    "retention's memory": [(retention, "expired_among", lambda *_: set())],
    "revocation": [
        (opening, "_check_active", nothing),
        (writer.Writer, "_check_still_active", nothing),
    ],
    "noticing an older database": [
        (Authority, "has_gone_back", nothing),
        (syncs.Syncs, "_has_lost_batches", nothing),
    ],
    "noticing a snapshot": [(syncs.Syncs, "_has_lost_batches", nothing)],
    "proof of a second copy": [
        (nodes, "is_cloned", lambda db, node, run, epoch: epoch and node.run not in (None, run))
    ],
    "withholding what was erased": [(scope, "withhold", lambda delivery, *_: delivery)],
    "erasing again": [(module, "erasures", SKIPPED) for module in (restore, upkeep)],
    "an erasure's list of series": [(scope, "withhold", bar_every_series)],
    "an erasure's moment": [(scope.Scope, "up_to", bar_up_to_the_end_asked_for)],
    "asking holders to sync": [(holders.Holders, "should_sync", lambda *_: False)],
    "revoking again from a copy": [(syncs, "catch_up", nothing)],
    "erasing again from a copy": [(ledger_copy, "_erasures", lambda _: [])],
    "erasing what a revoked card stored": [(catch_up, "_stored_meanwhile", lambda *_: (None, ""))],
    "doubt of a target's refusals": [(refusals, "confirmed", lambda _, outcomes, later: outcomes)],
    "the pinned release key": [(Layout, "verify", lambda _, signed: release.describe(signed))],
    "a file's hash": [
        (release_file, "copy_checked", lambda source, _, out: out.write(source.read()))
    ],
    "remembering a return": [(Updater, "_verdict", nothing)],
}
STEPS = {
    "counted time": "set_servers_clock sense",
    "witnesses of the date": "set_servers_clock crash_server sense",
    "doubt of a service's date": "edit_source observe days_pass",
    "reading past a tear": "write_log",
    "sparing checkpoints": "flood send",
    "the place across an edit": "observe edit_source days_pass",
    "the place across cards": "observe new_card days_pass",
    "a log's name": "write_log new_card",
    "a rotated log's tail": "write_log rotate_log",
    "an old image's rank": "sense put_image_back crash_node",
    "repeats": "write_log new_card",
    "the roll-ups' memory": "sense days_pass",
    "retention's memory": "sense deliver_up days_pass",
    "revocation": "revoke sense",
    "noticing an older database": "sense go_back",
    "noticing a snapshot": "sense go_back",
    "proof of a second copy": "crash_node send deliver_up lose_all",
    "withholding what was erased": "erase sense",
    "erasing again": "erase go_back",
    "an erasure's list of series": "erase add_a_logger",
    "an erasure's moment": "erase_the_sensor sense_live",
    "asking holders to sync": "revoke go_back",
    "revoking again from a copy": "revoke go_back",
    "erasing again from a copy": "erase go_back",
    "erasing what a revoked card stored": "revoke go_back",
    "doubt of a target's refusals": "sense forward",
    "the pinned release key": "roll_out",
    "a file's hash": "roll_out",
    "remembering a return": "roll_out end_probation",
}


@pytest.mark.parametrize("safeguard", REMOVED)
def test_the_histories_fail_without(safeguard, monkeypatch):
    steps = ["calm", *STEPS[safeguard].split()]
    with monkeypatch.context() as removed, pytest.raises(AssertionError) as failure:
        for patch in REMOVED[safeguard]:
            removed.setattr(*patch)
        for seed in range(20):
            explore(seed, 50, steps)
    explore(seed, 50, steps)  # with the safeguard, the same histories pass
    print(f"{safeguard}: seed {seed}: {str(failure.value).splitlines()[0]}")
