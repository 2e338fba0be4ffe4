"""The part of the shared survey that a restricted connection shows.

It is cut from the survey of the whole city, so that no visitor waits for one of their own. The
connection decides what is in it, so a series that is closed is gone before the next survey.
"""

from collections import OrderedDict
from copy import copy
from datetime import tzinfo
from threading import Lock
from typing import NamedTuple

from msgspec import structs

from ..config.selection import fold, matches
from . import mutes, overview, restricted, server
from .kinds import OF_MEANS
from .limits import Limit, for_visitors
from .namesakes import tell_apart
from .overview import District, Overview
from .restricted import SHOWN_TROUBLES, Restricted, Share
from .search import Catalogue
from .series import Series
from .troubles import Trouble, in_order
from .watch import exceedances

KEPT = 16  # shares, whose parts serve again until the next survey


class _Shown(NamedTuple):
    series: set[int]
    nodes: set[str]
    partial_lines: set[int]  # those that continue a hidden series


class RestrictedOverviews:
    def __init__(self) -> None:
        self._kept = OrderedDict[Share, tuple[Overview, _Shown, Overview]]()
        self._lock = Lock()

    def of(self, city: Overview, db: Restricted, zone: tzinfo) -> Overview:
        nodes = () if db.share.is_public else db.rows("SELECT name FROM shown_node")
        partial = {line for (line,) in db.rows("SELECT line FROM partly_shown")}
        shown = _Shown(restricted.series_ids(db) or set(), {name for (name,) in nodes}, partial)
        with self._lock:
            kept = self._kept.get(db.share)
        if kept and kept[0] is city and kept[1] == shown:
            return kept[2]
        part = _part(city, db, shown, zone)
        with self._lock:
            self._kept[db.share] = city, shown, part
            if len(self._kept) > KEPT:
                self._kept.popitem(last=False)
        return part


def _part(city: Overview, db: Restricted, shown: _Shown, zone: tzinfo) -> Overview:
    """Each field is named here, so that a new one cannot pass unasked."""
    public = db.share.is_public
    lines = [_line(each, shown, public) for each in city.series.items if each.id in shown.series]
    tell_apart(lines)
    limits = {id: for_visitors(own) for id, own in city.limits.items() if id in shown.series}
    partial = [each for each in lines if each.id in shown.partial_lines]
    judged = _judge(db, partial, limits, zone, city.time)
    nodes = city.nodes.only(lambda node: node.node in shown.nodes)
    return Overview(
        time=city.time,
        troubles=in_order(_troubles(city.troubles, shown, public) + judged),
        nodes=nodes,
        series=overview.series_catalogue(lines, {node.node: node for node in nodes.items}),
        districts=_districts(city, db, shown, lines),
        refusals=city.refusals.only(lambda row: row.node in shown.nodes),
        readings=0 if public else server.readings_last_day(db, city.time),
        costs=[],
        forwarding=[],
        limits=limits,
    )


def _judge(
    db: Restricted, lines: list[Series], limits: dict[int, list[Limit]], zone: tzinfo, now: float
) -> list[Trouble]:
    """The stored troubles of a line's means count its hidden series too. This gives each of these
    lines those of the part that is shown, and returns them."""
    held = {
        line.id: line
        for line in lines
        if limits.get(line.id) and not line.retired and line.state != "revoked"
    }
    if not held:
        return []
    fitting = ((line, [x for x in limits[id] if not x.misfit]) for id, line in held.items())
    found = exceedances.afresh(db, fitting, zone, now)
    mutes.set_muted(db.whole, found, now)
    for each in found:
        line = held[each.series_id or 0]
        line.troubles = in_order([*line.troubles, each])
    return found


def _districts(
    city: Overview, db: Restricted, shown: _Shown, lines: list[Series]
) -> Catalogue[District]:
    """The city's figures count all of a line, so they will not do where some of one is hidden."""
    terms = [fold(term) for term in db.share.districts]
    if terms and shown.partial_lines & shown.series:
        return overview.district_catalogue(db, city.time, lines)
    return city.districts.only(lambda row: any(matches(t, fold(row.district)) for t in terms))


def _line(line: Series, shown: _Shown, public: bool) -> Series:
    """A copy, since the survey's own is shared."""
    own = structs.replace(line, node="", source="", node_label=None) if public else copy(line)
    if not (line.earlier or line.troubles):
        return own
    return structs.replace(
        own,
        earlier=[_line(part, shown, public) for part in line.earlier if part.id in shown.series],
        troubles=_troubles(line.troubles, shown, public),
    )


def _troubles(troubles: list[Trouble], shown: _Shown, public: bool) -> list[Trouble]:
    return [
        structs.replace(each, node="", source="", node_label=None) if public else each
        for each in troubles
        if _is_shown(each, shown)
    ]


def _is_shown(trouble: Trouble, shown: _Shown) -> bool:
    if not trouble.series_id:
        return trouble.node in shown.nodes
    is_of_more = trouble.kind in OF_MEANS and trouble.series_id in shown.partial_lines
    return trouble.series_id in shown.series and trouble.kind in SHOWN_TROUBLES and not is_of_more
