"""Gives each series the overlay and the kind of mean that `server.toml` and the marks ask for."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from msgspec import structs

from pqcity_core.means import KindOfMean, kind_of_mean
from pqcity_core.overlay import FAR, PLAIN, Overlay, Stretch

from ..config.labels import Labels, OverlaySettings
from ..config.selection import Candidate
from . import marking, resends, rollups
from .database import Database
from .marking import Mark, Piece

_FROM = "FROM series_info s JOIN source o ON o.id = s.source JOIN node n ON n.id = o.node"
_SERIES = f"""SELECT s.id, n.name, o.name, s.series, s.name, coalesce(s.line, s.id),
    coalesce(s.set_unit, s.unit), coalesce(s.set_property, s.property, s.label, s.name, s.series),
    s.statistic, s.mean_kind, s.has_figures, s.overlaid {_FROM}"""
_JOINED_NODES = f"""SELECT DISTINCT n.name {_FROM} WHERE s.line IS NOT NULL AND s.line IN (
    SELECT s.line {_FROM} WHERE n.name IN {{}})"""
_OF_STATISTIC: dict[str | None, KindOfMean] = {"leq": "energy", "direction": "vector"}
_COLUMNS = "series_id, since, until, gain, shift, wraps, valid_low, valid_high, mark"


class Plan(NamedTuple):
    kind: KindOfMean = "arithmetic"
    has_figures: bool = False  # `hourly` does not give its line's means
    stretches: Sequence[Stretch] = ()  # none if nothing lies over it


class Change(NamedTuple):
    series: Candidate
    held: Plan
    wanted: Plan

    @property
    def alters_values(self) -> bool:
        return self.held.stretches != self.wanted.stretches


class _Stored(NamedTuple):
    sent: Candidate
    line: int
    unit: str | None
    measure: str  # its property, or failing that its name or id
    statistic: str | None
    kind: KindOfMean
    has_figures: int
    overlaid: int


def follow(db: Database, labels: Labels) -> None:
    """For all series. It takes a transaction only if something has changed."""
    if changes(db, labels):
        with db.transaction(alone=True):
            apply(db, changes(db, labels))


def changes(
    db: Database,
    labels: Labels,
    nodes: Collection[str] | None = None,
    marks_by_node: Mapping[str, Sequence[Mark]] | None = None,
) -> list[Change]:
    """Where the tables differ from what is wanted, in all series or in the lines of these nodes."""
    series = _stored(db, nodes)
    if marks_by_node is None:
        marks_by_node = marking.by_node(db, nodes and {each.sent.node for each in series})
    laid, kinds, stretches = labels.overlay_settings([each.sent for each in series]), {}, {}
    for each in series:
        if (id := each.sent.id) == each.line:
            given = laid.get(id, OverlaySettings()).mean or _OF_STATISTIC.get(each.statistic)
            kinds[id] = given or kind_of_mean(each.unit, each.measure)
    lines_with_figures = {line for line, kind in kinds.items() if kind != "arithmetic"}
    for each in series:
        id, node = each.sent.id, each.sent.node
        if id in laid or node in marks_by_node:
            pieces = marking.in_force(marks_by_node.get(node, ()), each.sent)
            is_vector = kinds.get(each.line) == "vector"
            stretches[id] = stretches_of(laid.get(id, OverlaySettings()), pieces, wraps=is_vector)
        if stretches.get(id) or each.statistic:
            lines_with_figures.add(each.line)
    held, found = _held(db, [each.sent.id for each in series if each.overlaid]), []
    for each in series:
        id, kind = each.sent.id, kinds.get(each.line, "arithmetic")
        before = Plan(each.kind, bool(each.has_figures), held.get(id, [PLAIN] * each.overlaid))
        wanted = Plan(kind, each.line in lines_with_figures, stretches.get(id, []))
        if before != wanted:
            found.append(Change(each.sent, before, wanted))
    return found


def _stored(db: Database, nodes: Collection[str] | None) -> list[_Stored]:
    if nodes is None:
        rows = db.rows(_SERIES)
    else:
        names = set(nodes)
        while more := {name for (name,) in db.among(_JOINED_NODES, [*names])[0]} - names:
            names |= more
        rows = db.among(_SERIES + " WHERE n.name IN {}", [*names])[0]
    return [_Stored(Candidate(*row[:5]), *row[5:]) for row in rows]


def stretches_of(laid: OverlaySettings, pieces: Iterable[Piece], *, wraps: bool) -> list[Stretch]:
    """Of one series. Where marks overlap, the last of the `pieces` is the one that is named."""
    waiting = sorted(
        (each.since, -rank, each.until, each.mark.id) for rank, each in enumerate(pieces)
    )
    calibrations = {since: (gain, offset) for since, gain, offset in laid.calibration}
    ends = {-FAR, FAR, *calibrations, *(end for each in waiting for end in (each[0], each[2]))}
    gain, offset, found = None, 0.0, list[Stretch]()
    begun: list[tuple[int, float, str]] = []
    waiting.reverse()
    for since, until in pairwise(sorted(ends)):
        if since in calibrations:
            gain, offset = (None, 0.0) if calibrations[since] == (1, 0) else calibrations[since]
        while waiting and waiting[-1][0] <= since:
            heappush(begun, waiting.pop()[1:])
        while begun and begun[0][1] <= since:
            heappop(begun)
        mark = begun[0][2] if begun else None
        new = Stretch(since, until, gain, offset, wraps and gain is not None, *laid.valid, mark)
        if found and _content(found[-1]) == _content(new):
            new = structs.replace(new, since=found.pop().since)
        found.append(new)
    return [] if found == [PLAIN] else found


def _content(stretch: Stretch) -> Stretch:
    return structs.replace(stretch, since=-FAR, until=FAR)


def apply(db: Database, found: Iterable[Change]) -> None:
    """Inside a transaction. Values follow at once, and hourly figures as they are worked out."""
    for series, held, wanted in found:
        spans = list(_differences(Overlay(held.stretches), Overlay(wanted.stretches)))
        db.change("DELETE FROM overlay WHERE series_id = ?", series.id)
        db.insert(f"overlay ({_COLUMNS})", [_row(series.id, each) for each in wanted.stretches])
        turn = db.value(
            "UPDATE series_info SET mean_kind = ?, has_figures = ?, overlaid = ?,"
            " overlay_turn = overlay_turn + ? WHERE id = ? RETURNING overlay_turn",
            wanted.kind,
            int(wanted.has_figures),
            int(bool(wanted.stretches)),
            int(bool(spans)),
            series.id,
        )
        if (held.kind, held.has_figures) != (wanted.kind, wanted.has_figures):
            rollups.make_stale(db, series.id)
        elif spans:
            rollups.make_stale(db, series.id, spans[0][0], spans[-1][1])
        resends.add(db, series.id, turn, spans)


def _row(series: int, stretch: Stretch) -> tuple[object, ...]:
    calibration = stretch.gain, stretch.offset, int(stretch.wraps)
    valid = stretch.valid_low, stretch.valid_high
    return series, stretch.since, stretch.until, *calibration, *valid, stretch.mark


def _differences(old: Overlay, new: Overlay) -> Iterator[tuple[float, float]]:
    start = None
    for since in sorted({-FAR, *(each.since for each in (*old.stretches, *new.stretches))}):
        if _content(old.at(since)) != _content(new.at(since)):
            start = since if start is None else start
        elif start is not None:
            yield start, since
            start = None
    if start is not None:
        yield start, FAR


def _held(
    db: Database, ids: Collection[int], since: float = -FAR, until: float = FAR
) -> dict[int, list[Stretch]]:
    query = f"SELECT {_COLUMNS} FROM overlay WHERE until > ? AND since <= ? AND series_id IN {{}}"
    found = defaultdict[int, list[Stretch]](list)
    rows = db.among(query + " ORDER BY series_id, since", [*ids], since, until)[0]
    for id, start, end, gain, offset, wraps, *rest in rows:
        found[id].append(Stretch(start, end, gain, offset, bool(wraps), *rest))
    return found


def load(
    db: Database, ids: Collection[int], since: float = -FAR, until: float = FAR
) -> dict[int, Overlay]:
    """Of those of these series that have one, as far as it reaches into the range."""
    held = _held(db, ids, since, until)
    reasons = marking.reasons(db, {s.mark for own in held.values() for s in own if s.mark})
    return {
        id: Overlay([structs.replace(s, reason=reasons.get(s.mark)) if s.mark else s for s in own])
        for id, own in held.items()
    }


def forget(db: Database, series: int) -> None:
    """As an erasure removes the series."""
    for table in ("overlay", "hourly_figure", "expired_sum", "resend"):
        db.change(f"DELETE FROM {table} WHERE series_id = ?", series)
