"""Erasures: signed by the root, recorded in the ledger, and carried out on whatever database is
there, now or after a restore."""

import time

from msgspec import json

from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.keys import Purpose, Verifier
from pqcity_core.protocol.roots import Root

from ..store import Database, erasure
from ..store.erasure import Scope
from . import ledger
from .authority import Authority
from .ledger import Erased, ErasureDone, Ledger


def scope_of(
    authority: Authority,
    db: Database,
    node: str,
    source: str | None = None,
    series: str | None = None,
    since: float | None = None,
    until: float | None = None,
) -> Scope:
    stored_through = None
    if until is None:  # a date that is wrongly ahead must not take the readings still to come
        until = min(authority.clock.now(), authority.clock.believed)
        stored_through = erasure.newest_rank(db, node)
    return erasure.with_outliers(db, Scope(node, source, series, since, until, stored_through))


def order(authority: Authority, scope: Scope) -> None:
    """From here on, ingest stores nothing within the scope."""
    now, roots = authority.clock.now(), authority.roots
    scope = json.decode(json.encode(scope), type=Scope)  # as the ledger will give it back
    signature = roots.signer.sign(Purpose.ERASURE, encode((now, scope)))
    authority.ledger.add(Erased(now, scope, roots.fingerprints[-1], signature))


def is_signed(event: Erased, roots: list[Root]) -> bool:
    keys = (Verifier(root.key) for root in roots if root.key.fingerprint == event.root)
    signed = encode((event.time, event.scope))
    return any(key.holds(Purpose.ERASURE, signed, event.signature) for key in keys)


def recorded(db: Database) -> list[Erased]:
    """Those that `db` has seen to their end. Check `is_signed` before you believe one."""
    lines = [line for (line,) in db.rows("SELECT event FROM erasure")]
    events = ledger.decode(b"".join(lines), "The table of erasures")
    return [event for event in events if isinstance(event, Erased)]


def unfinished(db: Database, fleet: Ledger) -> list[Erased]:
    done = {line for (line,) in db.rows("SELECT event FROM erasure")}
    return [event for event in fleet.erasures if ledger.encode([event]) not in done]


def carry_out(db: Database, fleet: Ledger) -> tuple[int, str | None]:
    """Returns how many readings went, and why their text may still be on the disk, if it may."""
    if not (events := unfinished(db, fleet)):
        return 0, None
    count = sum(erasure.erase(db, event.scope, fleet.acceptance) for event in events)
    if not (obstacle := db.purge()):
        new = [event for event in events if event.id not in fleet.erasures_done]
        fleet.add(*(ErasureDone(time.time(), event.id) for event in new))
        db.insert("erasure", [(ledger.encode([event]),) for event in events])
    return count, obstacle
