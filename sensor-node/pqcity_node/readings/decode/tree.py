"""Finds the values in a decoded message by the rule's paths, each under the nearest time."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from msgspec import json

from pqcity_core.observation import parse_time
from pqcity_core.protocol.limits import MAX_LABEL

from ..entry import LIVE, MAX_VALUES, PAST, Entry, Value
from ..paths import dotted, find, is_wanted, look_up, text_of
from ..reading import as_number
from ..redaction import without_secrets
from ..rule import MappingRule
from ..times import UNSET_BEFORE, epoch_seconds
from ..unusable import Unusable

MAX_SPLIT_ARRAY = 100  # a longer array of plain values is a waveform, and stays one value
_NAMES_A_THING = re.compile(r"(?i:(.*[_-])?(ids?|ch|channel|index|port|addr(ess)?|sensor))|.*I[dD]")
_NAMES_THE_PAST = re.compile(r"(?i:hist(ory|orical)?([_-]?data)?|(back|data)?logs?|buffer(ed)?)")


class _Place(NamedTuple):
    """Where the walk through an item stands."""

    path: str  # as `fields` may name it
    field: str  # the same, less the indices of a history
    series: str  # that, less the name of a list of the live values' own past
    time: str
    timed: Any = None  # the object within the item that has that time, if one does
    wanted: bool = False
    is_past: bool = False
    reserved: frozenset[str] = frozenset()  # paths to times, ids and units, which are no values


def entries(
    rule: MappingRule, message: Any, all_text: bool = False, is_list_of_items: bool = False
) -> Iterator[Entry]:
    message = without_secrets(message, rule.named())
    whole = json.encode(message).decode()
    time_above = next(filter(None, (_time_in(rule, one) for one in _above(rule, message))), "")
    may_come_twice = rule.time and not (rule.each or rule.key or rule.value or is_list_of_items)
    for item in message if is_list_of_items else _items(rule, message):
        scopes, own_time = (item, message), _time_in(rule, item)
        unit, groups = look_up(scopes, rule.unit) or None, dict[int, Entry]()
        timed = []  # an object's id is its own only while the object lives
        for place, result in islice(_values(rule, item, own_time or time_above), MAX_VALUES + 1):
            if id(place.timed) not in groups:
                timed.append(place.timed)
                source = place.timed or (item if own_time else None)
                sent_as = PAST if place.is_past or item is not message else LIVE
                groups[id(place.timed)] = Entry(
                    [],
                    whole if source is None else json.encode(source).decode(),
                    place.time,
                    id=look_up((place.timed,) if place.timed else scopes, rule.id),
                    scopes=scopes,
                    all_text=all_text,
                    sent_as=sent_as if may_come_twice else "",
                )
            groups[id(place.timed)].values.append(Value(place.series, result, unit))
        yield from groups.values()


def _items(rule: MappingRule, message: Any) -> list[Any]:
    if rule.each and rule.each != ".":
        found = find(message, rule.each)
        if found is None and not rule.optional:
            raise Unusable(f"it has no list at {rule.each!r}")
        return found if isinstance(found, list) else [found] * (found is not None)
    timed_items = rule.time and not _time_in(rule, message)
    if isinstance(message, list) and (rule.each or rule.key or rule.value or timed_items):
        return message if all(isinstance(item, dict) for item in message) else [message]
    return [message]


def _above(rule: MappingRule, message: Any) -> list[Any]:
    """The objects that hold the list at `each`, innermost first."""
    steps = dotted(rule.each or "").split(".")
    return [find(message, ".".join(steps[:n])) for n in range(len(steps) - 1, 0, -1)] + [message]


def _time_in(rule: MappingRule, scope: Any, nested: bool = False) -> str:
    """As written at the first of the paths that has one. A date and a clock are joined."""
    paths = (path for path in rule.time_paths if not (nested and path.startswith(".")))
    found = [one for path in paths if (one := find(scope, path)) not in (None, "")]
    texts = [text_of(one) or json.encode(one)[:100].decode(errors="replace") for one in found]
    starts_with_date = len(texts) > 1 and ":" not in texts[0] and not epoch_seconds(texts[0])
    if starts_with_date and (rule.time_format or re.match(r"\d\d?:\d\d", texts[1])):
        return " ".join(texts)
    return texts[0] if texts else ""


def _values(rule: MappingRule, item: Any, time: str) -> Iterator[tuple[_Place, Any]]:
    if rule.key or rule.value:
        name, value = text_of(find(item, rule.key)), find(item, rule.value or "value")
        if value is not None and (name or not rule.key):
            name = name or rule.value or ""
            yield from _walk(rule, _Place(name, name, name, time), value)
        return
    paths = (*rule.time_paths, rule.id, rule.unit)
    reserved = frozenset(dotted(path) for path in paths if path)
    yield from _walk(rule, _Place("", "", "", time, reserved=reserved), item)


def _walk(rule: MappingRule, at: _Place, value: Any) -> Iterator[tuple[_Place, Any]]:
    """Each plain value at or under a wanted path."""
    wanted = at.wanted or is_wanted(rule, at.path) or is_wanted(rule, at.field)
    if isinstance(value, dict):
        inner: Any = value.items()
    elif isinstance(value, list) and (len(value) <= MAX_SPLIT_ARRAY or isinstance(value[0], dict)):
        inner = enumerate(value)
    else:
        yield from [(at, value)] * (wanted and at.path not in at.reserved)
        return
    if len(at.path) > MAX_LABEL:
        yield from [(at, None)] * wanted  # the mapping refuses so long a name
        return
    for key, one in inner:
        path, field, series = (
            f"{start}.{key}" if start else str(key) for start in (at.path, at.field, at.series)
        )
        below = _Place(path, field, series, at.time, at.timed, wanted, at.is_past, at.reserved)
        if isinstance(value, dict) and _is_time_key(at, key[:100]):
            below = _in_history(at, below)._replace(time=key, timed={key: one})
        elif isinstance(one, dict) and (time := _time_in(rule, one, nested=True)):
            if isinstance(value, list) and _is_history(rule, one):
                below = _under_time(rule, _in_history(at, below), one, time)
            elif not _is_same_time(at.time, time) and (
                isinstance(value, list) or not _is_a_measure(at.time, time)
            ):
                below = _under_time(rule, below, one, time)
        yield from _walk(rule, below, one)


def _is_time_key(at: _Place, key: str) -> bool:
    """An epoch counts only within a history, since elsewhere it may be a serial number."""
    if epoch_seconds(key) and any(map(_NAMES_THE_PAST.fullmatch, at.path.split("."))):
        return True
    return parse_time(key)[0] is not None


def _in_history(at: _Place, item: _Place) -> _Place:
    """A list under any other name, such as `hourly` or `forecast`, holds other quantities."""
    above, _, name = at.series.rpartition(".")
    series = above if _NAMES_THE_PAST.fullmatch(name) else at.series
    return item._replace(field=at.field, series=series, is_past=True)


def _under_time(rule: MappingRule, at: _Place, timed: dict[str, Any], time: str) -> _Place:
    own = {f"{at.path}.{dotted(path)}" for path in (*rule.time_paths, rule.id) if path}
    return at._replace(time=time, timed=timed, reserved=at.reserved | own)


def _is_same_time(above: str, own: str) -> bool:
    """To within a second, as when each server that a message passes adds its own."""
    first, second = (parse_time(one)[0] or epoch_seconds(one) for one in (above, own))
    return own == above or bool(first and second and abs(first - second) < 1)


def _is_a_measure(above: str, own: str) -> bool:
    """Under a time, a small number of the same name is none, as with a temperature called `t`."""
    number = as_number(own)
    return bool(above) and number is not None and number < UNSET_BEFORE


def _is_history(rule: MappingRule, item: dict[str, Any]) -> bool:
    """Whether a list's timed item has nothing that may tell one sensor from another.

    Then its place in the list says nothing, and is no part of its series' names.
    """
    return not any(
        _NAMES_A_THING.fullmatch(name[:100])
        or (isinstance(value, str) and as_number(value) is None)
        for name, value in item.items()
        if name not in (*rule.time_paths, rule.id)
    )
