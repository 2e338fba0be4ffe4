"""Keeps the rows of a log from replacing older ones when its writer's ids start over."""

from collections.abc import Callable
from contextlib import suppress
from math import inf

from msgspec import Raw

from pqcity_core.observation import interpret
from pqcity_core.protocol.records import Record

from ...outbox.sink import Sink
from ...readings.items import Item
from ...readings.jsontext import Malformed, members, text_of
from ...readings.processing.bodies import with_members
from .bookmark import Bookmark

IsEdit = Callable[[Item, float], bool]  # given the time that the item's id had


def set_apart(sink: Sink, mark: Bookmark, chunk: list[Item], is_edit: IsEdit | None) -> list[Item]:
    """The ids have started over when a row has a known id, is later than that id's old row, and
    is no earlier than either the row above it or the newest of the last pass.

    From then on, each row whose id was used at another time gets the id `ID@TIME`.
    """
    earlier = sink.earlier(mark.name, chunk)
    if chunk and not any(earlier) and len({item.key for item in chunk}) == len(chunk):
        mark.last_time = chunk[-1].time
        return chunk
    times: dict[tuple[str, str | None], float | None] = {}
    found, is_newest_first = list[Item](), False
    for item, was in zip(chunk, earlier, strict=True):
        id, time = (item.record.series, item.key), item.time
        former = times.get(id, was.time if was else None)
        reused = False
        if time is not None and former is not None and time != former:
            is_later = time > former and time >= min(mark.last_time or time, mark.newest or inf)
            is_new_use = is_later or is_newest_first or mark.restarted
            reused = is_new_use and not (is_edit and is_edit(item, former))
        if time and mark.last_time and time != mark.last_time and found:
            is_newest_first = time < mark.last_time and former in (None, time)
        mark.restarted, mark.last_time = mark.restarted or reused, time
        times[id] = former if reused else time
        found.append(_with_time_in_id(item) if reused else item)
    return found


def _with_time_in_id(item: Item) -> Item:
    with suppress(Malformed):  # one that is too large to take apart is bound for quarantine
        time = text_of(members(Raw(item.record.body)).get("phenomenonTime"))
        body = with_members(item.record.body, **{"@iot.id": f"{item.key}@{time}"})
        record = Record(item.record.kind, item.record.series, body)
        return Item(record, interpret(body).key, item.time)
    return item
