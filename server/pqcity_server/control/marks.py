"""Marks: signed by the root, recorded in the ledger, and laid over whatever database is there."""

import os
from collections import defaultdict
from collections.abc import Iterable
from hashlib import sha256

from msgspec import json, structs

from pqcity_core.errors import PqcityError
from pqcity_core.overlay import FAR
from pqcity_core.protocol.frames import encode
from pqcity_core.protocol.keys import Purpose, Verifier
from pqcity_core.protocol.roots import Root

from ..config import ServerConfig
from ..config.derived import origin_of
from ..config.labels import Labels
from ..config.selection import Selection
from ..query import overlays as laid_over
from ..query import series, window_lengths
from ..store import Database, marking, overlays
from ..store.marking import Cut, Mark, MarkRow, SeriesName
from .authority import Authority
from .events import NOTE_SALT_BYTES, Marked, decode_events, encode_events
from .ledger import Ledger

ID_BYTES = 6
REASON_CHARACTERS = 500


def put_on(authority: Authority, db: Database, selection: Selection, reason: str) -> None:
    """One mark for each node. It holds for readings that have yet to come, too."""
    if not (0 < len(reason := reason.strip()) <= REASON_CHARACTERS and _is_one_line(reason)):
        raise PqcityError(f"Give the reason as one line of up to {REASON_CHARACTERS} characters.")
    if not (chosen := _chosen(db, selection)):
        raise PqcityError("That chooses no series. See `pqcity server series`.")
    events, cuts = [], _cuts(db, selection, selection.since)
    for node, names in chosen.items():
        note = os.urandom(NOTE_SALT_BYTES) + reason.encode()
        mark = _new(authority, node, names, selection, sha256(note).digest())
        events.append(sign(authority, structs.replace(mark, cuts=cuts.get(node, ())), note))
    _record(authority, db, events)


def take_off(authority: Authority, db: Database, selection: Selection) -> None:
    """From just the chosen series and range. The rest of a mark stays."""
    lifted = defaultdict[str, set[str]](set)
    for each in laid_over.chosen_marks(db, selection):
        lifted[each.series[0].node].add(each.id)
    if not lifted:
        raise PqcityError("No mark lies there. See `pqcity server marks`.")
    chosen, cuts = _chosen(db, selection), _cuts(db, selection, selection.until)
    marks = (
        _new(authority, node, chosen[node], selection, b"", ids) for node, ids in lifted.items()
    )
    with_cuts = (structs.replace(each, cuts=cuts.get(each.node, ())) for each in marks)
    _record(authority, db, [sign(authority, each, b"") for each in with_cuts])


def _is_one_line(text: str) -> bool:
    return all(each.isprintable() or each in "\xa0\u202f\u200c\u200d" for each in text)


def _chosen(db: Database, selection: Selection) -> dict[str, set[SeriesName]]:
    """By node. A whole node or source is named as such, which covers its series to come.
    A series that is only continued by a chosen one is named by itself."""
    terms, found = selection.terms().keys(), defaultdict[str, set[SeriesName]](set)
    for each in (chosen := series.chosen(db, selection)):
        name = each.source, None if terms <= {"node", "source"} else each.series
        found[each.node] |= set() if terms <= {"node"} else {name}
    for each in series.continued_by(db, chosen):
        found[each.node].add((each.source, each.series))
    return found


def _cuts(db: Database, selection: Selection, edge: float | None) -> dict[str, tuple[Cut, ...]]:
    """By node, the windows within which that time falls, though they may not have come yet. The
    mark holds them, so that neither retention nor another `window` changes what it covers."""
    if edge is None:
        return {}
    chosen = series.chosen_as_shown(db, selection)
    window_starts, sent = window_lengths.starts(db, chosen, edge), series.as_sent(db, chosen)
    by_source = defaultdict[tuple[str, str], dict[str, float]](dict)
    for each in chosen:
        own, id = by_source[each.node, each.source], origin_of(sent[each.id]).measured.series
        own[id] = min(window_starts[each.id], own.get(id, edge))
    found = defaultdict[str, list[Cut]](list)
    for (node, source), starts in by_source.items():
        are_alike = len(set(starts.values())) == 1
        cuts = {Cut(source, None if are_alike else id, start) for id, start in starts.items()}
        found[node] += (each for each in cuts if each.window_start < edge)
    return {node: tuple(cuts) for node, cuts in found.items()}


def _new(
    authority: Authority,
    node: str,
    names: set[SeriesName],
    selection: Selection,
    digest: bytes,
    lifts: Iterable[str] = (),
) -> Mark:
    since = -FAR if selection.since is None else selection.since
    until = FAR if selection.until is None else selection.until
    id, now = os.urandom(ID_BYTES).hex(), authority.clock.now()
    return Mark(id, now, node, tuple(sorted(names)), since, until, digest, tuple(sorted(lifts)))


def _record(authority: Authority, db: Database, events: list[Marked]) -> None:
    authority.ledger.add(*events)
    lay_over(db, authority.ledger, authority.config)


def sign(authority: Authority, mark: Mark, note: bytes) -> Marked:
    mark = json.decode(json.encode(mark), type=Mark)  # as the ledger will give it back
    signature = authority.roots.signer.sign(Purpose.MARK, encode(mark))
    return Marked(mark.made, mark, note, authority.roots.fingerprints[-1], signature)


def is_signed(event: Marked, roots: list[Root]) -> bool:
    """With its reason, unless that has been wiped."""
    keys = (Verifier(root.key) for root in roots if root.key.fingerprint == event.root)
    is_sound = bool(event.reason) or not any(event.note)
    return is_sound and any(
        key.holds(Purpose.MARK, encode(event.mark), event.signature) for key in keys
    )


def recorded(db: Database) -> list[Marked]:
    """Those that `db` mirrors. Check `is_signed` before you believe one."""
    events = decode_events(b"".join(row.event for row in marking.held(db)), "The table of marks")
    return sorted((each for each in events if isinstance(each, Marked)), key=lambda e: e.time)


def rows(ledger: Ledger) -> set[MarkRow]:
    """What the table of marks should hold."""
    return {
        MarkRow(id, event.mark.node, event.reason, encode_events([event]))
        for id, event in list(ledger.marks.items())
    }


def follow(db: Database, ledger: Ledger, settings: ServerConfig) -> None:
    """It takes a transaction only if the database is behind the ledger."""
    if marking.held(db) != rows(ledger):
        lay_over(db, ledger, settings)


def lay_over(db: Database, ledger: Ledger, settings: ServerConfig) -> None:
    """Brings the marks, and with them all else that lies over the readings, up to date."""
    with db.transaction(alone=True):
        ledger.refresh()
        marking.replace(db, rows(ledger))
        overlays.apply(db, overlays.changes(db, Labels(settings, ledger.cards)))


def wipe_erased_reasons(db: Database, ledger: Ledger) -> None:
    """From the ledger's file and from the table. A reason may name whom an erasure was for."""
    ledger.wipe_notes()
    with db.transaction(alone=True):
        held = {row.id for row in marking.held(db)}
        marking.replace(db, {row for row in rows(ledger) if row.id in held})
