"""Puts what a recipient has yet to be told into one notice that its service takes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from typing import NamedTuple

from ...query.kinds import CROSSINGS
from ...query.troubles import Trouble
from ...query.words import shortened
from .alarms import Event

LISTED_CROSSINGS, LISTED_FAULTS = 100, 5  # more events of one kind become a single line
NAMED = 30  # nodes or series in such a line
TITLE_LENGTH = 150
SHORT_TITLE = "pqcity"
_MENTION = re.compile(r"@|<(?=!|users/)")  # as in @everyone, <@123>, <!channel> and <users/all>


class Room(NamedTuple):
    """What a service takes in one message."""

    length: int  # of the body
    title: int  # 0 if the title comes out of the body's length
    lines: int | None = None
    has_mentions: bool = False  # text in a message can call people


class Notice(NamedTuple):
    title: str
    body: str
    events: list[Event]  # that it tells of


class _Line(NamedTuple):
    time: float
    text: str
    events: list[Event]
    is_crossing: bool


def compose(news: Sequence[tuple[Event, Trouble]], zone: tzinfo, room: Room) -> Notice:
    """Crossings come first. What does not fit is left for the next notice."""
    lines = sorted(_lines(news), key=lambda line: (not line.is_crossing, line.events[-1].number))
    if room.has_mentions:
        lines = [line._replace(text=_without_mentions(line.text)) for line in lines]
    texts, told, left = list[str](), list[Event](), room.length
    for line in lines[: room.lines]:
        text = f"{datetime.fromtimestamp(max(line.time, 0), zone):%Y-%m-%d %H:%M %Z}  {line.text}"
        if texts and _length(text) > left:
            break
        while (excess := _length(text) - left) > 0:
            text = shortened(text, max(len(text) - excess, len(text) // 2))
        texts.append(text)
        told += line.events
        left -= _length(text) + len("\r\n")
    more = f" (and {len(texts) - 1:,} more)" * (len(texts) > 1)
    title = f"{SHORT_TITLE}: {lines[0].text[:TITLE_LENGTH]}{more}"[: room.title]
    return Notice(title or SHORT_TITLE, "\n".join(texts), told)


def _without_mentions(text: str) -> str:
    """Nodes and their sources choose names, and must not call a whole chat. It reads the same."""
    return _MENTION.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def _length(text: str) -> int:
    """In UTF-16 units, which are never fewer than characters."""
    return len(text.encode("utf-16-le")) // 2


def _lines(news: Sequence[tuple[Event, Trouble]]) -> Iterator[_Line]:
    alike = defaultdict[tuple[str, bool], list[tuple[Event, Trouble]]](list)
    for event, trouble in news:
        alike[event.topic, event.raised].append((event, trouble))
    for (_, raised), some in alike.items():
        first, names = some[0][1], sorted({trouble.whose for _, trouble in some})
        is_crossing = first.kind in CROSSINGS
        if len(names) > (LISTED_CROSSINGS if is_crossing else LISTED_FAULTS):
            things = f"{len(names):,} {'series' if first.series_id else 'nodes'}"
            rest = f" and {len(names) - NAMED:,} more" * (len(names) > NAMED)
            text = f"{things}, {first.label}{'' if raised else ' no longer'}: "
            text += f"{'; '.join(names[:NAMED])}{rest}."
            yield _Line(_when(*some[0]), text, [event for event, _ in some], is_crossing)
        else:
            for event, each in some:
                words = each.cause if raised else each.outcome or each.usual_outcome
                yield _Line(_when(event, each), f"{each.whose}: {words}", [event], is_crossing)


def _when(event: Event, trouble: Trouble) -> float:
    return trouble.since if event.raised else trouble.ended or trouble.since
