"""Deletes single points through /query, which InfluxDB 1 and 2 both have.

A delete reaches into every retention policy, and takes points with further tags too. So it is made
only after the same condition has found one point in all the policies, with the expected `id`.
That needs the right to read. A target that does not give it keeps its points.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from msgspec import DecodeError, Struct, json

from ...config.forward import Target
from .http import Http
from .sender import Failed

log = logging.getLogger(__name__)
MEASUREMENT = "readings"
_BUSY = (429, 502, 503, 504)
_IN_NAME = str.maketrans({'"': '\\"', "\\": "\\\\", "\n": "\\n"})
Tags = tuple[tuple[str, str], ...]  # whose values hold no backslash and no line break


class Point(NamedTuple):
    tags: Tags
    nanoseconds: int


class _Table(Struct):
    columns: list[str] = []
    values: list[list[Any]] = []


class _Result(Struct):
    series: list[_Table] = []
    error: str = ""


class _Results(Struct):
    results: list[_Result]


class _Declined(Exception):
    """The target does not run such statements, or not for this account."""


class InfluxQl(Http):
    def __init__(self, target: Target) -> None:
        super().__init__(target, "Token")
        given, path = dict(parse_qsl(self.url.query)), self.url.path.rstrip("/")
        if "/api/v2/" in path:
            root, given["db"] = path.partition("/api/v2/")[0], given["bucket"].partition("/")[0]
        else:
            root = path.rpartition("/")[0]
        self.url = self.url._replace(path=f"{root}/query", query=urlencode(given | {"epoch": "ns"}))
        self._name, self._has_warned = target.name, False

    def delete_those_with_values(self, ids: Mapping[Point, str]) -> Iterator[Point]:
        """Of these points, which were written with no `value`, and with these ids. Each is given
        as soon as it may be gone, to be written again."""
        if not ids:
            return
        try:
            places = [
                f'"{str(policy.get("name")).translate(_IN_NAME)}".{MEASUREMENT}'
                for policy in self._rows(["SHOW RETENTION POLICIES"])[0]
            ]
            for point in self._with_values(places, list(ids)):
                where = _where(point.tags, point.nanoseconds, point.nanoseconds)
                found = self._rows([f"SELECT * FROM {place} WHERE {where}" for place in places])
                if [row.get("id") for rows in found for row in rows] != [ids[point]]:
                    self._warn("a delete would take another point too")
                    continue
                try:
                    self._rows([f"DELETE FROM {MEASUREMENT} WHERE {where}"])
                except _Declined:
                    yield point  # a delete can fail when it is partly done
                    raise
                yield point
        except _Declined:
            self._warn("it does not let this account read and delete")

    def _with_values(self, places: Sequence[str], points: Sequence[Point]) -> list[Point]:
        times = defaultdict[Tags, list[int]](list)
        for tags, nanoseconds in points:
            times[tags].append(nanoseconds)
        select = f"SELECT value FROM {', '.join(places)} WHERE has_value = false AND "
        found = self._rows([select + _where(tags, min(at), max(at)) for tags, at in times.items()])
        held = {
            (tags, row.get("time")) for tags, rows in zip(times, found, strict=True) for row in rows
        }
        return [point for point in points if (point.tags, point.nanoseconds) in held]

    def _rows(self, statements: Sequence[str]) -> list[list[dict[str, Any]]]:
        """Those of each statement."""
        body = urlencode({"q": ";".join(statements)}).encode()
        answer = self.request("POST", body, "application/x-www-form-urlencoded")
        if answer.status in _BUSY:
            raise Failed(f"HTTP {answer.status} to a query")
        try:
            results = json.decode(answer.body, type=_Results).results
        except (DecodeError, UnicodeDecodeError):
            raise _Declined from None
        if len(results) != len(statements) or any(each.error for each in results):
            raise _Declined
        return [
            [dict(zip(t.columns, row, strict=False)) for t in each.series for row in t.values]
            for each in results
        ]

    def _warn(self, why: str) -> None:
        if not self._has_warned:
            log.warning(
                "%s may keep values that were withdrawn, since %s. Filter on has_value = true.",
                self._name,
                why,
            )
        self._has_warned = True


def _where(tags: Tags, first: int, last: int) -> str:
    terms = ["\"{}\" = '{}'".format(key, text.replace("'", "\\'")) for key, text in tags]
    return " AND ".join([*terms, f"time >= {first}", f"time <= {last}"])
