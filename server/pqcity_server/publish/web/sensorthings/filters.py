"""`$filter`, as SQL. Column names come from the model, and all that a client wrote is a value."""

import re
import time
from typing import Any, NamedTuple

from werkzeug.exceptions import BadRequest
from werkzeug.exceptions import NotImplemented as Lacking

from pqcity_core.observation import parse_time

from ...scan import FAR, Span
from .model import KINDS, SINGLE, Column

MAX_TOKENS = 1_200  # 300 comparisons
MAX_DEPTH = 16
_TOKEN = re.compile(
    r"""\s*(?: (?P<string>'(?:[^'\0]|'')*+')
    | (?P<time>\d{4}-\d\d-\d\d(?:[Tt][\d:.]+(?:[Zz]|[-+ ]\d\d:?\d\d)?)?)
    | (?P<number>[-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)
    | (?P<word>[A-Za-z_@][\w@./]*) | (?P<mark>\S) )""",
    re.VERBOSE | re.ASCII,
)
_DURATION = re.compile(
    r"'P(?=.*\d)(?:(\d{1,9})D)?(?:T(?:(\d{1,9})H)?(?:(\d{1,9})M)?(?:(\d{1,9})S)?)?'"
)
_SQL = {"eq": "=", "ne": "=", "gt": ">", "ge": ">=", "lt": "<", "le": "<="}
_MIRROR = {"gt": "lt", "ge": "le", "lt": "gt", "le": "ge"}
_LACKING = {"add", "sub", "mul", "div", "mod", "in", "has"}
_FUNCTION = re.compile(
    r"substring(of)?|(starts|ends)with|contains|length|indexof|to(lower|upper)|trim|concat|year"
    r"|month|day|hour|minute|(fractional)?seconds?|date|time|totaloffsetminutes|(min|max)datetime"
    r"|round|floor|ceiling|geo\.\w+|st_\w+|before|after|meets|during|overlaps|starts|finishes"
)


class Condition(NamedTuple):
    """The last three enclose every reading that can match, so that no more need be searched."""

    sql: str = "1 = 1"
    values: tuple[Any, ...] = ()
    times: Span = Span()
    ids: Span = Span()
    series_ids: frozenset[int] | None = None


class _Literal(NamedTuple):
    value: Any
    type: str


def all_of(*parts: Condition) -> Condition:
    times, ids, series_ids = Span(), Span(), None
    for part in parts:
        times, ids = times.both(part.times), ids.both(part.ids)
        if part.series_ids is not None:
            series_ids = part.series_ids if series_ids is None else series_ids & part.series_ids
    return Condition(*_joined(" AND ", parts), times, ids, series_ids)


def any_of(*parts: Condition) -> Condition:
    _, _, times, ids, series_ids = parts[0]
    for part in parts[1:]:
        times, ids = times.either(part.times), ids.either(part.ids)
        series_ids = (
            None if series_ids is None or part.series_ids is None else series_ids | part.series_ids
        )
    return Condition(*_joined(" OR ", parts), times, ids, series_ids)


def _joined(word: str, parts: tuple[Condition, ...]) -> tuple[str, tuple[Any, ...]]:
    sql = parts[0].sql if len(parts) == 1 else f"({word.join(part.sql for part in parts)})"
    return sql, tuple(value for part in parts for value in part.values)


def column(kind: str, path: str) -> Column:
    """`path` may go through related entities, as `Datastream/Thing/name` does."""
    name, _, rest = path.replace("@iot.id", "id").partition("/")
    if rest and name in KINDS[kind].links.split():
        if name in ("Observations", "HistoricalLocations"):
            raise Lacking(f"This service cannot choose {kind} by their {name}.")
        return column(SINGLE.get(name, name), rest)
    if found := KINDS[kind].columns.get(f"{name}/{rest}" if rest else name):
        return found
    if name in KINDS[kind].fields.split():
        raise Lacking(f"This service cannot filter or order {kind} by {path}.")
    raise BadRequest(f"{kind} have no property {path!r}.")


def parse(kind: str, text: str) -> Condition:
    parser = _Parser(kind, text)
    condition = parser.disjunction(0)
    parser.expect("")
    return condition


