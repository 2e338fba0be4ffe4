"""Which series have stopped by themselves, and which have wrong times."""

from collections.abc import Iterator
from typing import Any

from ...store import IDS_A_BATCH, Database, hearing
from ...store.retention import DAY
from .. import nodes as fleet
from .. import series as catalogue
from .. import status
from ..kinds import OF_MEANS
from ..nodes import Node
from ..series import Series
from ..troubles import Trouble
from ..words import span
from . import nodes
from .book import Book

TROUBLES = f"series_id IS NOT NULL AND kind NOT IN {('limit', 'stuck', *OF_MEANS)}"
CATCH_UP_SECONDS = 900  # for a node's readings to arrive, once it and the server are back
WRONG_TIME_SECONDS = 7 * DAY  # after the latest reading with a wrong time came
_STATES = "SELECT series_id, series_state FROM series_status WHERE series_id IN {}"
_RECEIVED = f"""(SELECT time FROM batch WHERE id = (SELECT max(id + 0) FROM reading
    WHERE state = 1 AND series_id = s.id AND {{}}) / {IDS_A_BATCH})"""
_MISDATED = f"""SELECT id, {_RECEIVED.format("time IS NULL")}, {_RECEIVED.format("time > ?")}
    FROM series_info s WHERE id IN {{}}"""
_WRONG_TIMES = {
    "unreadable": "It has readings whose times cannot be read. No chart shows them.",
    "future": "It has readings dated in the future. Check its clock and zone.",
}


def look(db: Database, book: Book, now: float) -> None:
    every = {each.id: each for each in catalogue.load(db)}
    for id, state in db.among(_STATES, list(every))[0]:
        every[id].state = state
    status.fill(db, [each for each in every.values() if each.state == "silent"])
    watched = {id: each for id, each in every.items() if each.state not in ("retired", "revoked")}
    found = [*_of_silence(db, book, watched, now), *_of_times(db, watched, now)]
    book.hold_only(found, now, lambda held: held.series_id not in watched)


def trouble_of(series: Series, kind: str, cause: str, since: float, **more: Any) -> Trouble:
    return Trouble(
        kind,
        cause,
        since,
        node=series.node,
        node_label=series.node_label,
        series_id=series.id,
        source=series.source,
        series=series.series,
        name=series.name,
        **more,
    )


def _of_silence(
    db: Database, book: Book, watched: dict[int, Series], now: float
) -> Iterator[Trouble]:
    watcher = hearing.read(db)
    if watcher and now - watcher.hearing_since < CATCH_UP_SECONDS:
        sending = {}
    else:
        sending = {node.node: node for node in fleet.load(db) if _is_sending(node)}
    for each in watched.values():
        if each.state == "silent" and each.last_time is not None:
            cause = f"It has gone silent. The usual wait is {span(each.cadence or 0)}."
            trouble, node = (
                trouble_of(each, "silent", cause, each.last_time),
                sending.get(each.node),
            )
            if trouble.key in book.open or (node and _had_time_to_send(node, each, now)):
                yield trouble


def _is_sending(node: Node) -> bool:
    """If not, the node's own trouble explains why its series seem silent."""
    return node.state == "active" and not (nodes.is_behind(node) or nodes.is_clock_wrong(node))


def _had_time_to_send(node: Node, series: Series, now: float) -> bool:
    """A node that has just died still counts as active, so it must have been heard since."""
    wait = max(series.cadence or 0, CATCH_UP_SECONDS)
    return now - node.since > wait and (node.last_seen or 0) > (series.last_time or 0) + wait


def _of_times(db: Database, watched: dict[int, Series], now: float) -> Iterator[Trouble]:
    for id, *receipts in db.among(_MISDATED, list(watched), now + status.FUTURE_SECONDS)[0]:
        series = watched[id]
        for (subject, cause), received in zip(_WRONG_TIMES.items(), receipts, strict=True):
            if received and (series.state == "misdated" or now - received < WRONG_TIME_SECONDS):
                yield trouble_of(series, "times", cause, received, subject=subject)
