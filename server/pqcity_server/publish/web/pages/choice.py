"""The series that an address chooses: the terms of a `Selection`, a search (`q`), a list's filter
(`show`), a `measure`, and ids as in /series/ID. All that is given must hold."""

import re
from typing import NamedTuple

from flask import request
from werkzeug.exceptions import BadRequest

from ....config.selection import FIELDS, Selection, fold
from ....query.overview import Overview
from ....query.series import Series, chosen_among
from .lists import MAX_TERMS, asked_search, asked_selection
from .site import Site

KEYS = (*FIELDS, "q", "show", "measure", "id")
Measure = tuple[str | None, str | None]  # a property and its unit


class Choice(NamedTuple):
    selection: Selection
    search: str
    show: str
    measure: str
    ids: list[int]

    @classmethod
    def asked(cls) -> "Choice":
        show, measure = (request.args.get(name, "").strip() for name in ("show", "measure"))
        return cls(asked_selection(), asked_search(), show, measure, asked_ids("id"))

    def terms(self) -> dict[str, tuple[str, ...]]:
        """Those that are given, by their keys in the address."""
        others = {"q": self.search, "show": self.show, "measure": self.measure}
        ids = {"id": tuple(map(str, self.ids))} if self.ids else {}
        return self.selection.terms() | {key: (t,) for key, t in others.items() if t} | ids

    def lines(self, site: Site, city: Overview) -> list[Series]:
        """In the order of the ids, or else by name."""
        found = city.series.find(self.search, self.show)
        if self.ids:
            found = with_ids(found, self.ids)
        if self.selection.limits_series():
            with site.connect() as db:
                chosen = chosen_among(db, city.series.items, self.selection)
            found = [
                each
                for each in found
                if each.id in chosen or (each.earlier and each.part_ids() & chosen)
            ]
        return of_measure(found, self.measure)


def asked_ids(key: str) -> list[int]:
    given = [each for text in request.args.getlist(key) for each in text.split(",") if each]
    if len(given) > MAX_TERMS or not all(re.fullmatch("[0-9]{1,18}", each) for each in given):
        raise BadRequest(f"“{key}” takes up to {MAX_TERMS} numbers of series, such as 3,14.")
    return list(map(int, given))


def with_ids(lines: list[Series], ids: list[int]) -> list[Series]:
    """An id also stands for the series that continues it."""
    if not ids:
        return []
    by_id = {part.id: line for line in lines for part in line.earlier}
    by_id |= {line.id: line for line in lines}
    return list({by_id[id].id: by_id[id] for id in ids if id in by_id}.values())


def measure_of(series: Series) -> Measure:
    return series.property, series.unit


def measure_name(measure: Measure) -> str:
    name, unit = measure
    name = (name or "").strip() or "Unnamed measure"
    return f"{name} ({unit})" if unit else name


def of_measure(lines: list[Series], name: str) -> list[Series]:
    """A name with no unit stands for the measure in every unit. So does "" for every measure."""
    if not name:
        return lines
    every = set(map(measure_of, lines))
    meant = {each for each in every if measure_name(each) == name} or {
        each for each in every if fold(name) in (fold(measure_name(each)), fold(each[0] or ""))
    }
    return [each for each in lines if measure_of(each) in meant]