class _Parser:
    def __init__(self, kind: str, text: str) -> None:
        self._kind = kind
        found = _TOKEN.finditer(text.strip())
        self._tokens = [(m.lastgroup, m[m.lastgroup or 0]) for m in found][::-1]
        if len(self._tokens) > MAX_TOKENS:
            raise BadRequest(f"$filter has over {MAX_TOKENS:,} words. Split it.")

    def disjunction(self, depth: int) -> Condition:
        alternatives = [[self._term(depth)]]
        while word := self._take("and", "or"):
            if word == "or":
                alternatives.append([])
            alternatives[-1].append(self._term(depth))
        return any_of(*(all_of(*terms) for terms in alternatives))

    def expect(self, wanted: str) -> None:
        if (word := self._next()[1]) != wanted:
            raise _unexpected(word)

    def _term(self, depth: int) -> Condition:
        if depth > MAX_DEPTH:
            raise BadRequest(f"$filter is nested over {MAX_DEPTH} deep.")
        if self._take("not"):
            return _negation(self._term(depth + 1))
        if self._take("("):
            inner = self.disjunction(depth + 1)
            self.expect(")")
            return inner
        left, operator = self._operand(), self._next()[1]
        if operator not in _SQL:
            raise _unexpected(operator)
        right = self._operand()
        if isinstance(right, Column):
            left, operator, right = right, _MIRROR.get(operator, operator), left
        if not (isinstance(left, Column) and isinstance(right, _Literal)):
            raise Lacking("This service compares only a property with a value.")
        return self._comparison(left, operator, right)

    def _comparison(self, left: Column, operator: str, right: _Literal) -> Condition:
        if left.sql == "r.value" and right.type in ("string", "null"):
            raise Lacking("This service compares a result only with a number, true or false.")
        if right.type not in (left.type, "null"):
            hint = " Write a time without quotes." if left.type == "time" else ""
            raise BadRequest(f"$filter compares a {left.type} with a {right.type}.{hint}")
        value, test = right.value, _SQL[operator]
        if value is None:
            found = Condition(f"{left.sql} IS NULL" if "=" in test else "1 = 0")
        else:
            found = Condition(f"{left.sql} {test} ?", (value,))
        if self._kind == "Observations" and value is not None:
            found = _enclosed(found, left.sql, test, value)
        if self._kind == "Observations" and "s." in found.sql:
            found = found._replace(
                sql=f"r.series_id IN (SELECT s.id FROM series s WHERE {found.sql})"
            )
        return _negation(found) if operator == "ne" else found

    def _operand(self) -> Column | _Literal:
        type, word = self._next()
        if type == "string":
            return _Literal(word[1:-1].replace("''", "'"), type)
        if type == "number":
            whole = re.fullmatch(r"[-+]?\d{1,18}", word)
            return _Literal(int(word) if whole else float(word), type)
        if type == "time":  # a + that was not encoded arrives as a space
            if (moment := parse_time(word.replace(" ", "+"))[0]) is None:
                raise BadRequest(f"{word} is not a time. Write one like 2026-03-01T08:00:00Z.")
            return self._shifted(moment)
        if type != "word":
            raise _unexpected(word)
        if word in ("null", "true", "false"):
            return (
                _Literal(None, word) if word == "null" else _Literal(int(word == "true"), "number")
            )
        if not self._take("("):
            return column(self._kind, word)
        if word == "now":
            self.expect(")")
            return self._shifted(time.time())
        if _FUNCTION.fullmatch(word):
            raise Lacking(f"This service lacks the function {word}.")
        raise BadRequest(f"SensorThings has no function {word}.")

    def _shifted(self, moment: float) -> _Literal:
        while word := self._take("add", "sub"):
            self.expect("duration")
            if not (parts := _DURATION.fullmatch(self._next()[1])):
                raise BadRequest("Write a duration like duration'P1DT12H30M'.")
            days, hours, minutes, seconds = map(int, parts.groups("0"))
            shift = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
            moment += shift if word == "add" else -shift
        return _Literal(moment, "time")

    def _next(self) -> tuple[str | None, str]:
        return self._tokens.pop() if self._tokens else (None, "")

    def _take(self, *words: str) -> str:
        return self._next()[1] if self._tokens and self._tokens[-1][1] in words else ""


def _enclosed(found: Condition, column: str, test: str, value: Any) -> Condition:
    if column == "s.id":
        only = frozenset([value]) if test == "=" and isinstance(value, int) else None
        return Condition(f"r.series_id {test} ?", found.values, series_ids=only)
    if column not in ("r.time", "r.id"):
        return found
    end = max(-FAR, min(FAR, value))
    span = Span(-FAR if "<" in test else end, FAR if ">" in test else end)
    return found._replace(times=span) if column == "r.time" else found._replace(ids=span)


def _negation(inner: Condition) -> Condition:
    """A comparison with what is missing is false, so its negation is true."""
    return Condition(f"({inner.sql}) IS NOT TRUE", inner.values)


def _unexpected(word: str) -> Exception:
    if word in _LACKING:
        return Lacking(f"This service lacks the operator {word}.")
    return BadRequest(f"$filter cannot go on with {word!r}." if word else "$filter ends too soon.")
