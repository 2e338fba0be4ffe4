"""Puts all that a recipient has yet to be told into one notice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple

from . import crossings
from .alarms import Event

LISTED_CROSSINGS, LISTED_FAULTS = 100, 5  # more events of one kind become a single line
NAMED = 30  # subjects in such a line
TITLE_LENGTH = 150
_MANY = {  # when they are raised, and when they end
    "high": ("series are above their high limit", "series are back within their high limit"),
    "low": ("series are below their low limit", "series are back within their low limit"),
    "silent": ("nodes are silent", "nodes are reporting again"),
    "series": ("series are silent", "series have readings again"),
    "backlog": ("nodes have a growing backlog", "nodes have caught up with their backlog"),
    "node-disk": ("nodes are short of disk space", "nodes have room on their disk again"),
    "refusals": ("nodes' names were on suspicious frames", "nodes' names are on none any more"),
}


class Notice(NamedTuple):
    title: str
    body: str
    events: list[Event]  # that it tells of


def compose(events: Sequence[Event], zone: tzinfo, length: int) -> Notice:
    """Crossings come first. What does not fit in `length` characters is left for the next."""
    texts, lines, told, room = [], list[str](), list[Event](), length
    for text, some in sorted(
        _sentences(events), key=lambda e: (e[1][0].kind not in crossings.KINDS, e[1][-1].number)
    ):
        line = f"{datetime.fromtimestamp(some[0].time, zone):%Y-%m-%d %H:%M %Z}  {text}"
        if (room := room - len(line) - 2) < 0 and lines:
            break
        texts.append(text)
        lines.append(line[:length])
        told += some
    more = f" (and {len(lines) - 1:,} more)" * (len(lines) > 1)
    return Notice(f"pqcity: {texts[0][:TITLE_LENGTH]}{more}", "\n".join(lines), told)


def _sentences(events: Sequence[Event]) -> Iterator[tuple[str, list[Event]]]:
    alike = defaultdict[tuple[str, bool], list[Event]](list)
    for event in events:
        alike[event.kind, event.raised].append(event)
    for (kind, raised), some in alike.items():
        names = sorted({event.subject: event.name for event in some}.values())
        most = LISTED_CROSSINGS if kind in crossings.KINDS else LISTED_FAULTS
        if kind in _MANY and len(names) > most:
            rest = f" and {len(names) - NAMED:,} more" * (len(names) > NAMED)
            listed = "; ".join(names[:NAMED])
            yield f"{len(names):,} {_MANY[kind][not raised]}: {listed}{rest}.", some
        else:
            yield from ((event.text, [event]) for event in some)
