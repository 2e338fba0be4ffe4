"""Erasures: signed by the root, recorded in the ledger, and carried out on whatever database is
there, now or after a restore."""

import time
from collections.abc import Iterable

from msgspec import UNSET, json, structs

from pqcity_core.overlay import FAR
from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.keys import Purpose, Verifier
from pqcity_core.protocol.roots import Root

from ..store import Database, erasure
from ..store.marking import SeriesName
from ..store.scope import Scope
from . import marks
from .authority import Authority
from .clock import SAVE_SECONDS, TOLERANCE, Clock
from .events import Erased, ErasureDone, ErasureNarrowed, decode_events, encode_events
from .ledger import Ledger


def scope_of(
    clock: Clock,
    db: Database,
    node: str,
    series: Iterable[SeriesName],
    since: float | None = None,
    until: float | None = None,
) -> Scope:
    """What an erasure would cover at this moment, which may be no series at all."""
    end = FAR if until is None else until
    asked = Scope(node, None, None, since, end, None, erased_from=tuple(series))
    scope = asked.up_to(_moment(clock, db, node), erasure.newest_rank(db, node))
    return erasure.as_stored(db, scope)


def order(
    authority: Authority,
    db: Database,
    node: str,
    series: Iterable[SeriesName],
    since: float | None = None,
    until: float | None = None,
) -> None:
    """From here on, ingest stores nothing within the scope. It waits while the scope is worked out,
    or a correction could slip in and leave one version of an erased reading."""
    with db.transaction(alone=True):
        scope = scope_of(authority.clock, db, node, series, since, until)
        if scope.erased_from:
            authority.ledger.add(sign(authority, scope, authority.clock.now()))


def sign(authority: Authority, scope: Scope, time: float) -> Erased:
    scope = json.decode(json.encode(scope), type=Scope)  # as the ledger will give it back
    signature = authority.roots.signer.sign(Purpose.ERASURE, encode((time, scope)))
    return Erased(time, scope, authority.roots.fingerprints[-1], signature)


def _moment(clock: Clock, db: Database, node: str) -> float:
    """The true time, or failing that an earlier one, which spares the readings still to come."""
    now, doubt = clock.now(), clock.doubt
    if doubt > TOLERANCE:  # the count then starts from just beyond the last that was saved
        return clock.believed - SAVE_SECONDS - 2
    if clock.is_confirmed:
        return clock.believed if doubt < -TOLERANCE else min(now, clock.believed)
    offset = erasure.clock_offset(db, node)
    return now + offset if offset < -TOLERANCE else min(now, clock.believed)


def is_signed(event: Erased, roots: list[Root]) -> bool:
    keys = (Verifier(root.key) for root in roots if root.key.fingerprint == event.root)
    signed = encode((event.time, event.scope))
    return any(key.holds(Purpose.ERASURE, signed, event.signature) for key in keys)


def recorded(db: Database) -> list[Erased]:
    """Those that `db` has seen to their end. Check `is_signed` before you believe one."""
    events = decode_events(b"".join(erasure.recorded(db)), "The table of erasures")
    return [event for event in events if isinstance(event, Erased)]


def series_of(ledger: Ledger) -> set[tuple[str, str, str]]:
    """The node, source and id of each series that an erasure names."""
    return {
        (scope.node, source, series)
        for scope in ledger.scopes.values()
        for source, series in scope.erased_from or ()
        if series is not None
    }


def unfinished(db: Database, ledger: Ledger) -> list[Erased]:
    done = set(erasure.recorded(db))
    return [event for event in ledger.erasures if encode_events([event]) not in done]


def carry_out(db: Database, ledger: Ledger) -> tuple[int, str | None]:
    """Returns how many readings went, and why their text may still be on the disk, if it may."""
    if not (events := unfinished(db, ledger)):
        return 0, None
    count = sum(erasure.erase(db, ledger.scopes[event.id], ledger.acceptance) for event in events)
    marks.wipe_erased_reasons(db, ledger)
    if not (obstacle := db.purge()):
        new = [event for event in events if event.id not in ledger.erasures_done]
        ledger.add(*(ErasureDone(time.time(), event.id) for event in new))
        erasure.record(db, (encode_events([event]) for event in events))
    return count, obstacle


def narrow(db: Database, ledger: Ledger) -> None:
    """An erasure from the days of schema 2 lists no series, and would bar those to come too.

    Only a store that has carried one out knows all that it took. The series of a source that it
    took whole have left no name, so there the source stands for them.
    """
    for event in recorded(db):
        if (scope := ledger.scopes.get(event.id)) and scope.erased_from is UNSET:
            node, own = scope.node, event.scope
            names: list[SeriesName] = [(s.source, s.series) for s in erasure.series_in(db, own)]
            if any(each.is_whole for each in ledger.erased[node]):
                sources = erasure.sources_of(db, node)
                names = [(each, own.series) for each in sources if own.source in (None, each)]
            scope = own.up_to(event.time, erasure.newest_rank(db, node))
            scope = structs.replace(scope, erased_from=tuple(names))
            ledger.add(ErasureNarrowed(time.time(), event.id, scope))
