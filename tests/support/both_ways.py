"""Takes frames to rows with the compiled core and with the reference, and stores neither."""

from contextlib import ExitStack, suppress
from unittest import mock

import pytest

from pqcity_core import shapes
from pqcity_core.protocol import batch
from pqcity_core.protocol.receipt import Outcome, Receipt
from pqcity_server.ingest import opener
from pqcity_server.ingest import runs as compiled_runs
from pqcity_server.ingest.opener import OpenedRun
from pqcity_server.listen.inbox import Arrival
from pqcity_server.store import nodes
from pqcity_server.store.acceptance import Accepted
from pqcity_server.store.batches import Batches, Commit

# Ids depend on the order in which a group is stored, and the server's own times on the machine.
_TABLES = {
    "batches": """SELECT n.name, o.name, b.epoch, b.sequence, r.merkle_root, b.records, b.seed,
            b.time, b.elapsed, p.transport, p.mode, p.server_cipher_backend, b.readings,
            b.payload_bytes, b.wire_bytes, t.encrypt_ns, t.sign_ns, t.decrypt_ns > 0,
            t.verify_ns > 0, p.kem, p.signature, p.node_kem_backend, p.server_kem_backend,
            s.header, s.inner_hash, s.signature
        FROM batch b JOIN batch_root r ON r.batch = b.id JOIN node n ON n.id = b.node
        JOIN source o ON o.id = b.source JOIN profile p ON p.id = b.profile
        LEFT JOIN batch_steps t ON t.batch = b.id LEFT JOIN seal s ON s.batch = b.id
        WHERE b.id > {last}""",
    "versions": """SELECT b.sequence, v.id % 65536, v.node, v.source, series, observation_id,
            v.time, value, zoneless, json
        FROM every_version v JOIN batch b ON b.id = v.id / 65536 WHERE b.id > {last}""",
    "current": "SELECT node, source, series, observation_id, json FROM readings",
    "hourly": """SELECT s.node, s.source, s.series, hour, readings, numbers,
        h.low, h.high, h.last_time FROM hourly h JOIN series s ON s.id = h.series_id""",
    "traffic": "SELECT hour, node, frames, readings, payload_bytes, wire_bytes FROM traffic",
}
_TOTALS = """SELECT total FROM hourly h JOIN series s ON s.id = h.series_id
    ORDER BY s.node, s.source, s.series, hour"""
_TAGS = """SELECT b.tag, b.id, n.name, r.merkle_root, b.time, b.elapsed, p.mode = 'message'
    FROM batch b JOIN batch_root r ON r.batch = b.id JOIN node n ON n.id = b.node
    JOIN profile p ON p.id = b.profile WHERE b.id > ?"""


class _Undo(Exception):
    pass


def assert_alike(server, frames, topic=None):
    """Returns how many of the frames the core took."""
    authority = server.authority
    moment = authority.clock.now(), authority.clock.stamp()
    compiled, taken = _outcome(server, frames, topic, moment)
    with ExitStack() as stack:
        for module, name, plain in (
            (compiled_runs, "_open_group", None),
            (opener, "_split_batch", None),
            (shapes, "_split_usual", None),
            (batch, "_merkle_root", batch.reference_merkle_root),
        ):
            stack.enter_context(mock.patch.object(module, name, plain))
        reference, none = _outcome(server, frames, topic, moment)
    assert not none
    assert compiled.pop("totals") == pytest.approx(reference.pop("totals"))
    for part in reference:
        assert compiled[part] == reference[part], part
    return taken


def _outcome(server, frames, topic, moment):
    db, authority, stored = server.db, server.authority, Receipt(Outcome.STORED)
    arrivals = [Arrival(frame, "mqtt" if topic else "http", print, topic) for frame in frames]
    verdicts, deliveries, runs = {}, [], []
    for each in server.ingest.open(arrivals):
        if isinstance(each, OpenedRun):
            runs.append(each.run)
            receipts = each.run.batches.receipts(stored.status[0], 1)
            verdicts |= zip(map(id, each.arrivals), receipts, strict=True)
        elif each.delivery:
            deliveries.append(each.delivery)
            verdicts[id(each.arrival)] = each.result.ticket.seal(stored)
        else:
            verdicts[id(each.arrival)] = getattr(each.result, "reason", type(each.result))
    found = {"verdicts": [verdicts[id(each)] for each in arrivals]}
    with suppress(_Undo), db.transaction():
        last, acceptance = db.value("SELECT max(id) FROM batch") or 0, authority.ledger.acceptance
        rows = nodes.lock(db, {each.node for each in deliveries + runs})
        commit = Commit(rows, *moment, "server", acceptance, authority.progress.read())
        Batches(db).write(deliveries, runs, commit)
        for name, query in _TABLES.items():
            found[name] = sorted(db.rows(query.format(last=last)), key=repr)
        found["totals"] = [total for (total,) in db.rows(_TOTALS)]
        for tag, *facts, as_message in db.rows(_TAGS, last):
            assert acceptance.identity_of(Accepted(*facts, bool(as_message)), tag)
        raise _Undo
    return found, sum(len(run.batches) for run in runs)
