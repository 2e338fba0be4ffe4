"""Reads `$filter`, and checks its types."""

import re
import time

from werkzeug.exceptions import BadRequest
from werkzeug.exceptions import NotImplemented as Lacking

from pqcity_core.observation import parse_time

from . import geometry
from .expressions import FUNCTIONS, Call, Expression, Literal, find_property, is_about_readings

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
_MIRRORED = {"eq": "eq", "ne": "ne", "gt": "lt", "ge": "le", "lt": "gt", "le": "ge"}
_CONSTANTS = {"null": Literal("null", None)}
_CONSTANTS |= {"true": Literal("boolean", True), "false": Literal("boolean", False)}
_LACKING = {"add", "sub", "mul", "div", "mod", "in", "has"}
_STANDARD_FUNCTION = re.compile(
    r"year|month|day|hour|minute|(fractional)?seconds?|date|time|totaloffsetminutes"
    r"|(min|max)datetime|round|floor|ceiling|geo\.\w+|st_\w+|before|after|meets|during|overlaps"
    r"|starts|finishes"
)


def parse(kind: str, text: str) -> Expression:
    parser = _Parser(kind, text)
    test = parser.disjunction(0)
    parser.expect("")
    return test


def joined(word: str, parts: list[Expression]) -> Expression:
    return parts[0] if len(parts) == 1 else Call("boolean", word, tuple(parts))


class _Parser:
    def __init__(self, kind: str, text: str) -> None:
        self._kind = kind
        found = _TOKEN.finditer(text.strip())
        self._tokens = [(m.lastgroup, m[m.lastgroup or 0]) for m in found][::-1]
        if len(self._tokens) > MAX_TOKENS:
            raise BadRequest(f"$filter has over {MAX_TOKENS:,} words. Split it.")

    def disjunction(self, depth: int) -> Expression:
        alternatives = [[self._term(depth)]]
        while word := self._take("and", "or"):
            if word == "or":
                alternatives.append([])
            alternatives[-1].append(self._term(depth))
        return joined("or", [joined("and", terms) for terms in alternatives])

    def expect(self, wanted: str) -> None:
        if (word := self._next()[1]) != wanted:
            raise _unexpected(word)

    def _term(self, depth: int) -> Expression:
        _check_depth(depth)
        if self._take("not"):
            return Call("boolean", "not", (self._term(depth + 1),))
        if self._take("("):
            inner = self.disjunction(depth + 1)
            self.expect(")")
            return inner
        left = self._operand(depth)
        if operator := self._take(*_MIRRORED):
            return _comparison(left, operator, self._operand(depth))
        if left.type != "boolean":
            raise _unexpected(self._next()[1])
        return left

    def _operand(self, depth: int) -> Expression:
        _check_depth(depth)
        type, word = self._next()
        if type == "string":
            return Literal(type, word[1:-1].replace("''", "'"))
        if type == "number":
            whole = re.fullmatch(r"[-+]?\d{1,18}", word)
            return Literal(type, int(word) if whole else float(word))
        if type == "time":  # a + that was not encoded arrives as a space
            if (moment := parse_time(word.replace(" ", "+"))[0]) is None:
                raise BadRequest(f"{word} is not a time. Write one like 2026-03-01T08:00:00Z.")
            return self._shifted(moment)
        if type != "word":
            raise _unexpected(word)
        if word in ("geography", "geometry"):
            return Literal("shape", geometry.parse(self._next()[1].strip("'")))
        if self._take("("):
            return self._call(word, depth + 1)
        return _CONSTANTS.get(word) or find_property(self._kind, word)

    def _call(self, name: str, depth: int) -> Expression:
        if name == "now":
            self.expect(")")
            return self._shifted(time.time())
        forms = [f"{name}({', '.join(form[1:])})" for form in FUNCTIONS if form[0] == name]
        if not forms and _STANDARD_FUNCTION.fullmatch(name):
            raise Lacking(f"This service lacks the function {name}.")
        if not forms:
            raise BadRequest(f"SensorThings has no function {name}.")
        arguments = [self._operand(depth)]
        while self._take(","):
            arguments.append(self._operand(depth))
        self.expect(")")
        if any(map(is_about_readings, arguments)):
            raise Lacking(f"This service cannot apply {name} to a property of Observations.")
        if not (found := FUNCTIONS.get((name, *(argument.type for argument in arguments)))):
            raise BadRequest(f"Write {' or '.join(forms)}.")
        return Call(found[0], name, tuple(arguments))

    def _shifted(self, moment: float) -> Literal:
        while word := self._take("add", "sub"):
            self.expect("duration")
            if not (parts := _DURATION.fullmatch(self._next()[1])):
                raise BadRequest("Write a duration like duration'P1DT12H30M'.")
            days, hours, minutes, seconds = map(int, parts.groups("0"))
            shift = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
            moment += shift if word == "add" else -shift
        return Literal("time", moment)

    def _next(self) -> tuple[str | None, str]:
        return self._tokens.pop() if self._tokens else (None, "")

    def _take(self, *words: str) -> str:
        return self._next()[1] if self._tokens and self._tokens[-1][1] in words else ""


def _comparison(left: Expression, operator: str, right: Expression) -> Expression:
    """A literal goes on the right, and `ne` becomes `not eq`."""
    if isinstance(left, Literal):
        left, operator, right = right, _MIRRORED[operator], left
    if operator == "ne":
        return Call("boolean", "not", (_comparison(left, "eq", right),))
    if is_about_readings(left) or is_about_readings(right):
        if not isinstance(right, Literal):
            raise Lacking("This service compares a property of Observations only with a value.")
        if left == find_property("Observations", "result") and right.type in ("string", "null"):
            raise Lacking("This service compares a result only with a number, true or false.")
    if right.type == "null":
        return (
            _CONSTANTS["false"] if operator in ("gt", "lt") else Call("boolean", "is null", (left,))
        )
    types = {left.type, right.type}
    if not (types <= {"number", "boolean"} or types in ({"string"}, {"time"})):
        hint = " Write a time without quotes." if left.type == "time" else ""
        raise BadRequest(f"$filter compares a {left.type} with a {right.type}.{hint}")
    return Call("boolean", operator, (left, right))


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise BadRequest(f"$filter is nested over {MAX_DEPTH} deep.")


def _unexpected(word: str) -> Exception:
    if word in _LACKING:
        return Lacking(f"This service lacks the operator {word}.")
    return BadRequest(f"$filter cannot go on with {word!r}." if word else "$filter ends too soon.")
